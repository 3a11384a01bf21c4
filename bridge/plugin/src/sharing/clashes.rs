//! Two accesses of a loop *clash* if one stores an element that the other uses at another point. A local variable
//! clashes only with itself and with pointers, and the runtime looks at the descriptors of the remaining pairs.

use fxla_fir::operands::DESIGNATE_SUBSCRIPTS;
use fxla_fir::origin::Base;
use fxla_fir::types::{self, is_intrinsic_scalar};
use fxla_fir::{Op, Value, emit, origin};
use itertools::Itertools;

use super::points::has_extents;
use crate::captures;

/// Inserts the test that no accesses of `nest` clash. `stores` has the `hlfir.designate` of each stored element. `None`
/// if the loop reaches memory in a way that cannot be tested.
pub fn rule_out(nest: Op, stores: &[Op], before: Op) -> Option<Value> {
    let stored = || stores.iter().map(|store| store.operand(0));
    let leads_to_memory = |value: Value| types::is_address(&value.ty()) || types::is_descriptor(&value.ty());
    if nest.find_all("fir.load").into_iter().any(|load| leads_to_memory(load.result())) {
        return None;
    }
    let mut pairs = Vec::new();
    for (user, used) in captures::outside_uses(nest).into_iter().filter(|(_, used)| leads_to_memory(*used)) {
        let mut others = stored().filter(|array| may_overlap(*array, used)).peekable();
        if user.is("fir.box_dims") || others.peek().is_none() {
            continue;
        } else if !user.is("hlfir.designate") || !has_extents(used) || types::contents(&used.ty()).0.is_empty() {
            return None;
        }
        let is_in_step = is_in_step(user, nest);
        pairs.extend(others.filter(|array| *array != used || !is_in_step).map(|array| (array, used, is_in_step)));
    }

    let mut is_safe = before.splice(&[], "%is_safe = arith.constant true").result();
    for (array, used, is_in_step) in pairs.into_iter().unique_by(|(a, b, is_in_step)| (a.id(), b.id(), *is_in_step)) {
        let text = format!(
            "%zero = arith.constant 0 : i32
             %is_in_step = arith.constant {} : i32
             %answer = fir.call @fxla_may_clash(%stored, %used, %is_in_step) : (!fir.box<none>, !fir.box<none>, i32) -> i32
             %is_apart = arith.cmpi eq, %answer, %zero : i32",
            i32::from(is_in_step)
        );
        let values = [("stored", descriptor(array, before)), ("used", descriptor(used, before))];
        is_safe = emit::and_condition(before.splice(&values, &text).result(), Some(is_safe), before);
    }
    Some(is_safe)
}

fn may_overlap(array: Value, other: Value) -> bool {
    let [ours, theirs] = [array, other].map(origin::trace);
    let is_scalar = types::pointee(&other.ty()).is_some_and(is_intrinsic_scalar);
    // A lone scalar is an array's element only by way of a pointer or an `equivalence`, which its own origin shows.
    let may_alias = theirs.may_alias() || ours.may_alias() && !is_scalar;
    // Old programs pass one array twice, or pass one that the procedure also names.
    let is_dummy = |base: &Base| matches!(base, Base::Value(base) if base.owner().is("func.func"));
    let is_outside = |base: &Base| is_dummy(base) || matches!(base, Base::Global(_));
    let may_be_passed_twice = (is_dummy(&ours.base) || is_dummy(&theirs.base))
        && is_outside(&ours.base)
        && is_outside(&theirs.base)
        && !types::contents(&other.ty()).0.is_empty();
    !other.owner().is("hlfir.associate") && (ours.base == theirs.base || may_alias || may_be_passed_twice)
}

/// Whether each subscript of an element is the loop's index for that dimension, plus something that does not change.
fn is_in_step(element: Op, nest: Op) -> bool {
    let subscripts = element.operand_group(DESIGNATE_SUBSCRIPTS);
    let indices = nest.body().arguments();
    !element.has_attribute("component")
        && subscripts.len() == indices.len()
        && subscripts
            .into_iter()
            .zip(indices.into_iter().rev())
            .all(|(subscript, index)| follows(subscript, index, nest))
}

fn follows(value: Value, index: Value, nest: Op) -> bool {
    let Some(op) = value.definition() else { return value == index };
    let moves_by = |moving, fixed| follows(op.operand(moving), index, nest) && is_fixed(op.operand(fixed), nest);
    match op.name() {
        "fir.convert" => value.ty() == "index" && follows(op.operand(0), index, nest),
        "arith.addi" => moves_by(0, 1) || moves_by(1, 0),
        "arith.subi" => moves_by(0, 1),
        _ => false,
    }
}

fn is_fixed(value: Value, nest: Op) -> bool {
    let is_pure = |op: &Op| op.name().starts_with("arith.") || op.is("fir.box_dims") || op.is("fir.convert");
    let has_fixed_operands = |op: Op| op.operands().into_iter().all(|operand| is_fixed(operand, nest));
    !nest.holds(value.owner()) || value.definition().filter(is_pure).is_some_and(has_fixed_operands)
}

fn descriptor(array: Value, before: Op) -> Value {
    let ty = array.ty();
    if types::is_descriptor(&ty) {
        return emit::convert(array, "!fir.box<none>", before);
    }
    let extents = types::contents(&ty).0.into_iter().flatten().collect_vec();
    let rank = extents.len();
    let text = format!(
        "{}
         %shape = fir.shape {} : ({}) -> !fir.shape<{rank}>
         %box = fir.embox %array(%shape) : ({ty}, !fir.shape<{rank}>) -> !fir.box<{}>",
        extents.iter().enumerate().map(|(dim, n)| format!("%extent{dim} = arith.constant {n} : index")).join("\n"),
        (0..rank).map(|dim| format!("%extent{dim}")).join(", "),
        vec!["index"; rank].join(", "),
        types::data(&ty),
    );
    descriptor(before.splice(&[("array", array)], &text).result(), before)
}
