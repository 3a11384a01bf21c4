//! Warnings and remarks in flang's format, and the containment of panics.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};

use fxla_abi::report::Statement;

use crate::Options;

#[derive(Clone, Default, PartialEq)]
pub struct Place {
    pub file: String,
    pub line: u32,
    pub column: u32,
}

pub struct Diagnostics {
    options: Options,
    failed: bool,
}

impl Diagnostics {
    /// Runs one entry point's job, and tells whether the compile may go on.
    pub fn collect(options: Options, job: impl FnOnce(&mut Self) -> Result<(), String>) -> bool {
        let mut diagnostics = Self { options, failed: false };
        let outcome = contain(|| job(&mut diagnostics)).flatten();
        if let Err(message) = &outcome {
            eprintln!("error: {message}");
        }
        outcome.is_ok() && !diagnostics.failed
    }

    pub fn remark(&self, statement: &Statement) {
        if statement.is_lifted() && self.options.remark_lifted {
            eprintln!("{statement} [-Rpass=fxla]");
        } else if !statement.is_lifted() && self.options.remark_native {
            eprintln!("{statement} [-Rpass-missed=fxla]");
        }
    }

    pub fn remark_missed(&self, Place { file, line, column }: &Place, message: &str) {
        if self.options.remark_native {
            eprintln!("{file}:{line}:{column}: remark: {message} [-Rpass-missed=fxla]");
        }
    }

    pub fn warn_of_bug(&mut self, place: &Place, bug: &str) {
        self.warn(place, &format!("statements of this region will run natively because of {bug}"));
    }

    pub fn warn(&mut self, Place { file, line, column }: &Place, message: &str) {
        if !self.options.silence_warnings {
            eprintln!("{file}:{line}:{column}: warning: {message} [fxla]");
            self.failed |= self.options.warnings_are_errors;
        }
    }
}

/// Turns a panic into a message, and prints nothing.
pub fn contain<T>(job: impl FnOnce() -> T) -> Result<T, String> {
    thread_local!(static LAST_PANIC: RefCell<String> = const { RefCell::new(String::new()) });
    // The plugin has its own copy of Rust's standard library, so the hook affects no one else.
    panic::set_hook(Box::new(|panic| LAST_PANIC.set(panic.to_string().replace('\n', " "))));
    panic::catch_unwind(AssertUnwindSafe(job)).map_err(|_| format!("a bug in fxla ({})", LAST_PANIC.take()))
}
