//! The host's own OpenMP constructs, as flang lowers them. Nothing here knows of device directives or of the runtime.

pub mod descriptors;
pub mod edit;
pub mod parallel;
pub mod private;
pub mod runs;
