//! Prints errors, warnings and remarks in flang's format, as flang's options ask.

use fxla_abi::report::Statement;
use fxla_fir::Place;

use crate::options::Options;
use crate::panics::contain;

pub struct Diagnostics {
    options: Options,
    /// A warning has been printed under `-Werror`.
    failed: bool,
}

impl Diagnostics {
    /// Runs one entry point's job and prints its error or panic. Returns whether the compile may go on.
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
