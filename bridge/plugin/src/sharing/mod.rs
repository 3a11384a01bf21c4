//! Gives the native copy of an array statement a second form, for larger arrays: one loop that threads share, with no
//! temporary. flang's own code stays for small arrays, and for arrays that turn out to overlap or to need allocating.

mod clashes;
mod elementwise;
mod kinds;
mod outer_products;
mod points;
mod reductions;

use std::collections::BTreeSet;

use fxla_abi::NativeCode;
use fxla_fir::operands::PARALLEL_IF;
use fxla_fir::{Op, Value, emit};
use fxla_ir::{Action, Statement};
use fxla_lift::Lifted;
use itertools::Itertools;

use self::elementwise::Elementwise;
use self::points::{PointLoop, erase_expressions};
use self::reductions::Reduction;
use crate::functions::Functions;
use crate::mend::cshift;
use crate::omp::parallel::is_worth_sharing;
use crate::omp::private::Privatisers;
use crate::omp::{descriptors, edit, runs};
use crate::region::Region;
use crate::workshare;

/// How many times dearer flang's code is for a statement that may allocate, since that takes a temporary and a call.
const COST_OF_ALLOCATING: f64 = 4.0;
/// The work for each point that a reduction saves by being vectorised, and the least that remains.
const SERIAL_TERM: f64 = 74.0;
const LEAST_TERM: f64 = 8.0;

pub struct Sharing<'a> {
    functions: &'a Functions,
    privatisers: &'a Privatisers,
    /// Under `--fxla-auto` alone, the program may not be linked with OpenMP's library.
    has_threads: bool,
}

/// What the native copy of a segment will be.
pub struct Plan {
    statements: Vec<NativeStatement>,
    kernel_lines: Vec<u32>,
    is_parallel_workshare: bool,
}

struct NativeStatement {
    operations: Vec<Op>,
    lines: BTreeSet<u32>,
    code: NativeCode,
    work_per_point: f64,
}

impl Plan {
    /// The native code for each of the kernel's lines.
    pub fn by_line(&self) -> Vec<NativeCode> {
        let holder = |line| self.statements.iter().find(|statement| statement.lines.contains(line));
        let code = |line| holder(line).or(self.statements.first()).map_or(NativeCode::Serial, |found| found.code);
        self.kernel_lines.iter().map(code).collect()
    }
}

impl<'a> Sharing<'a> {
    pub fn new(module: Op, functions: &'a Functions, privatisers: &'a Privatisers) -> Self {
        Self { functions, privatisers, has_threads: module.has_attribute("omp.version") }
    }

    pub fn plan(&self, segment: &Lifted, region: &Region) -> Plan {
        let kernel = &segment.kernel;
        let describe = |operations: Vec<Op>| {
            let inside = operations.iter().flat_map(|op| op.walk()).collect_vec();
            let is_statement = |op: &&Op| op.region_count() > 0 || op.is("hlfir.assign") || op.is("hlfir.yield");
            let lines: BTreeSet<u32> = inside.iter().filter(is_statement).map(|op| op.place().line).collect();
            let lifted = || kernel.statements.iter().filter(|statement| lines.contains(&statement.line));
            let overwrites_input = |statement: &Statement| matches!(&statement.action, Action::Store(store) if kernel.graph.overwrites_input(store));
            let code = kinds::of(&inside, lifted().any(overwrites_input), self.has_threads, self.functions);
            let work = lifted().map(|statement| kernel.graph.likely_work_per_point(&statement.action));
            let factor = if inside.iter().any(|op| op.has_attribute("realloc")) { COST_OF_ALLOCATING } else { 1.0 };
            NativeStatement { operations, code, work_per_point: factor * work.fold(2.0, f64::max), lines }
        };
        let statements = fxla_lift::statements(&segment.operations).unwrap_or_default();
        Plan {
            statements: statements.into_iter().map(describe).collect(),
            kernel_lines: kernel.lines(),
            is_parallel_workshare: region.team.is_some(),
        }
    }

    /// `points` counts those of the whole segment. No team starts unless `condition` is absent or holds.
    pub fn apply(&self, plan: Plan, points: Value, condition: Option<Value>) {
        for statement in plan.statements {
            let first = statement.operations[0];
            let is_wanted =
                || emit::and_condition(is_worth_sharing(points, statement.work_per_point, first), condition, first);
            if statement.code == NativeCode::Shared {
                self.add_loop(&statement, is_wanted());
            } else if plan.is_parallel_workshare {
                workshare::add_team(&statement.operations, Some(is_wanted()));
            }
        }
    }

    fn add_loop(&self, statement: &NativeStatement, is_wanted: Value) {
        let original = edit::wrap(&statement.operations, "omp.master");
        let attempt = answering_branch(is_wanted, original);
        let end = attempt.body().terminator();
        edit::dissolve(end.insert_copy_of(original));
        match self.share(attempt, statement.work_per_point) {
            Some(has_run) => {
                end.set_operands(&[has_run]);
                let otherwise = original.splice(&[("ran", attempt.result())], "fir.if %ran { } else { fir.result }");
                original.move_before(otherwise.blocks(1)[0].terminator());
            }
            None => attempt.erase(),
        }
        edit::dissolve(original);
    }

    /// Turns the statement in the first arm of `holder` into shared loops, and returns whether it has run. After
    /// `None`, the statement is in ruins.
    fn share(&self, holder: Op, work_per_point: f64) -> Option<Value> {
        cshift::expand_all(holder);
        outer_products::expand_all(holder);
        let operations = holder.body().statements();
        let action = operations.iter().copied().filter(|op| kinds::assigns_array(*op)).at_most_one().ok()?;
        for reduction in operations.into_iter().filter_map(Reduction::of).collect_vec() {
            let PointLoop { parallel, points, .. } = reduction.share()?;
            parallel.set_operand_group(
                PARALLEL_IF,
                &[is_worth_sharing(points, (work_per_point - SERIAL_TERM).max(LEAST_TERM), parallel)],
            );
            self.finish(parallel);
        }
        let has_run = match action {
            Some(action) => self.share_assignment(action, work_per_point)?,
            None => holder.splice(&[], "%has_run = arith.constant true").result(),
        };
        erase_expressions(holder.body().statements())?;
        Some(has_run)
    }

    fn finish(&self, parallel: Op) {
        runs::cut(edit::shared_loops(parallel)[0], self.privatisers);
        descriptors::rebuild_inside(parallel);
    }

    /// The loop goes behind its tests, whose answer is returned.
    fn share_assignment(&self, action: Op, work_per_point: f64) -> Option<Value> {
        let Elementwise { each: PointLoop { parallel, nest, points, .. }, stores, conforms } =
            Elementwise::new(action)?;
        let is_large = is_worth_sharing(points, work_per_point, parallel);
        let tests = answering_branch(emit::and_condition(is_large, conforms, parallel), parallel);
        let end = tests.body().terminator();
        let is_safe = clashes::rule_out(nest, &stores, end)?;
        end.set_operands(&[is_safe]);
        parallel.move_before(end.splice(&[("is_safe", is_safe)], "fir.if %is_safe { fir.result }").body().terminator());
        self.finish(parallel);
        Some(tests.result())
    }
}

/// Inserts an `if` with a logical result, which is false until the first arm is given another.
fn answering_branch(test: Value, before: Op) -> Op {
    let text = "%false = arith.constant false
                %answer = fir.if %test -> i1 { fir.result %false : i1 } else { fir.result %false : i1 }";
    before.splice(&[("test", test)], text)
}
