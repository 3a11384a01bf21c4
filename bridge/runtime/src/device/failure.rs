//! A failure on a device, and whether the native copy can still take over.

/// Why a stage or a copy did not run to its end.
pub(crate) struct Failure {
    pub cause: String,
    /// Whether nothing has been stored, so that the program's data is as it was.
    pub is_clean: bool,
}

impl Failure {
    pub fn before_storing(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), is_clean: true }
    }

    pub fn while_storing(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), is_clean: false }
    }
}
