//! A device on another machine: the protocol, the daemon that serves it, and the client that the runtime uses.

mod client;
pub mod daemon;
mod token;
pub mod wire;

pub use client::{Address, Remote};
