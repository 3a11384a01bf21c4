//! Kernels: small, typed, pure tensor programs. This crate knows nothing of MLIR or PJRT, and does no I/O.

mod analysis;
mod build;
mod confine;
mod encoding;
mod evaluate;
mod flags;
mod graph;
mod interpret;
mod kernel;
pub mod launch;
mod link;
pub mod math;
mod op;
pub mod passes;
mod repeats;
pub mod report;
mod routine;
mod scalar;
mod schedule;
pub mod stablehlo;
mod text;
mod translate;
mod verify;
mod view;

pub use analysis::Footprint;
pub use confine::Contract;
pub use encoding::{DecodeError, FORMAT_VERSION};
pub use flags::{MapFlags, SiteFlags, ThreadFlags};
pub use graph::Graph;
pub use interpret::{Fault, interpret};
pub use kernel::{Action, Array, ArrayId, Kernel, Statement, Storage, Store};
pub use link::LinkError;
pub use op::{Argument, Binary, Call, Compare, Function, Loop, Op, Query, Range, Reducer, Unary, Value, Var};
pub use routine::{Apply, Routine};
pub use scalar::{Scalar, Type};
pub use translate::translate;
pub use verify::Invalid;
pub use view::{Dim, View};

/// Runs one level of a recursion over expressions, whose depth the user's source decides.
pub(crate) fn descend<T>(level: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(64 << 10, 1 << 20, level)
}
