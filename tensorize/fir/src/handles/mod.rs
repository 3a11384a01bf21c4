//! Handles on flang's module that can be copied, hashed and walked in both directions. They wrap melior, and the parts
//! of MLIR's C API that melior leaves out.
//!
//! Every `unsafe` block in this folder rests on *the handle rule*: a handle is used only while the plugin's entry point
//! that received the module is running, and never after the object that it names has been erased. Handles come only
//! from [`Op::from_pointer`] and from other handles. Text that is typed `'static` belongs to MLIR's context, and lasts
//! as long as the handles do.

mod attributes;
mod block;
mod edit;
mod operation;
mod parse;
mod value;

use std::hash::{Hash, Hasher};

use melior::ir::{BlockRef, OperationRef};

/// An operation. Methods that need an operand, a block or a result panic if there is none.
#[derive(Clone, Copy)]
pub struct Op(OperationRef<'static, 'static>);

/// An operation's result or a block's argument.
#[derive(Clone, Copy)]
pub struct Value(melior::ir::Value<'static, 'static>);

#[derive(Clone, Copy)]
pub struct Block(BlockRef<'static, 'static>);

/// A position in the source. The default, with an empty file name, means unknown.
#[derive(Clone, Default, PartialEq)]
pub struct Place {
    pub file: String,
    pub line: u32,
    pub column: u32,
}

/// Two handles are equal if they name the same object. melior would compare the contents.
macro_rules! compare_by_id {
    ($($handle:ty),*) => {$(
        impl PartialEq for $handle {
            fn eq(&self, other: &Self) -> bool {
                self.id() == other.id()
            }
        }

        impl Eq for $handle {}

        impl Hash for $handle {
            fn hash<H: Hasher>(&self, state: &mut H) {
                self.id().hash(state);
            }
        }
    )*};
}

compare_by_id!(Op, Value, Block);
