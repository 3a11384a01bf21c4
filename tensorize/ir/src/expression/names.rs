//! The small indices by which expressions refer to each other, to variables and to arrays.

use serde::{Deserialize, Serialize};

/// The position of a scalar expression in a [`Graph`](crate::Graph).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Value(pub(crate) u32);

/// A variable that a range or a loop binds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Var(pub(crate) u32);

/// Binds `var`, an `i64`, to each of `0..extent`. The extent uses no variable; below zero it counts as zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Range {
    pub var: Var,
    pub extent: Value,
}

/// A position in a kernel's arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ArrayId(pub u32);
