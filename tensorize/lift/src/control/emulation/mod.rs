//! Sequential code expressed with tensors: masked assignments, scalars carried between iterations, ragged ranges,
//! jumps, and assignments to local arrays. A kernel has no statements for these, so each becomes selections and
//! reductions.

mod carried;
mod jumps;
mod local_arrays;
mod ordered;
mod ragged;

pub use self::carried::{Reduction, after_all, differs, overwrite};
pub use self::local_arrays::{Stride, elements, from_elements};
