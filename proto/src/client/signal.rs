//! Writing to a closed socket raises SIGPIPE, which would kill the program that we are a guest in.

use std::mem::MaybeUninit;

/// While this lives, the thread's SIGPIPE is held back.
pub(super) struct HeldSigpipe {
    only: libc::sigset_t,
    before: libc::sigset_t,
}

impl HeldSigpipe {
    pub fn new() -> Self {
        let (mut only, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: a zeroed set is empty, and the calls write only to the two sets.
        unsafe {
            libc::sigaddset(only.as_mut_ptr(), libc::SIGPIPE);
            libc::pthread_sigmask(libc::SIG_BLOCK, only.as_ptr(), before.as_mut_ptr());
            Self { only: only.assume_init(), before: before.assume_init() }
        }
    }
}

impl Drop for HeldSigpipe {
    fn drop(&mut self) {
        // SAFETY: the calls only read the sets and the timeout.
        unsafe {
            if libc::sigismember(&self.before, libc::SIGPIPE) == 0 {
                libc::sigtimedwait(&self.only, std::ptr::null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 });
                libc::pthread_sigmask(libc::SIG_UNBLOCK, &self.only, std::ptr::null_mut());
            }
        }
    }
}
