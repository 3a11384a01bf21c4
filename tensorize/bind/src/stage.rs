//! A stage: consecutive statements of one call, ready for a device.

use std::ops::Range;

use fxla_ir::{ArrayId, Footprint, Type, View};

use crate::form::Form;
use crate::pattern::Numbers;

pub struct Stage {
    pub form: Form,
    pub numbers: Numbers,
    /// One for each variable of the flat kernel.
    pub blocks: Vec<Block>,
    /// The memory that a variable must be given once the stage has run.
    pub reallocation: Option<(ArrayId, View)>,
    /// Of the first statement.
    pub line: u32,
    /// Whether nothing is left to do after this stage.
    pub is_last: bool,
}

/// Memory that a flat kernel sees as one vector. Two blocks share no element that either stores.
#[derive(Clone, Debug)]
pub struct Block {
    /// An array that lies in it, for messages.
    pub array: ArrayId,
    pub span: Range<i64>,
    pub unit: Type,
    /// Whether `span` is a device buffer's.
    pub is_resident: bool,
    /// Whether anything depends on what it holds before the stage.
    pub is_read: bool,
    pub stores: Vec<Footprint>,
    /// Whether a mask or a vector subscript may leave some elements of `stores` alone.
    pub may_skip: bool,
}
