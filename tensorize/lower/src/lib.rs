//! Lowers a flat kernel to StableHLO for each kind of device, and translates a symbolic kernel to a standalone module.

mod pipeline;
mod shapes;
mod translate;

pub use fxla_schedule::{Sweep, Trips, stores_past_cache};
pub use pipeline::{Lowered, Miscompiled, Pass, SweepPlan, Target, lower, passes};
pub use translate::translate;
