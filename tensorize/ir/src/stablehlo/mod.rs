//! Writes specialised kernels as StableHLO: in tiled loops for the CPU, and as whole arrays for other devices.

mod expression;
mod memory;
mod module;
mod routines;
mod shards;
mod split;
mod tiled;
mod whole;
mod writer;

pub use shards::Shards;
pub use tiled::{Operand, TILED_LENGTH, TILED_MARGIN, Tiled, TiledPhase};
pub(crate) use whole::write_statements;
pub use whole::{Accuracy, Whole, retype};
pub(crate) use writer::{Tensor, Writer, quoted};

/// XLA's dumps and GPU profiles show this name, which leads back to the source.
pub(crate) fn module_name(line: u32, procedure: &str) -> String {
    format!("line{line}_{}", procedure.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}
