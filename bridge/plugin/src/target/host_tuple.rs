//! An internal procedure reaches its host's variables through a tuple of their addresses. A target region that calls an
//! internal procedure builds its own tuple, so that those variables are mapped like the ones that the region names.

use std::collections::{BTreeMap, HashSet};

use fxla_fir::operands::{DECLARE_LENGTHS, DECLARE_SHAPE};
use fxla_fir::types::{self, pointee};
use fxla_fir::{Op, Value, emit, origin};

use crate::captures;
use crate::functions::Functions;

pub fn is_tuple(value: Value) -> bool {
    types::is_host_tuple(&value.ty())
}

/// Makes a construct's body fill and use its own tuple, if the body uses the host's.
pub fn rebuild_tuple(construct: Op, functions: &Functions) {
    let Some(tuple) = captures::values(construct).into_iter().find(|value| is_tuple(*value)) else { return };
    let host = construct.ancestors().find(|op| op.is("func.func")).expect("a construct is in a function");
    let declarations = host.body().operations().into_iter().filter(|op| origin::is_declaration(*op));
    let declarations: Vec<Op> = declarations.collect();

    let start = construct.body().first();
    let ty = tuple.ty();
    let own = start.splice(&[], &format!("%own = fir.alloca {}", pointee(&ty).expect("it is an address"))).result();
    tuple.replace_inside(construct, own);
    emit::store(emit::load(tuple, start), own, start);
    for (name, member) in used_members(construct, functions) {
        let Some(declaration) = declarations.iter().find(|op| op.string("uniq_name") == Some(name)) else { continue };
        let slot_type = member.result().ty();
        let text = format!(
            "%index = arith.constant {} : i32
             %slot = fir.coordinate_of %own, %index : ({ty}, i32) -> {slot_type}",
            member.operand(1).integer().expect("a member has a fixed position")
        );
        let wanted = slot_type.split_once('<').and_then(|(_, rest)| rest.strip_suffix('>')).unwrap_or_default();
        if let Some(reference) = reference(*declaration, wanted, start) {
            emit::store(reference, start.splice(&[("own", own)], &text).result(), start);
        }
    }
}

/// The host's variables that the construct's callees use, each with an operation that picks it from the tuple.
fn used_members(construct: Op, functions: &Functions) -> BTreeMap<&'static str, Op> {
    let mut members = BTreeMap::new();
    let mut seen = HashSet::new();
    let mut pending = vec![construct];
    while let Some(caller) = pending.pop() {
        let calls = caller.find_all("fir.call").into_iter().filter(|call| call.operands().into_iter().any(is_tuple));
        for callee in calls.filter_map(|call| functions.callee(call)).filter(|callee| seen.insert(callee.id())) {
            pending.push(callee);
            let is_used = |op: &Op| op.declares("host_assoc") && op.results().iter().any(|it| it.is_used());
            for declaration in callee.find_all("hlfir.declare").into_iter().filter(is_used) {
                let mut sources = std::iter::successors(Some(declaration), |op| source(*op));
                let member = sources.find(|op| op.is("fir.coordinate_of") && is_tuple(op.operand(0)));
                members.extend(declaration.string("uniq_name").zip(member));
            }
        }
    }
    members
}

/// The operation that `op` takes its address from. For an optional variable, flang selects between the descriptor and
/// an absent one.
fn source(op: Op) -> Option<Op> {
    op.operands().get(usize::from(op.is("arith.select")))?.definition()
}

/// A variable's address or descriptor, in the type `wanted` by the tuple. `None` if there is no way to make one, and
/// the member copied from the host's tuple must stay.
fn reference(declaration: Op, wanted: &str, before: Op) -> Option<Value> {
    let address = declaration.results().into_iter().find(|result| result.ty() == wanted);
    let variable = origin::variable(declaration);
    if declaration.declares("optional") && types::is_descriptor(wanted) {
        return None;
    } else if address.is_some() || !types::is_descriptor(wanted) {
        return address;
    }
    let shape = declaration
        .operand_group(DECLARE_SHAPE)
        .pop()
        .filter(|_| declaration.operand_group(DECLARE_LENGTHS).is_empty())?;
    let text = format!("%box = fir.embox %variable(%shape) : ({}, {}) -> {wanted}", variable.ty(), shape.ty());
    let is_address = !types::is_descriptor(&variable.ty());
    is_address.then(|| before.splice(&[("variable", variable), ("shape", shape)], &text).result())
}
