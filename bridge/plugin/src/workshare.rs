//! Rewrites `workshare` regions so that one thread reaches each guard, and shares the native statements among threads
//! where flang does that correctly.

use fxla_fir::operands::PARALLEL_THREADS;
use fxla_fir::{Op, Value};
use itertools::Itertools;

use crate::mend::cshift;
use crate::omp::edit;
use crate::omp::parallel::{deactivate, is_parallel_workshare};
use crate::runtime::Runtime;

/// Gives one thread to each `parallel` construct inside a region, as it would have under the region's own team.
pub fn serialise_nested(construct: Op) {
    construct.find_all("omp.parallel").into_iter().filter(|op| !is_parallel_workshare(*op)).for_each(deactivate);
}

/// Leaves the body of a `parallel workshare` to the one thread that meets it, so that kernels can use all threads.
pub fn remove_team(parallel: Op) {
    let threads = parallel.operand_group(PARALLEL_THREADS).pop();
    if threads.is_none() && parallel.body().arguments().is_empty() {
        edit::dissolve_with_stack(parallel);
        return;
    }
    // Keep the construct, with one thread: it still privatises and reduces, and the limit on threads ends where it
    // ends.
    deactivate(parallel);
    if let Some(threads) = threads {
        Runtime::limit_threads(threads, parallel.body().first());
    }
}

/// Adds a copy of native statements that a new team shares. The copy runs if `condition` is absent or holds.
/// Otherwise one thread runs the originals.
pub fn add_team(operations: &[Op], condition: Option<Value>) {
    if !has_shareable_statement(operations) {
        return;
    }
    let first = operations[0];
    let condition = condition.unwrap_or_else(|| first.splice(&[], "%always = arith.constant true").result());
    let (shared, plain) = branch(condition, first);
    let holder = edit::wrap(operations, "omp.workshare nowait");
    let team = shared.splice(&[], "omp.parallel { omp.terminator }");
    share(team.body().terminator().insert_copy_of(holder));
    holder.move_before(plain);
    edit::dissolve(holder);
}

/// Rewrites a `workshare` region that an existing team meets, as a `single` construct. A kernel would have only that
/// one thread, so a team of several threads shares a native copy instead, where the statements allow.
pub fn bind_to_team(construct: Op) {
    let is_simple = construct.blocks(0).len() == 1 && construct.find_all("omp.workshare").len() == 1;
    if is_simple && has_shareable_statement(&construct.body().statements()) {
        let (shared, plain) = branch(Runtime::team_runs_natively(construct), construct);
        share(shared.insert_copy_of(construct));
        construct.move_before(plain);
    }
    construct.splice(&[], &format!("omp.single {} {{ omp.terminator }}", nowait(construct))).take_body(construct);
    construct.erase();
}

fn nowait(construct: Op) -> &'static str {
    construct.attribute("nowait").map_or("", |_| "nowait")
}

/// Inserts an `if`, and returns the ends of its two arms.
fn branch(test: Value, before: Op) -> (Op, Op) {
    let branch = before.splice(&[("test", test)], "fir.if %test { fir.result } else { fir.result }");
    (branch.body().terminator(), branch.blocks(1)[0].terminator())
}

/// Splits a `workshare` construct into `workshare` constructs for the statements that flang shares correctly, and
/// `single` constructs for the rest.
fn share(construct: Op) {
    let statements = fxla_lift::statements(&construct.body().statements()).expect("the statements are independent");
    let runs = statements.chunk_by(|a, b| is_shareable(a) == is_shareable(b)).collect_vec();
    for (index, run) in runs.iter().enumerate() {
        let name = if is_shareable(&run[0]) { "omp.workshare" } else { "omp.single" };
        let clause = if index + 1 == runs.len() { nowait(construct) } else { "" };
        edit::wrap(&run.concat(), &format!("{name} {clause}"));
    }
    edit::dissolve(construct);
}

fn has_shareable_statement(operations: &[Op]) -> bool {
    fxla_lift::statements(operations)
        .is_some_and(|statements| statements.iter().any(|statement| is_shareable(statement)))
}

/// Whether flang's lowering of `workshare` is right for a statement. flang shares every array loop, even a nested one,
/// and lets each thread look for an intrinsic's result on its own stack. Only flat loops over numbers, with no scratch
/// variable, are safe.
fn is_shareable(statement: &[Op]) -> bool {
    let is_array = |value: Value| value.ty().contains("!fir.array<");
    let is_loop = |op: &Op| op.is("hlfir.elemental") || op.is("hlfir.assign") && is_array(op.operand(1));
    let is_number = |value: Value| !["!fir.char", "!fir.type", "!fir.class"].iter().any(|ty| value.ty().contains(ty));
    let is_scratch = |value: &Value| value.definition().is_some_and(|op| op.is("fir.alloca"));
    let uses_scratch = |op: &Op| op.operands().iter().any(is_scratch);
    let makes_array = |op: &Op| op.results().iter().any(|result| result.ty().starts_with("!hlfir.expr"));
    let is_flat = |op: &Op| {
        let inner = &op.walk()[1..];
        match op.name() {
            "hlfir.elemental" => {
                op.attribute("unordered").is_some()
                    && is_number(op.result())
                    && !inner.iter().any(|op| is_loop(op) || uses_scratch(op))
            }
            "hlfir.assign" => is_number(op.operand(1)),
            "hlfir.cshift" => cshift::expanded_dimension(*op).is_some(),
            "hlfir.no_reassoc" => true,
            "fir.alloca" | "llvm.intr.stacksave" | "hlfir.copy_in" => false,
            name => inner.is_empty() && !name.starts_with("omp.") && !makes_array(op) && !uses_scratch(op),
        }
    };
    statement.iter().any(is_loop) && statement.iter().all(is_flat)
}
