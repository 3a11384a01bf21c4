//! The source's names, as messages quote them.

use fxla_fir::names::{designator, unmangle};

use super::Ssa;

/// A name for `value` in a message.
pub fn quoted(value: Ssa) -> String {
    designator(value).map_or_else(|| "a value".to_owned(), |name| format!("`{name}`"))
}

/// The source's name for a procedure, in backquotes.
pub fn procedure_name(symbol: &str) -> String {
    format!("`{}`", unmangle(symbol))
}
