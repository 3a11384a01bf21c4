//! The results that threads leave in shared scalars. Threads add up reductions and store last values in the order of
//! their thread numbers, so that every run gives the same bits, and the last values are the serial program's.

use fxla_fir::operands::{WSLOOP_CHUNK, reduced_variables};
use fxla_fir::{Op, emit};

use super::scalars::LastValue;
use crate::omp::edit;
use crate::omp::private::Privatisers;
use crate::turns::{new_counter, take_turn};

/// Makes threads take turns after a loop to add up its reductions and store its last values. Also drops a `schedule`
/// clause that would make the sums vary between runs, or that only suits a GPU.
pub fn gather(
    worksharing: Op,
    parallel: Op,
    last_values: &[LastValue],
    may_count_threads: bool,
    privatisers: &Privatisers,
) {
    let partials = if can_take_turns(worksharing, parallel) {
        privatisers.split_reductions(worksharing, worksharing)
    } else {
        Vec::new()
    };
    let is_dynamic = ["dynamic", "guided", "runtime"].iter().any(|kind| worksharing.has_flag("schedule_kind", kind));
    // Chunks that suit a GPU's lanes would make the host's threads share cache lines.
    let needs_blocks = if is_dynamic { !partials.is_empty() } else { !may_count_threads };
    if needs_blocks && worksharing.attribute("ordered").is_none() {
        worksharing.set_operand_group(WSLOOP_CHUNK, &[]);
        ["schedule_kind", "schedule_mod", "schedule_simd"].iter().for_each(|name| worksharing.remove_attribute(name));
    }

    if !partials.is_empty() || !last_values.is_empty() {
        let after = worksharing.next();
        let counter = new_counter(parallel);
        let end_of_turn = take_turn(counter, after);
        partials.iter().for_each(|partial| partial.add_to_variable(end_of_turn));
        last_values.iter().for_each(|last| last.store(emit::load(counter, end_of_turn), end_of_turn));
        if worksharing.attribute("nowait").is_none() && !after.is("omp.terminator") {
            after.splice(&[], "omp.barrier");
        }
        worksharing.set_attribute("nowait", "unit");
    }
}

/// Carries out the reductions of a `parallel` construct itself.
pub fn reduce_in_order(parallel: Op, privatisers: &Privatisers) {
    if reduced_variables(parallel).is_empty() || !can_take_turns(parallel, parallel) {
        return;
    }
    let partials = privatisers.split_reductions(parallel, parallel.body().first());
    let counter = new_counter(parallel);
    for exit in edit::exits(parallel) {
        let end_of_turn = take_turn(counter, exit);
        partials.iter().for_each(|partial| partial.add_to_variable(end_of_turn));
    }
}

/// False where a thread may be cancelled, since it would never take its turn, and for scans and task reductions, which
/// are left to flang.
fn can_take_turns(construct: Op, parallel: Op) -> bool {
    let is_plain = construct.attribute("reduction_mod").is_none() || construct.has_flag("reduction_mod", "defaultmod");
    is_plain && parallel.find_all("omp.cancel").is_empty()
}
