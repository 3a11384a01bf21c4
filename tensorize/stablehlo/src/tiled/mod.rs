//! A schedule's phases as modules that each thread launches on the program's own memory.

mod calls;
mod launch;
mod loops;
mod phase;

pub use launch::Tiled;
pub use phase::TiledPhase;
