//! Reads and edits the FIR and HLFIR that flang makes, for the lifter and the plugin. This crate knows nothing of
//! kernels beyond their element types, and nothing of directives.
//!
//! - [`Op`], [`Value`] and [`Block`] are handles on flang's module. Every call of MLIR goes through them.
//! - [`types`] takes FIR's types apart.
//! - [`origin`] traces an address back to its variable.
//! - [`names`] recovers the source's names.
//! - [`operands`] numbers the groups of operands, and [`emit`] writes small pieces of FIR.

pub mod emit;
mod handles;
pub mod names;
pub mod operands;
pub mod origin;
pub mod types;

pub use handles::{Block, Op, Place, Value};
