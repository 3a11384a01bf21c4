//! Why a call cannot be bound.

/// A failure to bind a statement, with its source line.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct BindError {
    pub line: u32,
    pub cause: String,
    /// The status to exit with, if the program must stop. `None` if the statement may still be run natively.
    pub exit_status: Option<i32>,
}
