//! Gives a target region its own copies of private and firstprivate variables.

use std::collections::HashMap;

use itertools::Itertools;

use crate::diagnostics::Place;
use crate::mlir::{Op, Value};
use crate::{mapping, region, target};

// The regions of `omp.private`.
const INIT: usize = 0;
const COPY: usize = 1;
const DEALLOC: usize = 2;

/// The variable that a privatiser is for. flang names it `<mangled variable>_<clause>_<type>`.
pub fn variable_name(privatiser: &str) -> &str {
    let mangled = privatiser.rsplit_once("_firstprivate_").or(privatiser.rsplit_once("_private_"));
    region::unmangle(mangled.map_or(privatiser, |(mangled, _)| mangled))
}

/// Whether a clause asks for this privatiser. flang also makes them for every scalar that no clause names, even for
/// characters, which OpenMP maps.
pub fn is_explicit(privatiser: &str) -> bool {
    crate::private_names().iter().any(|name| name == variable_name(privatiser))
}

/// Clauses are known only by their variables' names. For a number that does no harm, since it is firstprivate anyway.
pub fn refuse_unclear_clauses(module: Op) -> Result<(), String> {
    let named = crate::private_names().into_iter().counts();
    let of_target = |target| {
        target::captures(target)
            .filter_map(move |capture| Some((variable_name(capture.privatiser?), (target, capture))))
    };
    let uses = module.find_all("omp.target").into_iter().flat_map(of_target).into_group_map();
    for (name, uses) in
        uses.into_iter().filter(|(name, uses)| named.get(*name).is_some_and(|count| *count < uses.len()))
    {
        let is_text = |ty: String| ty.starts_with("!fir.boxchar") || ty.starts_with("!fir.ref<!fir.char");
        if let Some((target, _)) = uses.into_iter().find(|(_, capture)| is_text(capture.argument.ty())) {
            let Place { file, line, .. } = target.place();
            return Err(format!(
                "{file}:{line}: the character variable '{name}' is private on only some target constructs of this file; \
                 name it in a map clause on the others"
            ));
        }
    }
    Ok(())
}

/// A module's `omp.private` operations, by name.
pub struct Privatisers(HashMap<&'static str, Op>);

impl Privatisers {
    pub fn new(module: Op) -> Self {
        let all = module.body().operations().into_iter().filter(|op| op.is("omp.private"));
        Self(all.filter_map(|op| Some((op.string("sym_name")?, op))).collect())
    }

    /// Carries out the construct's `private` and `firstprivate` clauses inside its body.
    pub fn apply(&self, target: Op) {
        let start = target.body().first();
        for capture in target::captures(target) {
            let Some(name) = capture.privatiser.filter(|name| is_explicit(name)) else { continue };
            let (privatiser, original) = (self.0[name], capture.argument);
            let users = original.users().collect_vec();
            let ty = original.ty();
            let storage = mapping::pointee(&ty).map_or(original, |pointee| {
                mapping::convert(start.splice(&[], &format!("%copy = fir.alloca {pointee}")).result(), &ty, start)
            });
            let copy = inline(privatiser, INIT, &[original, storage], start).unwrap_or(storage);
            let copy = inline(privatiser, COPY, &[original, copy], start).unwrap_or(copy);
            redirect(&users, original, copy);
            for exit in region::exits(target) {
                inline(privatiser, DEALLOC, &[copy], exit);
            }
        }
    }
}

/// Inserts one region of a privatiser, if it has that region, and returns what it yields.
fn inline(privatiser: Op, region: usize, arguments: &[Value], before: Op) -> Option<Value> {
    let copy = before.insert_copy_of(privatiser);
    let yielded =
        copy.blocks(region).into_iter().at_most_one().ok().expect("privatisers have no branches").and_then(|block| {
            block.arguments().into_iter().zip(arguments).for_each(|(parameter, value)| parameter.replace_with(*value));
            block.statements().into_iter().for_each(|op| op.move_before(before));
            block.terminator().operands().pop()
        });
    copy.erase();
    yielded
}

/// Makes the region use a copy of the scalar at `address`.
pub fn copy_scalar(address: Value, before: Op) {
    let users = address.users().collect_vec();
    let ty = address.ty();
    let scalar = mapping::pointee(&ty).expect("a firstprivate scalar is passed by address");
    let slot = before.splice(&[], &format!("%slot = fir.alloca {scalar}")).result();
    let copy = mapping::convert(slot, &ty, before);
    let values = [("address", address), ("copy", copy)];
    let fill = format!("%value = fir.load %address : {ty}\n fir.store %value to %copy : {ty}");
    let replacement = if users.iter().any(|user| user.has_flag("fortran_attrs", "optional")) {
        let text = format!(
            "%present = fir.is_present %address : ({ty}) -> i1
             fir.if %present {{ {fill} }}
             %optional = arith.select %present, %copy, %address : {ty}"
        );
        before.splice(&values, &text).result()
    } else {
        before.splice(&values, &fill);
        copy
    };
    redirect(&users, address, replacement);
}

pub fn redirect(users: &[Op], old: Value, new: Value) {
    for user in users {
        user.set_operands(
            &user.operands().into_iter().map(|value| if value == old { new } else { value }).collect_vec(),
        );
    }
}
