//! What this crate needs from the process that it runs in: default arithmetic, the user's identity and fresh memory.

use std::ffi::c_int;
use std::marker::PhantomData;

use memmap2::{Advice, MmapMut};

use crate::{Error, Result};

/// Room for glibc's `fenv_t` on any architecture.
type FloatingPointState = [u64; 8];
/// glibc's `FE_DFL_ENV`.
const DEFAULT_STATE: *const FloatingPointState = std::ptr::without_provenance(usize::MAX);

unsafe extern "C" {
    fn fegetenv(state: *mut FloatingPointState) -> c_int;
    fn fesetenv(state: *const FloatingPointState) -> c_int;
}

/// Makes this thread round to nearest, keep subnormals and trap nothing.
pub(crate) fn reset_arithmetic() {
    // SAFETY: this is the state that Rust assumes.
    unsafe { fesetenv(DEFAULT_STATE) };
}

/// Gives the thread IEEE's default arithmetic. Dropping the guard restores the thread's modes and exception flags.
pub struct DefaultArithmetic(FloatingPointState, PhantomData<*const ()>);

impl DefaultArithmetic {
    pub fn enter() -> Self {
        let mut found = FloatingPointState::default();
        // SAFETY: `found` is large enough.
        unsafe { fegetenv(&mut found) };
        reset_arithmetic();
        Self(found, PhantomData)
    }
}

impl Drop for DefaultArithmetic {
    fn drop(&mut self) {
        // SAFETY: the state came from `fegetenv` on this thread.
        unsafe { fesetenv(&self.0) };
    }
}

pub(crate) fn user() -> u32 {
    // SAFETY: the call has no conditions.
    unsafe { libc::geteuid() }
}

/// Zeroed memory of at least one byte, in huge pages if the system has them.
pub(crate) fn fresh_memory(bytes: usize) -> Result<MmapMut> {
    let memory = MmapMut::map_anon(bytes.max(1)).map_err(|_| Error::NoMemory(bytes))?;
    // Only a hint.
    let _ = memory.advise(Advice::HugePage);
    Ok(memory)
}
