//! The state of the program's process: forks, floating-point modes, exit handlers and readable addresses.

use std::sync::atomic::{AtomicBool, Ordering};

static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Call when XLA is loaded: a child of `fork` has XLA's locks but not XLA's threads.
pub(crate) fn watch_for_forks() {
    extern "C" fn in_child() {
        IS_FORKED.store(true, Ordering::Relaxed);
    }
    // SAFETY: the handler only stores to an atomic, and this library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

/// Whether XLA cannot give the serial program's answer: in a forked child, or in a floating-point mode other than
/// XLA's, which rounds to nearest, never traps, and underflows gradually.
pub(crate) fn must_run_natively() -> bool {
    const MODES: u32 = 0xFFC0;
    const DEFAULT: u32 = 0x1F80;
    /// What `-ffast-math` sets at start-up, which allows flushing but does not ask for it.
    const FAST_MATH: u32 = 0x9FC0;
    let mut mxcsr = 0u32;
    // SAFETY: this only stores the control register into the local.
    unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut mxcsr, options(nostack, preserves_flags)) };
    is_forked() || !matches!(mxcsr & MODES, DEFAULT | FAST_MATH)
}

pub(crate) fn is_forked() -> bool {
    IS_FORKED.load(Ordering::Relaxed)
}

pub(crate) fn at_exit(handler: extern "C" fn()) {
    // SAFETY: this library is never unloaded.
    unsafe { libc::atexit(handler) };
}

/// False if reading this address would fault, as one in a GPU's memory does.
pub(crate) fn can_read(address: i64) -> bool {
    let mut byte = 0u8;
    let local = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    let remote = libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize), iov_len: 1 };
    // SAFETY: the kernel checks the address, and writes only the local byte.
    let read = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
    read == 1 || std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
}

pub(crate) fn thread_id() -> i32 {
    // SAFETY: it has no preconditions.
    unsafe { libc::gettid() }
}
