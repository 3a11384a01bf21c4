//! The devices of this machine.

mod in_place;
mod scratch;
mod separate;
mod wraps;

pub use in_place::{InPlace, InPlaceExecutable, Prepared, Team};
pub use separate::Separate;
