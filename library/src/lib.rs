//! The transforms and solves of the Fortran module `fxla`, on the host's memory. Kernels on the CPU and native code
//! both call them. This crate knows nothing of PJRT or of flang's descriptors.

mod fourier;
mod lines;
mod matrix;
mod routines;
mod solves;
mod team;
mod tensor;

pub use routines::apply;
pub use team::{Alone, Team};
pub use tensor::{Dim, Tensor};
