//! What kind of native code a statement becomes.

use fxla_abi::NativeCode;
use fxla_fir::types::{self, is_intrinsic_scalar};
use fxla_fir::{Op, Value, names};

use super::outer_products;
use super::reductions::Reduction;
use crate::functions::Functions;
use crate::mend::cshift;

/// The prefixes of operations that have no effect but their results, and that need no array of their own.
const ELEMENTWISE: &[&str] = &[
    "arith.",
    "complex.",
    "math.",
    "fir.addc",
    "fir.address_of",
    "fir.box_",
    "fir.cmpc",
    "fir.convert",
    "fir.end",
    "fir.extract_value",
    "fir.insert_value",
    "fir.load",
    "fir.mulc",
    "fir.negc",
    "fir.shape",
    "fir.shift",
    "fir.subc",
    "fir.undefined",
    "hlfir.apply",
    "hlfir.designate",
    "hlfir.destroy",
    "hlfir.elsewhere",
    "hlfir.end_associate",
    "hlfir.get_extent",
    "hlfir.no_reassoc",
    "hlfir.shape_of",
    "hlfir.where",
    "hlfir.yield",
];

/// The intrinsics that flang's runtime computes into a new array, with a descriptor's arithmetic for each element.
const SLOW_ROUTINES: &[&str] = &["_FortranASpread", "_FortranAPack", "_FortranAUnpack", "_FortranAReshape"];

/// `inside` has all the operations of a statement. `overwrites_input` says that it stores an element that it loads at
/// another point.
pub fn of(inside: &[Op], overwrites_input: bool, has_threads: bool, functions: &Functions) -> NativeCode {
    let has = |names: &[&str]| inside.iter().any(|op| names.contains(&op.name()));
    let is_loop = |op: &Op| assigns_array(*op) || Reduction::of(*op).is_some();
    let is_shareable = || inside.iter().any(is_loop) && inside.iter().all(|op| is_elementwise(*op, functions));
    if has(&["omp.wsloop"]) {
        NativeCode::SharedLoop
    } else if inside.iter().any(|op| op.string("callee").is_some_and(|name| SLOW_ROUTINES.contains(&name))) {
        NativeCode::Library
    } else if has(&["fir.do_concurrent", "fir.do_loop", "hlfir.forall"]) {
        NativeCode::SerialLoop
    } else if has(&["hlfir.matmul"]) && has_threads && is_shareable() {
        // An outer product mostly updates the block beside its own column and row.
        NativeCode::Shared
    } else if has(&["hlfir.matmul"]) {
        NativeCode::Product
    } else if overwrites_input {
        NativeCode::Temporary
    } else if has_threads && is_shareable() {
        NativeCode::Shared
    } else if has(&["hlfir.eval_in_mem"]) || inside.iter().any(|op| op.has_attribute("realloc")) {
        NativeCode::Temporary
    } else {
        NativeCode::Serial
    }
}

pub fn assigns_array(op: Op) -> bool {
    op.is("hlfir.where") || op.is("hlfir.assign") && is_array(op.operand(1))
}

fn is_array(value: Value) -> bool {
    !types::contents(&value.ty()).0.is_empty()
}

fn is_elementwise(op: Op, functions: &Functions) -> bool {
    let is_number = |value: Value| {
        let ty = value.ty();
        is_intrinsic_scalar(types::contents(&ty).1) && !ty.contains("volatile")
    };
    match op.name() {
        "hlfir.elemental" => op.has_attribute("unordered") && is_number(op.result()),
        "hlfir.assign" => {
            let is_own = || !op.ancestors().any(|outer| outer.name().starts_with("hlfir."));
            is_number(op.operand(1)) && is_own()
        }
        "hlfir.region_assign" => !op.has_region(2) && op.ancestors().any(|outer| outer.is("hlfir.where")),
        "hlfir.cshift" => is_number(op.result()) && cshift::expanded_dimension(op).is_some(),
        "hlfir.matmul" => outer_products::is_one(op),
        "hlfir.associate" => is_intrinsic_scalar(&op.operand(0).ty()),
        "fir.call" => {
            let takes_scalars = op.operands().into_iter().all(|value| !types::is_described(&value.ty()));
            let gives_number = op.results().first().is_some_and(|result| is_intrinsic_scalar(&result.ty()));
            takes_scalars && gives_number && reaches_only_arguments(op, functions, 0)
        }
        name => ELEMENTWISE.iter().any(|prefix| name.starts_with(prefix)) || Reduction::of(op).is_some(),
    }
}

/// Whether an operation, with all that it calls, is sure to use no variable array but through its operands.
fn reaches_only_arguments(op: Op, functions: &Functions, depth: usize) -> bool {
    const DEEPEST_CALL: usize = 4;
    if op.is("fir.address_of") {
        let is_constant = op.string("symbol").is_some_and(names::is_constant);
        return is_constant || types::pointee(&op.result().ty()).is_some_and(is_intrinsic_scalar);
    } else if !functions.is_user_call(op) {
        return true;
    }
    let callee = functions.callee(op).filter(|callee| callee.has_region(0) && depth < DEEPEST_CALL);
    !functions.is_impure_call(op)
        && !op.operands().into_iter().any(|value| types::is_host_tuple(&value.ty()))
        && callee.is_some_and(|it| it.walk().into_iter().all(|op| reaches_only_arguments(op, functions, depth + 1)))
}
