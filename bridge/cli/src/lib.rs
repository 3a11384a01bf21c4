//! What the `fxla` and `fxla-flang` commands share: how to run flang with an install's plugin and runtime.

mod arguments;
pub mod driver;
pub mod install;
pub mod link;
pub mod report;
