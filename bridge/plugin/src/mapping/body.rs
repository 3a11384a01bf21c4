//! What the function of a `target` construct does with its data. The runtime uses the answers to avoid copies.

use std::collections::HashSet;

use fxla_fir::origin::{self, Base};
use fxla_fir::types::{self, is_intrinsic_scalar, pointee};
use fxla_fir::{Op, Value};

use crate::region;

/// Operations that use an address or a descriptor, but not the data behind it.
pub const INQUIRIES: &[&str] = &["fir.box_dims", "fir.box_elesize", "fir.is_present"];
/// Other operations that touch none of the program's data.
const BOOKKEEPING: &[&str] = &[
    "cf.br",
    "fir.absent",
    "fir.address_of",
    "fir.alloca",
    "fir.assumed_size_extent",
    "fir.dummy_scope",
    "fir.if",
    "fir.result",
    "fir.shape",
    "fir.shape_shift",
    "fir.shift",
    "fir.undefined",
    "fir.zero_bits",
    "func.return",
    "llvm.intr.stackrestore",
    "llvm.intr.stacksave",
    "omp.terminator",
];

/// Whether code outside the `lifted` operations may touch the data of the `mapped` arguments, or of a global.
pub fn has_native_code(function: Op, lifted: &HashSet<usize>, mapped: &[Value]) -> bool {
    let is_lifted = |op: &Op| [*op].into_iter().chain(op.ancestors()).any(|op| lifted.contains(&op.id()));
    !function.walk()[1..].iter().all(|op| is_lifted(op) || is_harmless(*op, mapped))
}

/// Whether an operation touches no data but the region's own scalars. The operations nested in it are not looked at.
pub fn is_harmless(op: Op, mapped: &[Value]) -> bool {
    let is_own_scalar = |address: &Value| match origin::trace(*address).base {
        Base::Value(base) => {
            let is_own = base.definition().map_or(!mapped.contains(&base), |op| op.is("fir.alloca"));
            is_own && pointee(&base.ty()).is_some_and(is_intrinsic_scalar)
        }
        Base::Global(_) => false,
    };
    let is_reference =
        |value: Value| ["!fir.box", "!fir.class", "!fir.ref", "tuple"].iter().any(|ty| value.ty().starts_with(ty));
    let is_on_stack =
        |address| matches!(origin::trace(address).base, Base::Value(base) if base.owner().is("fir.alloca"));
    match op.name() {
        "fir.load" if is_reference(op.result()) => true,
        "fir.store" if is_reference(op.operand(0)) => is_on_stack(op.operand(1)),
        "fir.load" | "fir.store" | "hlfir.assign" => {
            op.operands().iter().all(|operand| is_intrinsic_scalar(&operand.ty()) || is_own_scalar(operand))
        }
        name => {
            name.starts_with("arith.")
                || origin::is_view(op)
                || [INQUIRIES, BOOKKEEPING].concat().contains(&name)
                || region::is_workdistribute(op)
        }
    }
}

/// Whether every use of an argument certainly only reads it.
pub fn is_only_read(argument: Value) -> bool {
    let mut pending = vec![argument];
    while let Some(address) = pending.pop() {
        for user in address.users() {
            let only_reads = match user.name() {
                "fir.load" if !types::is_descriptor(&user.result().ty()) => true,
                _ if origin::is_view(user) => {
                    pending.extend(user.results());
                    true
                }
                "hlfir.assign" => user.operand(1) != address,
                // What a masked or `forall` assignment stores into comes from its second region.
                "hlfir.yield" => user.ancestors().next().is_some_and(|parent| {
                    parent.blocks(1).iter().all(|block| block.terminator() != user) && parent.blocks(2).is_empty()
                }),
                // Transformational intrinsics give a value.
                name if name.starts_with("hlfir.") => {
                    let is_value = |ty: String| is_intrinsic_scalar(&ty) || ty.starts_with("!hlfir.expr");
                    matches!(user.results()[..], [result] if is_value(result.ty()))
                }
                name => INQUIRIES.contains(&name),
            };
            if !only_reads {
                return false;
            }
        }
    }
    true
}
