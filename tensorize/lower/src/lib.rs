//! Lowers a flat kernel to StableHLO for each kind of device, and translates a symbolic kernel to a standalone module.

mod pipeline;
mod shapes;
mod translate;

pub use pipeline::{Lowered, Miscompiled, Pass, Target, lower, passes};
pub use translate::translate;
