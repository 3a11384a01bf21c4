//! Makes a schedule of a flat kernel. Statements are fused into nests, and each nest becomes steps.

mod blocks;
mod builder;
mod calls;
mod columns;
mod control;
mod folds;
mod forward;
mod lanes;
mod masks;
mod nest;
mod phases;
mod reuse;
mod rings;
mod sharing;
mod slabs;
mod stores;
mod sweep;
mod tasks;
mod tile;
mod uncached;

pub use phases::schedule;
pub use sweep::{Sweep, Trips};
