//! After a `loop` or `simd` construct, the loop variable must have the value that a plain `do` loop leaves. The
//! stand-in, `parallel do`, leaves the variable unchanged, so an assignment is added.

use fxla_fir::operands::private_variables;
use fxla_fir::{Op, Value, origin};

use crate::omp::edit;

/// Assigns the final value to each of a worksharing loop's variables that may be read later.
pub fn leave_last_values(worksharing: Op) {
    let nest = edit::loop_nest(worksharing);
    let bounds = nest.operands();
    let indices = nest.body().arguments();
    for (level, index) in indices.iter().enumerate() {
        let Some(variable) = original(worksharing, *index).filter(|variable| is_read(*variable)) else { continue };
        let [first, last, step] = [0, 1, 2].map(|group| bounds[group * indices.len() + level]);
        let ty = index.ty();
        let address = variable.ty();
        let text = format!(
            "%zero = arith.constant 0 : {ty}
             %span = arith.subi %last, %first : {ty}
             %reach = arith.addi %span, %step : {ty}
             %count = arith.divsi %reach, %step : {ty}
             %trips = arith.maxsi %count, %zero : {ty}
             %distance = arith.muli %trips, %step : {ty}
             %after = arith.addi %first, %distance : {ty}
             hlfir.assign %after to %variable : {ty}, {address}"
        );
        if address == format!("!fir.ref<{ty}>") {
            let values = [("first", first), ("last", last), ("step", step), ("variable", variable)];
            worksharing.next().splice(&values, &text);
        }
    }
}

/// The shared variable whose private copy the loop assigns `index` to.
fn original(worksharing: Op, index: Value) -> Option<Value> {
    let assignment = index.users().find(|op| op.is("hlfir.assign") || op.is("fir.store"))?;
    let copy = assignment.operand(1).definition()?.operand(0);
    private_variables(worksharing).into_iter().find(|(_, own)| *own == copy).map(|(variable, _)| variable)
}

/// Whether the variable may be read after the construct. Reads inside a `do` loop over the same variable do not count.
fn is_read(variable: Value) -> bool {
    let is_own_loop = |outer: Op| outer.is("fir.do_loop") && origin::assigns(outer.body().first(), variable);
    let reads = |(op, address): (Op, Value)| {
        !origin::assigns(op, address) && !op.name().starts_with("omp.") && !op.ancestors().any(is_own_loop)
    };
    let is_local = matches!(origin::trace(variable).base, origin::Base::Value(base) if base.owner().is("fir.alloca"));
    !is_local || origin::accesses(variable.owner().results()).into_iter().any(reads)
}
