//! Random Fortran regions, run by fxla and by a serial build. One seed is one region.
//!
//! A region is valid by construction. Each extent and subscript is a `Number` whose values are known, and each
//! expression carries a `Magnitude` which proves that it is computed exactly, in any order.

mod arrays;
mod batch;
mod builder;
mod dice;
mod directives;
mod elementals;
mod loops;
mod references;
mod source;
mod statements;
mod values;
mod variables;

pub use batch::{Batch, Failure, Tally};
pub use builder::FIRST_LOOP_SEED;
pub use directives::FIRST_DIRECTIVE_SEED;
pub use source::{Region, program};
