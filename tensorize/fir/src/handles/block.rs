//! Reads a block's operations, and reads and edits its arguments.

use std::iter::successors;

use melior::ir::operation::OperationLike;
use melior::ir::{BlockLike, TypeLike, ValueLike};
use mlir_sys as sys;

use super::{Block, Op, Value};

impl Block {
    pub fn id(self) -> usize {
        self.0.to_raw().ptr as usize
    }

    pub fn operations(self) -> Vec<Op> {
        successors(self.0.first_operation(), OperationLike::next_in_block).map(Op).collect()
    }

    /// The operations without the terminator.
    pub fn statements(self) -> Vec<Op> {
        let mut operations = self.operations();
        operations.pop();
        operations
    }

    pub fn first(self) -> Op {
        Op(self.0.first_operation().expect("the block is not empty"))
    }

    pub fn terminator(self) -> Op {
        Op(self.0.terminator().expect("the block has a terminator"))
    }

    pub fn arguments(self) -> Vec<Value> {
        let argument = |index| self.0.argument(index).expect("the index is in range");
        (0..self.0.argument_count()).map(|index| Value(argument(index).into())).collect()
    }

    /// Adds an argument with the type and location of `model`.
    pub fn insert_argument_like(self, position: usize, model: Value) -> Value {
        let ty = model.0.r#type().to_raw();
        let location = model.0.location().to_raw();
        // SAFETY: the handle rule.
        Value(unsafe {
            melior::ir::Value::from_raw(sys::mlirBlockInsertArgument(self.0.to_raw(), position as isize, ty, location))
        })
    }

    /// Erases an argument, after making its users use `replacement`.
    pub fn replace_argument(self, argument: Value, replacement: Value) {
        let position = self.arguments().iter().position(|own| *own == argument).expect("the block has this argument");
        argument.replace_with(replacement);
        // SAFETY: the handle rule, and nothing uses the argument.
        unsafe { sys::mlirBlockEraseArgument(self.0.to_raw(), position as u32) }
    }
}
