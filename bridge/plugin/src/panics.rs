//! Keeps a bug in the plugin from unwinding into flang.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};

/// Runs `job`, and turns a panic into a message for the user without printing anything.
pub fn contain<T>(job: impl FnOnce() -> T) -> Result<T, String> {
    thread_local!(static LAST_PANIC: RefCell<String> = const { RefCell::new(String::new()) });
    // The plugin has its own copy of Rust's standard library, so the hook affects no one else.
    panic::set_hook(Box::new(|panic| LAST_PANIC.set(panic.to_string().replace('\n', " "))));
    panic::catch_unwind(AssertUnwindSafe(job)).map_err(|_| format!("a bug in fxla ({})", LAST_PANIC.take()))
}
