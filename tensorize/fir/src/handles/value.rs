//! Follows a value to its definition and its uses, and replaces it.

use std::iter::successors;

use itertools::Itertools;
use melior::ir::block::BlockArgument;
use melior::ir::operation::OperationResult;
use melior::ir::{TypeLike, ValueLike};
use mlir_sys as sys;

use super::{Op, Value};

impl Value {
    pub(super) fn raw(self) -> sys::MlirValue {
        self.0.to_raw()
    }

    pub fn id(self) -> usize {
        self.raw().ptr as usize
    }

    /// The type in MLIR's syntax: FIR's types have no C API.
    pub fn ty(self) -> String {
        self.0.r#type().to_string()
    }

    /// Equal for two values exactly if their types are equal. Cheaper than printing the type.
    pub fn type_id(self) -> usize {
        self.0.r#type().to_raw().ptr as usize
    }

    /// Gives this value the type of `model`.
    pub fn take_type(self, model: Value) {
        self.0.set_type(model.0.r#type());
    }

    /// The operation that has this value as a result. `None` for a block's argument.
    pub fn definition(self) -> Option<Op> {
        let result = OperationResult::try_from(self.0).ok()?;
        // SAFETY: the handle rule.
        Some(unsafe { Op::from_pointer(result.owner().to_raw().ptr) })
    }

    /// The definition, if it has this name.
    pub fn defined_by(self, name: &str) -> Option<Op> {
        self.definition().filter(|op| op.is(name))
    }

    /// The operation that defines this value, or that holds the block whose argument it is.
    pub fn owner(self) -> Op {
        // SAFETY: the handle rule, and a value that no operation defines is a block's argument.
        self.definition().unwrap_or_else(|| unsafe {
            Op::from_pointer(sys::mlirBlockGetParentOperation(sys::mlirBlockArgumentGetOwner(self.raw())).ptr)
        })
    }

    /// Which result or argument this is.
    pub fn position(self) -> usize {
        let result = OperationResult::try_from(self.0).map(|result| result.result_number());
        result.or_else(|_| BlockArgument::try_from(self.0).map(|argument| argument.argument_number())).unwrap_or(0)
    }

    /// The value before one `fir.convert`, such as flang puts on each argument of its runtime's routines.
    pub fn unconverted(self) -> Value {
        self.defined_by("fir.convert").map_or(self, |conversion| conversion.operand(0))
    }

    /// The value of an integer constant, through conversions.
    pub fn integer(self) -> Option<i64> {
        let op = self.definition()?;
        match op.name() {
            "fir.convert" => op.operand(0).integer(),
            "arith.constant" => op.attribute("value")?.split(' ').next()?.parse().ok(),
            _ => None,
        }
    }

    /// Converts a number, a logical or an address, ahead of `before`.
    pub fn converted(self, ty: &str, before: Op) -> Value {
        before.insert_with_results("fir.convert", &[self], &[], &[ty]).result()
    }

    /// The operations that use this value, once for each use. Collect them before editing any.
    pub fn users(self) -> impl Iterator<Item = Op> {
        let present = |operand: sys::MlirOpOperand| (!operand.ptr.is_null()).then_some(operand);
        // SAFETY: the handle rule; callers do not edit while they iterate.
        unsafe {
            successors(present(sys::mlirValueGetFirstUse(self.raw())), move |operand| {
                present(sys::mlirOpOperandGetNextUse(*operand))
            })
            .map(|operand| Op::from_pointer(sys::mlirOpOperandGetOwner(operand).ptr))
        }
    }

    pub fn is_used(self) -> bool {
        self.users().next().is_some()
    }

    /// Makes the operations inside `construct` use `other` instead, except the one that defines `other`.
    pub fn replace_inside(self, construct: Op, other: Value) {
        let users = self.users().filter(|user| user.is_inside(construct) && Some(*user) != other.definition());
        users.collect_vec().into_iter().for_each(|user| user.replace_operand(self, other));
    }

    pub fn replace_with(self, other: Value) {
        // SAFETY: the handle rule.
        unsafe { sys::mlirValueReplaceAllUsesOfWith(self.raw(), other.raw()) }
    }
}
