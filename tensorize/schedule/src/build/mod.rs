//! Makes a schedule of a flat kernel. Statements are fused into nests, and each nest becomes steps.

mod blocks;
mod builder;
mod calls;
mod columns;
mod control;
mod folds;
mod footprint;
mod forward;
mod lanes;
mod masks;
mod nest;
mod phases;
mod plan;
mod reuse;
mod rings;
mod sharing;
mod slabs;
mod stores;
mod sweep;
mod tasks;
mod tile;
mod uncached;

pub use plan::schedule;
pub use sweep::{Sweep, Trips};
pub use uncached::stores_past_cache;
