//! MLIR operations as data: how they are made, tidied and printed. Nothing here knows of kernels.

mod operation;
mod print;
mod tidy;
mod writer;

pub use operation::Tensor;
pub(crate) use operation::{Function, Parameter, Syntax, list};
pub(crate) use print::quoted;
pub(crate) use writer::Writer;
