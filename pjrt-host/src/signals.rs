//! A write to a closed socket or pipe raises SIGPIPE, and one past the file size limit SIGXFSZ. Either would kill the
//! program that we are a guest in.

use std::io::Write;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

const SIGNALS: [libc::c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];

/// Blocks both signals on this thread until dropped, so that a failing write only returns an error.
pub struct HeldSignals {
    /// The signals that the program had not blocked itself.
    held: libc::sigset_t,
    on_this_thread: PhantomData<*const ()>,
}

impl HeldSignals {
    #[expect(clippy::new_without_default, reason = "making one changes the thread's signal mask")]
    pub fn new() -> Self {
        let [mut held, mut before] = [MaybeUninit::zeroed(); 2];
        // SAFETY: a zeroed set is empty, and the calls write only to the two sets.
        let held = unsafe {
            for signal in SIGNALS {
                libc::sigaddset(held.as_mut_ptr(), signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, held.as_ptr(), before.as_mut_ptr());
            for signal in SIGNALS.into_iter().filter(|signal| libc::sigismember(before.as_ptr(), *signal) == 1) {
                libc::sigdelset(held.as_mut_ptr(), signal);
            }
            held.assume_init()
        };
        Self { held, on_this_thread: PhantomData }
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the calls only read the set and the timeout.
        unsafe {
            while libc::sigtimedwait(&self.held, std::ptr::null_mut(), &at_once) > 0 {}
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &self.held, std::ptr::null_mut());
        }
    }
}

/// One write, so that threads do not mix their lines. A stderr that is closed or full is no reason to stop.
pub fn write_stderr(text: &str) {
    let _held = HeldSignals::new();
    let _ = std::io::stderr().write_all(text.as_bytes());
}

pub(crate) fn warn(message: impl std::fmt::Display) {
    write_stderr(&format!("fxla: warning: {message}\n"));
}
