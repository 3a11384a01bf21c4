//! What binding asks of the process that it runs in.

use std::ops::Range;

use fxla_ir::Type;

/// The memory of the program that launches a kernel.
pub trait Host {
    /// Reads the current bytes at an address, from the host or from a device. `name` is the variable's, for messages.
    fn read(&mut self, address: i64, name: &str, bytes: &mut [u8]) -> Result<(), String>;

    /// Fresh memory, aligned for any type, that lasts until the launch ends.
    fn allocate(&mut self, bytes: usize) -> Option<i64>;

    /// Whether kernels work on device buffers rather than on the program's memory.
    fn is_separate(&self) -> bool;

    /// The device buffer that holds any part of this range.
    fn resident(&self, span: Range<i64>) -> Option<Resident>;
}

/// A buffer on a device, with the host addresses that stand for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Resident {
    pub span: Range<i64>,
    /// The type of the buffer's elements, or `None` while the buffer has no contents.
    pub unit: Option<Type>,
    /// Whether the program has been given the buffer's device address, so that other code may write to the buffer.
    pub is_exposed: bool,
}
