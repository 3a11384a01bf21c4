//! Kernels: small, typed, pure tensor programs, with their text form, verifier and interpreter.
//! [`Level`] says what a program may contain on its way to a device. This crate knows nothing of MLIR or PJRT.

pub mod analysis;
mod definitions;
mod dump;
mod encoding;
pub mod evaluate;
mod expression;
mod flat;
mod footprint;
mod interpret;
mod level;
mod link;
mod program;
mod repeats;
mod stack;
mod symbols;
pub mod text;
pub mod verify;
mod view;

pub use definitions::{Table, points};
pub use dump::{Dump, module_name};
pub use encoding::{DecodeError, FORMAT_VERSION};
pub use expression::{
    Apply, Argument, ArrayId, Binary, Call, Compare, Function, Graph, Input, Loop, Op, Query, Range, Reducer, Routine,
    Scalar, Type, Unary, Value, Var,
};
pub use footprint::Footprint;
pub use interpret::{Fault, interpret};
pub use level::{FlatKernel, Kernel, Level, Marker};
pub use link::LinkError;
pub use program::{Action, Array, Program, Statement, Storage, Store};
pub use repeats::Repeats;
pub use stack::descend;
pub use symbols::demangle;
pub use verify::Invalid;
pub use view::{Dim, View};
