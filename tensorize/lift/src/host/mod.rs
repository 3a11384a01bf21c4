//! The host's side of a launch: FIR that hands a kernel its variables, and FIR that estimates the kernel's work.

mod components;
mod root;
mod variables;
mod work;
mod writer;

pub use self::root::{LoopBounds, Part, Root};
pub use self::variables::pass_variables;
pub use self::work::estimate_work;
