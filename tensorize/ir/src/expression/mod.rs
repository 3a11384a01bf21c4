//! Scalar expressions, which every level shares.

mod build;
mod fold;
mod graph;
mod libm;
mod names;
mod op;
mod operators;
mod routine;
mod scalar;
mod types;

pub use graph::Graph;
pub(crate) use graph::rewrite_within;
pub use names::{ArrayId, Range, Value, Var};
pub use op::{Argument, Call, Input, Loop, Op, Query};
pub use operators::{Binary, Compare, Function, Reducer, Unary};
pub use routine::{Apply, Routine};
pub use scalar::Scalar;
pub use types::Type;
