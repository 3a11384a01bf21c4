//! The program that the runtime is a guest in: its process, threads, memory, settings and stderr.

pub(crate) mod allocation;
pub(crate) mod descriptor;
pub(crate) mod loader;
pub(crate) mod messages;
pub(crate) mod offload;
pub(crate) mod process;
pub(crate) mod profile;
pub(crate) mod team;
pub(crate) mod window;
