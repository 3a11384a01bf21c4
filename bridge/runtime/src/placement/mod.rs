//! Whether a segment runs on XLA, and with which executable. That depends on sizes, on samples of masks and on the
//! thread's calls so far, never on the clock or the cache.

mod budget;
pub(crate) mod compile_time;
mod compiler;
mod cost;
mod executables;
mod forecast;
mod native_copy;
mod variants;

pub(crate) use budget::{Credit, Purse, Refusal};
pub(crate) use compiler::Compiler;
pub(crate) use cost::Traffic;
pub(crate) use executables::Executables;
pub(crate) use forecast::Forecast;
pub(crate) use native_copy::NativeCopy;
