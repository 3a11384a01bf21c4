//! FIR's types have no C API, so they are read from their printed form, as [`Value::ty`](crate::Value::ty) gives it.

mod parsed;
mod text;

pub use parsed::{Element, FirType, Form};
pub use text::*;
