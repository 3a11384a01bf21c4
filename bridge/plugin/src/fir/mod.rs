//! flang's FIR and HLFIR dialects: their types, names and variables. Nothing here knows of OpenMP or of the runtime.

pub mod emit;
pub mod names;
pub mod operands;
pub mod origin;
pub mod types;
