//! Handles for reading and editing flang's module, over melior and the parts of MLIR's C API that melior leaves out.
//!
//! Every `unsafe` block in this folder rests on the *handle rule*: a handle is used only while the entry point that
//! received the module is running, and never after the operation, value or block that it names has been erased.

mod block;
mod edit;
mod op;
mod parse;
mod place;
mod value;

use melior::ir::{BlockRef, OperationRef};

pub use self::place::Place;

/// An operation. Methods that need an operand, a block or a result panic if there is none.
#[derive(Clone, Copy)]
pub struct Op(pub OperationRef<'static, 'static>);

/// An operation's result or a block's argument.
#[derive(Clone, Copy, PartialEq)]
pub struct Value(pub melior::ir::Value<'static, 'static>);

#[derive(Clone, Copy)]
pub struct Block(BlockRef<'static, 'static>);

/// Compares identity, where melior compares contents.
impl PartialEq for Op {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl PartialEq for Block {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}
