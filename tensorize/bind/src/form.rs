//! The structure of a stage: everything about it but the numbers that may change from call to call.

use fxla_ir::{ArrayId, Type};

/// Stages of one template with equal forms differ only in their [`Numbers`](crate::Numbers).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Form {
    pub(crate) statements: Vec<StatementForm>,
    pub(crate) blocks: Vec<BlockForm>,
}

impl Form {
    /// Whether the two stages begin with the same statement.
    pub fn starts_like(&self, other: &Self) -> bool {
        self.statements.first().map(|first| first.position) == other.statements.first().map(|first| first.position)
    }

    /// Whether the stage stores nothing.
    pub fn is_empty(&self) -> bool {
        self.statements.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Slot {
    /// Code depends too much on this value for it ever to be an operand.
    Fixed(i64),
    Number(u32),
}

/// Follows the statement's outline, field by field.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StatementForm {
    pub position: usize,
    pub extents: Vec<Slot>,
    pub facts: Vec<Slot>,
    pub accesses: Vec<AccessForm>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum AccessForm {
    /// Never made on the device.
    Idle,
    /// A scalar that the host has read: its bits, eight bytes to a slot.
    Scalar([Slot; 2]),
    /// At `offset + width · Σ stride · var + Σ irregular` units into a block, with one stride for each of the outline's
    /// ranges. The width shows a library that strides are whole elements, even once they are operands.
    Block { block: usize, offset: Slot, width: i64, strides: Vec<Slot>, irregular: Vec<Irregular<Slot>> },
}

/// A subscript that is not folded into the strides.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Irregular<N> {
    pub dim: usize,
    pub stride: N,
    /// The extent to keep it within, if it might leave it.
    pub clamp: Option<N>,
    /// The offset and the steps, if it is affine and here only to be clamped.
    pub affine: Vec<N>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BlockForm {
    pub array: ArrayId,
    pub unit: Type,
    /// Whether it is the array itself, a temporary or a table, rather than memory that the launch is given.
    pub is_internal: bool,
    /// Whether other code may be writing to the rest of the device's buffer.
    pub is_shared: bool,
    /// In units. A kernel that works in place does not need it.
    pub length: Option<Slot>,
}
