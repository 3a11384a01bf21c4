//! A stage: consecutive statements of one call, ready for a device.

use std::ops::Range;

use fxla_ir::{ArrayId, Footprint, Type, View};

use crate::form::Form;
use crate::pattern::Numbers;

/// The longest run of statements that the host can size in advance, with the memory that they use.
pub struct Stage {
    pub form: Form,
    pub numbers: Numbers,
    /// One for each variable of the flat kernel.
    pub blocks: Vec<Block>,
    /// A variable that the stage allocates, and the view that the caller must give it once the stage has run.
    pub reallocation: Option<(ArrayId, View)>,
    /// The source line of the first statement.
    pub line: u32,
    /// Whether nothing is left to do after this stage.
    pub is_last: bool,
}

impl Stage {
    /// Roughly how many bytes the stage uses.
    pub fn bytes(&self) -> i64 {
        self.blocks.iter().map(|block| block.bytes).sum()
    }
}

/// Memory that a flat kernel sees as one vector. An element that is stored lies in only one block.
#[derive(Clone, Debug)]
pub struct Block {
    /// One of the arrays in the block, for messages.
    pub array: ArrayId,
    pub span: Range<i64>,
    /// The size of the largest access.
    pub bytes: i64,
    /// The element type of the vector.
    pub unit: Type,
    /// Whether the block is a buffer that is already on the device.
    pub is_resident: bool,
    /// Whether the stage's result depends on the block's earlier contents.
    pub is_read: bool,
    /// The memory that each store may write.
    pub stores: Vec<Footprint>,
    /// Whether a mask or a vector subscript may leave some elements of `stores` alone.
    pub may_skip: bool,
}
