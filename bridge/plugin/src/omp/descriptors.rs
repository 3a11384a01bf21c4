//! flang turns a `parallel` construct into a function, which gets descriptors through memory. LLVM then cannot see that
//! a stride is one element, and vectorises nothing. A descriptor that is made inside the construct has no such cost.

use std::collections::HashMap;

use fxla_fir::types::is_descriptor;
use fxla_fir::{Op, Value};
use itertools::Itertools;

use crate::captures;

/// The operations that shape a descriptor, other than those that give one.
const PARTS: &[&str] = &["arith.constant", "fir.shape", "fir.shape_shift", "fir.shift"];

/// Repeats, at the top of a `parallel` construct, the code that makes each descriptor that the construct uses.
pub fn rebuild_inside(parallel: Op) {
    let start = parallel.body().first();
    let mut copies = HashMap::new();
    for (user, value) in captures::outside_uses(parallel) {
        // A clause of an inner construct has its own rules for what it names.
        if !user.name().starts_with("omp.") {
            user.replace_operand(value, rebuild(value, start, &mut copies));
        }
    }
}

fn rebuild(value: Value, start: Op, copies: &mut HashMap<usize, Op>) -> Value {
    let is_repeated = |op: &Op| match op.name() {
        "hlfir.declare" => is_descriptor(&value.ty()) && !op.declares("optional"),
        "hlfir.designate" => is_descriptor(&value.ty()),
        "fir.convert" => value.integer().is_some(),
        name => PARTS.contains(&name),
    };
    let Some(op) = value.definition().filter(is_repeated) else { return value };
    if !copies.contains_key(&op.id()) {
        let operands = op.operands().into_iter().map(|operand| rebuild(operand, start, copies)).collect_vec();
        let copy = start.insert_copy_of(op);
        copy.set_operands(&operands);
        copies.insert(op.id(), copy);
    }
    copies[&op.id()].results()[value.position()]
}
