//! What executables on the CPU can call.

use crate::gemm::Gemm;
use crate::host::reset_arithmetic;
use crate::pjrt::{Handler, Operand};
use crate::routines::Routines;
use crate::{Plugin, Result, uncached};

pub(crate) fn register(plugin: &Plugin) -> Result<()> {
    uncached::bind(plugin.path());
    plugin.register::<Enter>()?;
    plugin.register::<Routines>()?;
    plugin.register::<Gemm>()
}

/// `fxla_enter(x, ...) -> x`: turns subnormals back on for whatever uses the result.
///
/// XLA flushes them for the length of a launch, and restores the thread's mode afterwards. Further operands are
/// ignored; passing them keeps XLA from deleting what computes them.
struct Enter;

impl Handler for Enter {
    const TARGET: &str = "fxla_enter";

    unsafe fn call(operands: &[Operand], result: Operand) -> Result<(), String> {
        let source = operands.first().filter(|source| (source.ty, source.count) == (result.ty, result.count));
        let source = source.ok_or("the result must have the first operand's type")?;
        reset_arithmetic();
        // SAFETY: both are live and equally long.
        unsafe { std::ptr::copy(source.start, result.start, result.count * result.ty.bytes()) };
        Ok(())
    }
}
