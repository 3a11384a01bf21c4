//! Two ways to write StableHLO: a schedule's tiled loops for the CPU, and a flat kernel as whole arrays for other devices.

mod accuracy;
mod expression;
mod layout;
mod memory;
mod mlir;
mod module;
mod products;
mod retype;
mod routines;
mod shards;
mod standalone;
mod tiled;
mod whole;

pub use accuracy::Accuracy;
pub use layout::{TILED_LENGTH, TILED_MARGIN, UNCACHED_STORE};
pub use mlir::Tensor;
pub use retype::retype;
pub use shards::Shards;
pub use standalone::Standalone;
pub use tiled::{Tiled, TiledPhase};
pub use whole::{Whole, WholeOptions};
