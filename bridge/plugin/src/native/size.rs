//! Whether a loop is large enough for threads, judging by its bounds and its operations.

use fxla_fir::{Op, Value, types};

use crate::functions::Functions;
use crate::omp::parallel::is_worth_sharing;
use crate::omp::{edit, runs};
use crate::repetition::constant_trips;

/// The prefixes of the operations that may work out a loop's bounds. None has an effect.
const READ_ONLY: &[&str] = &["arith.", "fir.convert", "fir.load", "fir.box_", "hlfir.designate", "hlfir.no_reassoc"];
/// The work of an elementary function, in vectorised operations.
const FUNCTION: f64 = 300.0;
/// The least work of an iteration that has to wait for the previous one's term of a reduction.
const REDUCED_TERM: f64 = 36.0;

/// Inserts the test ahead of `parallel`. `None` if nothing bounds the work of an iteration.
pub fn is_large(parallel: Op, functions: &Functions) -> Option<Value> {
    let [worksharing] = edit::shared_loops(parallel)[..] else { return None };
    // The bounds are read early, so nothing ahead of the loop may store to shared memory.
    let is_inert = |op: Op| match op.name() {
        "fir.store" => op.operand(1).unconverted().defined_by("fir.alloca").is_some(),
        "fir.call" | "fir.copy" | "hlfir.assign" => false,
        _ => op.region_count() == 0,
    };
    let mut ahead = parallel.body().statements().into_iter().take_while(|op| *op != worksharing);
    if parallel.blocks(0).len() > 1 || !ahead.all(is_inert) || worksharing.next() != parallel.body().terminator() {
        return None;
    }
    let nest = edit::loop_nest(worksharing);
    let reduces = [parallel, worksharing].iter().any(|op| op.has_attribute("reduction_syms"));
    let work_per_point = work(nest, functions)?.max(if reduces { REDUCED_TERM } else { 2.0 });
    let bounds: Vec<Value> = nest.operands().into_iter().map(|it| ahead_of(parallel, it)).collect::<Option<_>>()?;
    let depth = bounds.len() / 3;
    let trips = (0..depth).map(|level| runs::trip_count([0, 1, 2].map(|at| bounds[at * depth + level]), parallel));
    Some(is_worth_sharing(runs::point_count(&trips.collect::<Vec<_>>(), parallel), work_per_point, parallel))
}

fn is_read_only(op: Op) -> bool {
    READ_ONLY.iter().any(|prefix| op.name().starts_with(prefix))
}

/// Repeats the code for a value in front of `parallel`.
fn ahead_of(parallel: Op, value: Value) -> Option<Value> {
    if !parallel.holds(value.owner()) {
        return Some(value);
    }
    let op = value.definition().filter(|op| is_read_only(*op))?;
    let operands: Vec<Value> = op.operands().into_iter().map(|it| ahead_of(parallel, it)).collect::<Option<_>>()?;
    let copy = parallel.insert_copy_of(op);
    copy.set_operands(&operands);
    Some(copy.results()[value.position()])
}

fn work(op: Op, functions: &Functions) -> Option<f64> {
    let inside = || (0..op.region_count()).flat_map(|at| op.operations(at)).map(|op| work(op, functions)).sum();
    let elements = |value: Value| types::contents(&value.ty()).0.into_iter().map(|it| Some(it? as f64)).product();
    let repeated = |times: Option<f64>| times.zip(inside()).map(|(times, each): (f64, f64)| times * each);
    match op.name() {
        "omp.loop_nest" | "fir.if" => inside(),
        "fir.do_loop" => repeated(constant_trips(op)),
        "hlfir.elemental" => repeated(elements(op.result())),
        "hlfir.assign" => elements(op.operand(1)).map(|count: f64| 2.0 * count),
        "hlfir.designate" | "hlfir.declare" | "hlfir.apply" | "hlfir.destroy" => Some(0.0),
        "fir.load" | "arith.addf" | "arith.subf" | "arith.mulf" | "arith.cmpf" => Some(2.0),
        "arith.divf" | "arith.divsi" | "arith.remsi" | "math.sqrt" => Some(15.0),
        "math.absf" | "math.absi" | "math.copysign" => Some(1.0),
        "math.fpowi" | "math.ipowi" if op.operand(1).integer().is_some() => Some(4.0),
        "fir.call" => {
            let takes_numbers = op.operands().into_iter().all(|value| types::is_intrinsic_scalar(&value.ty()));
            (takes_numbers && !functions.is_user_call(op)).then_some(FUNCTION)
        }
        _ if op.region_count() > 0 || !op.successors().is_empty() => None,
        name if name.starts_with("math.") || name.starts_with("complex.") => Some(FUNCTION),
        name if name.starts_with("hlfir.") => op.operands().into_iter().map(elements).product(),
        _ => Some(0.0),
    }
}
