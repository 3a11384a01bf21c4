//! Code in which the threads of a team take turns, in the order of their numbers.

use fxla_fir::{Op, Value};

/// A counter of turns that the threads of `parallel` share.
pub fn new_counter(parallel: Op) -> Value {
    let counter = parallel.splice(&[], "%counter = fir.alloca i32").result();
    parallel.splice(
        &[("counter", counter)],
        "%zero = arith.constant 0 : i32\n fir.store %zero to %counter : !fir.ref<i32>",
    );
    counter
}

/// Inserts a wait for the thread's turn and the call that ends the turn. Returns that call, so that the turn's work can
/// go before it.
pub fn take_turn(counter: Value, before: Op) -> Op {
    let text = "fir.call @fxla_wait_for_turn(%counter) : (!fir.ref<i32>) -> ()
                fir.call @fxla_end_turn(%counter) : (!fir.ref<i32>) -> ()";
    before.splice(&[("counter", counter)], text)
}
