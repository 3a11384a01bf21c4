//! Whether a `parallel` construct starts threads, and what it holds.

use fxla_fir::operands::PARALLEL_IF;
use fxla_fir::{Op, Value};
use itertools::Itertools;

/// The prefixes of the operations that flang writes at the top of a parallel region to name its variables.
const SET_UP: &[&str] = &[
    "arith.",
    "fir.address_of",
    "fir.alloca",
    "fir.box_",
    "fir.convert",
    "fir.embox",
    "fir.load",
    "fir.rebox",
    "fir.shape",
    "fir.shift",
    "fir.unboxchar",
    "hlfir.declare",
    "omp.threadprivate",
];

/// Whether `op` is a `parallel` construct that holds only `workshare` constructs. One thread may then stand in for the
/// whole team.
pub fn is_parallel_workshare(op: Op) -> bool {
    let is_set_up = |op: &Op| SET_UP.iter().any(|name| op.name().starts_with(name));
    op.is("omp.parallel") && op.blocks(0).len() == 1 && {
        let work = op.body().statements().into_iter().filter(|op| !is_set_up(op)).collect_vec();
        !work.is_empty() && work.iter().all(|op| op.is("omp.workshare"))
    }
}

/// The `if` clause of a parallel construct.
pub fn if_clause(parallel: Op) -> Option<Value> {
    parallel.operand_group(PARALLEL_IF).pop()
}

/// Inserts the test of whether `points` pay for starting a team, if each costs `work_per_point` vectorised operations.
pub fn is_worth_sharing(points: Value, work_per_point: f64, before: Op) -> Value {
    /// Five to ten microseconds, which is at least twice what a team takes to start and to end.
    const LEAST_SHARED_WORK: f64 = 3.2e5;
    let least = (LEAST_SHARED_WORK / work_per_point) as i64;
    let text = format!("%least = arith.constant {least} : i64\n %large = arith.cmpi sge, %points, %least : i64");
    before.splice(&[("points", points)], &text).result()
}

/// Gives a `parallel` construct one thread.
pub fn deactivate(parallel: Op) {
    parallel.set_operand_group(PARALLEL_IF, &[parallel.splice(&[], "%false = arith.constant false").result()]);
}

/// The function that `op` runs in, or the construct that flang will turn into that function.
pub fn stack_frame(op: Op) -> Op {
    let is_frame = |op: &Op| ["func.func", "omp.parallel", "omp.task"].contains(&op.name());
    op.ancestors().find(is_frame).expect("a region is in a function")
}
