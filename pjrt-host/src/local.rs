//! The devices of this machine.

mod heap;
mod in_place;
mod scratch;
mod separate;
mod wraps;

pub use heap::Heap;
pub use in_place::{InPlace, InPlaceExecutable, Prepared};
pub(crate) use scratch::fresh_memory;
pub use separate::Separate;
