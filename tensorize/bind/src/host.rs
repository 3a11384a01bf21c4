//! What binding asks of the process that it runs in.

use std::ops::Range;

use fxla_ir::Type;

pub trait Host {
    /// The current bytes at an address in the named variable, wherever they are kept.
    fn read(&mut self, address: i64, name: &str, bytes: &mut [u8]) -> Result<(), String>;

    /// Fresh memory, aligned for any type, that lasts until the launch ends.
    fn allocate(&mut self, bytes: usize) -> Option<i64>;

    /// Whether kernels work on device buffers rather than on the program's memory.
    fn is_separate(&self) -> bool;

    /// The device buffer that holds any part of this range.
    fn resident(&self, span: Range<i64>) -> Option<Resident>;
}

/// A buffer on a device, by the host addresses that stand for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Resident {
    pub span: Range<i64>,
    /// The type of its elements, once it has any.
    pub unit: Option<Type>,
    /// Whether the program has been given its address.
    pub is_exposed: bool,
}
