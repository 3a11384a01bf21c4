//! Repairs for what flang 22 miscompiles or fails to lower, with or without fxla.

pub mod cshift;
pub mod reductions;
pub mod targets;
