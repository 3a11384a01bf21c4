//! The functions that compiled programs call. Object files keep these calls, so their meaning never changes.

mod allocator;
mod clashes;
mod device_routines;
mod directives;
mod league;
mod module;
mod sites;
mod spans;

pub use sites::{RawSite, fxla_run};
