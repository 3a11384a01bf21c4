//! Why a call cannot be bound.

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct BindError {
    pub line: u32,
    pub cause: String,
    /// The status to exit with, if running the statement natively would not help.
    pub exit_status: Option<i32>,
}
