//! What the runtime asks of a device with memory of its own.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use fxla_ir::{FlatKernel, Type};

use crate::local::fresh_memory;
use crate::{Origin, Result};

/// A buffer or an executable. Only the device that made it can use it, and dropping the last copy frees it.
pub type Handle = Arc<dyn Any + Send + Sync>;

pub trait Device: Send + Sync {
    /// A vector of `unit`s that holds a copy of `bytes`.
    fn upload(&self, unit: Type, bytes: &[u8]) -> Result<Handle>;

    /// As `upload`, for bytes that are yet to arrive: `fill` gets the memory to put them in.
    fn receive(&self, unit: Type, bytes: usize, fill: &mut dyn FnMut(&mut [u8]) -> Result<()>) -> Result<Handle> {
        let mut staged = fresh_memory(bytes)?;
        fill(&mut staged[..bytes])?;
        self.upload(unit, &staged[..bytes])
    }

    /// A vector whose elements have no particular values.
    fn allocate(&self, unit: Type, count: usize) -> Result<Handle>;

    /// Waits for the launches that store into `buffer`, and copies its bytes from `offset` on.
    fn read(&self, buffer: &Handle, offset: usize, into: &mut [u8]) -> Result<()>;

    /// As `read`, for bytes that are only passed on: `take` gets those of `span`.
    fn lend(&self, buffer: &Handle, span: Range<usize>, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut staged = vec![0; span.len()];
        self.read(buffer, span.start, &mut staged)?;
        take(&staged)
    }

    /// Waits for the launches that store into `buffer`.
    fn wait(&self, buffer: &Handle) -> Result<()>;

    /// Makes the same bytes, in the same place, a vector of `unit`s.
    fn retype(&self, buffer: &Handle, unit: Type) -> Result<()>;

    /// Where `buffer` is, for code that uses the device directly. Launches do not move it.
    fn address(&self, buffer: &Handle) -> Result<i64>;

    /// `kernel` has constant extents.
    fn compile(&self, kernel: FlatKernel) -> Result<(Handle, Origin)>;

    /// Starts an executable on one buffer for each of its kernel's variables. No other thread is using those buffers.
    fn launch(&self, executable: &Handle, variables: &[Handle], operands: &[i64]) -> Result<()>;

    /// Waits for the launches in flight. A GPU's driver unloads at exit, and XLA aborts if it is still using it.
    fn finish(&self) -> Result<()>;
}
