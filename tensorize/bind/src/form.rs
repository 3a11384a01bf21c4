//! The structure of a stage: everything about it but the numbers that may change from call to call.

use fxla_ir::{ArrayId, Type};
use smallvec::SmallVec;

/// A list with an entry for each range or dimension. Binding makes many, so a short one allocates nothing.
pub(crate) type Few<T> = SmallVec<[T; 4]>;

/// The structure of a stage. Two stages of one template with equal forms differ only in their
/// [`Numbers`](crate::Numbers).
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

    /// For each statement of the flat kernel, whether it is known to overwrite nothing that it loads at another point.
    pub fn pointwise(&self) -> Vec<bool> {
        self.statements.iter().map(|statement| statement.is_pointwise).collect()
    }

    /// The position of each statement in the template's kernel.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.statements.iter().map(|statement| statement.position)
    }

    /// Whether the stage stores nothing.
    pub fn is_empty(&self) -> bool {
        self.statements.is_empty()
    }
}

/// An integer in a form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Slot {
    /// Part of the form itself, because the generated code depends too much on the value for it to be an operand.
    Fixed(i64),
    /// A position in the stage's [`Numbers`](crate::Numbers).
    Number(u32),
}

/// The form of one statement. Each list matches the corresponding list of the statement's outline.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StatementForm {
    pub position: usize,
    pub extents: Few<Slot>,
    pub facts: Vec<Slot>,
    pub accesses: Vec<AccessForm>,
    /// Whether the store is known to overwrite nothing that another point loads. Always false in the program's memory.
    pub is_pointwise: bool,
}

/// How the device makes one access.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum AccessForm {
    /// Never made on the device.
    Idle,
    /// A scalar that the host has read: its bits, eight bytes to a slot.
    Scalar([Slot; 2]),
    /// An element at `offset + width · Σ stride · var + Σ irregular` units into a block, with one stride for each of
    /// the outline's ranges. The factor `width` is kept apart to prove that strides are whole elements, as libraries
    /// require, even when the strides are operands.
    Block { block: usize, offset: Slot, width: i64, strides: Few<Slot>, irregular: Vec<Irregular<Slot>> },
}

/// A subscript that is not folded into the strides, because it is not affine or has to be clamped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Irregular<N> {
    pub dim: usize,
    pub stride: N,
    /// The extent to clamp the subscript to, if the subscript may be out of range.
    pub clamp: Option<N>,
    /// The offset and then the steps of an affine subscript, which is irregular only for its clamp. Otherwise empty.
    pub affine: Vec<N>,
}

/// What the flat kernel needs to know of one block.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BlockForm {
    pub array: ArrayId,
    pub unit: Type,
    /// Whether the block is a temporary or a table that the kernel owns, rather than memory that the launch is given.
    pub is_internal: bool,
    /// Whether other code may be writing to the rest of the device's buffer.
    pub is_shared: bool,
    /// The length in units. `None` for a kernel that works in the program's own memory, which needs no length.
    pub length: Option<Slot>,
}
