//! The library that compiled programs link: it decides where each segment runs, and runs it there.
//! It is a guest in someone else's process, and knows nothing of MLIR.

mod abi;
mod allocation;
mod data;
mod descriptor;
mod engine;
mod executables;
mod league;
mod loader;
mod memory;
mod messages;
mod module;
mod placement;
mod procedures;
mod process;
mod profile;
mod recall;
mod site;
mod snapshot;
mod team;
mod transfer;
mod variants;

pub use abi::{RawSite, fxla_run};
