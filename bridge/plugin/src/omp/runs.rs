//! flang finds the indices of a collapsed loop by division, at every iteration, so the loop never vectorises. Here the
//! threads share *runs* of the innermost index instead, and each run is a plain `do` loop.

use fxla_fir::operands::LOOP_LINEAR;
use fxla_fir::{Op, Value};
use itertools::Itertools;

use super::edit;
use super::private::{self, Privatisers};

/// With this many whole rows for each thread, the threads' shares are even enough. Fewer rows are cut, each into one run
/// for every thread.
const ROWS_PER_THREAD: i64 = 16;

/// Rewrites a worksharing loop, unless a clause says which iterations go to which thread, or in what order.
pub fn cut(worksharing: Op, privatisers: &Privatisers) {
    let nest = edit::loop_nest(worksharing);
    let wrappers = nest.ancestors().take_while_inclusive(|op| *op != worksharing).collect_vec();
    let is_free = |wrapper: &Op| {
        let clauses = ["schedule_kind", "ordered", "reduction_mod", "private_needs_barrier"];
        !clauses.iter().any(|name| wrapper.has_attribute(name)) && wrapper.operand_group(LOOP_LINEAR).is_empty()
    };
    let ty = nest.operand(0).ty();
    if !wrappers.iter().all(is_free) || nest.has_attribute("tile_sizes") || !["i32", "i64", "index"].contains(&&*ty) {
        return;
    }
    if let [simd, _] = wrappers[..] {
        remove_simd(simd, worksharing, privatisers);
    }

    let mut bounds = nest.operands();
    let indices = nest.body().arguments();
    let depth = indices.len();
    let level = |level: usize| [0, 1, 2].map(|group| group * depth + level);
    let trips = (0..depth).map(|at| trip_count(level(at).map(|at| bounds[at]), worksharing)).collect_vec();
    let runs = runs_in_a_row(&trips[..depth - 1], worksharing);
    let innermost = level(depth - 1);
    let [first, _, step] = innermost.map(|at| bounds[at]);
    let one = worksharing.splice(&[], &format!("%one = arith.constant 1 : {ty}")).result();
    innermost.into_iter().zip([one, runs.converted(&ty, worksharing), one]).for_each(|(at, new)| bounds[at] = new);
    nest.set_operands(&bounds);

    let body = worksharing.splice(&[], "omp.master { omp.terminator }");
    body.take_body(nest);
    let block = nest.add_block(0, "omp.yield");
    let mut new_indices =
        indices.iter().enumerate().map(|(at, old)| block.insert_argument_like(at, *old)).collect_vec();
    let end = block.terminator();
    let values = [
        ("number", new_indices[depth - 1].converted("i64", end)),
        ("trips", trips[depth - 1]),
        ("runs", runs),
        ("first", first),
        ("step", step),
    ];
    // The first runs are the longer ones, as in OpenMP's own static schedule.
    let text = format!(
        "%one = arith.constant 1 : i64
         %run = arith.subi %number, %one : i64
         %shorter = arith.divui %trips, %runs : i64
         %left_over = arith.remui %trips, %runs : i64
         %is_longer = arith.cmpi slt, %run, %left_over : i64
         %extra = arith.extui %is_longer : i1 to i64
         %length = arith.addi %shorter, %extra : i64
         %earlier_extra = arith.minsi %run, %left_over : i64
         %earlier_shorter = arith.muli %run, %shorter : i64
         %earlier = arith.addi %earlier_shorter, %earlier_extra : i64
         %skipped = fir.convert %earlier : (i64) -> {ty}
         %distance = arith.muli %skipped, %step : {ty}
         %start = arith.addi %first, %distance : {ty}
         %from = arith.constant 1 : index
         %to = fir.convert %length : (i64) -> index
         %end = fir.do_loop %trip = %from to %to step %from iter_args(%index = %start) -> ({ty}) {{
           %next = arith.addi %index, %step overflow<nsw> : {ty}
           fir.result %next : {ty}
         }}"
    );
    let run = end.splice(&values, &text).body();
    new_indices[depth - 1] = run.arguments()[1];
    body.move_before(run.first());
    indices.into_iter().zip(new_indices).for_each(|(old, new)| body.body().replace_argument(old, new));
    edit::dissolve(body);
}

/// A `simd` part would come to apply to the loop over runs. LLVM vectorises each run without it.
fn remove_simd(simd: Op, worksharing: Op, privatisers: &Privatisers) {
    let after = worksharing.next();
    private::reduce_in_place(simd);
    for wrapper in [worksharing, simd] {
        privatisers.apply(wrapper, worksharing, &[after]);
    }
    simd.body().first().move_before(simd);
    simd.erase();
    worksharing.remove_attribute("omp.composite");
}

/// As `i64`, from the first value, the last and the step.
pub fn trip_count(bounds: [Value; 3], before: Op) -> Value {
    let [first, last, step] = bounds.map(|bound| bound.converted("i64", before));
    let text = "%zero = arith.constant 0 : i64
                %span = arith.subi %last, %first : i64
                %reach = arith.addi %span, %step : i64
                %signed = arith.divsi %reach, %step : i64
                %trips = arith.maxsi %signed, %zero : i64";
    before.splice(&[("first", first), ("last", last), ("step", step)], text).result()
}

/// The points of a nest whose loops make these trips, all as `i64`.
pub fn point_count(trips: &[Value], before: Op) -> Value {
    let one = before.splice(&[], "%one = arith.constant 1 : i64").result();
    let times = |a, b: &Value| before.splice(&[("a", a), ("b", *b)], "%product = arith.muli %a, %b : i64").result();
    trips.iter().fold(one, times)
}

fn runs_in_a_row(outer_trips: &[Value], before: Op) -> Value {
    let text = format!(
        "%one = arith.constant 1 : i64
         %threads = fir.call @fxla_team_size() : () -> i64
         %each = arith.constant {ROWS_PER_THREAD} : i64
         %enough = arith.muli %threads, %each : i64
         %has_enough = arith.cmpi sge, %rows, %enough : i64
         %runs = arith.select %has_enough, %one, %threads : i64"
    );
    before.splice(&[("rows", point_count(outer_trips, before))], &text).result()
}
