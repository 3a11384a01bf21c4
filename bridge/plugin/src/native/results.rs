//! What threads leave in shared scalars. They add up reductions and store last values in the order of their numbers,
//! so that a run gives the same bits every time, and the serial program's last values.

use super::scalars::LastValue;
use crate::fir::emit;
use crate::mlir::{Op, Value};
use crate::omp::edit;
use crate::omp::operands::WSLOOP_CHUNK;
use crate::omp::private::{self, Privatisers};

/// Carries out a loop's reductions and stores its last values, and gives it a schedule that suits that and the host.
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
    if private::reduced_variables(parallel).is_empty() || !can_take_turns(parallel, parallel) {
        return;
    }
    let partials = privatisers.split_reductions(parallel, parallel.body().first());
    let counter = new_counter(parallel);
    for exit in edit::exits(parallel) {
        let end_of_turn = take_turn(counter, exit);
        partials.iter().for_each(|partial| partial.add_to_variable(end_of_turn));
    }
}

/// A thread that is cancelled would never take its turn. Scans and task reductions are flang's.
fn can_take_turns(construct: Op, parallel: Op) -> bool {
    let is_plain = construct.attribute("reduction_mod").is_none() || construct.has_flag("reduction_mod", "defaultmod");
    is_plain && parallel.find_all("omp.cancel").is_empty()
}

fn new_counter(parallel: Op) -> Value {
    let counter = parallel.splice(&[], "%counter = fir.alloca i32").result();
    parallel.splice(
        &[("counter", counter)],
        "%zero = arith.constant 0 : i32\n fir.store %zero to %counter : !fir.ref<i32>",
    );
    counter
}

/// Returns the operation that ends the turn.
fn take_turn(counter: Value, before: Op) -> Op {
    let text = "fir.call @fxla_wait_for_turn(%counter) : (!fir.ref<i32>) -> ()
                fir.call @fxla_end_turn(%counter) : (!fir.ref<i32>) -> ()";
    before.splice(&[("counter", counter)], text)
}
