//! The options of flang's command line that the plugin obeys.

/// Filled in by `front_end/shim.cpp`, which declares the same fields.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Options {
    /// `-ffp-contract` is not `off`.
    pub contract: bool,
    /// `-w`
    pub silence_warnings: bool,
    /// `-Werror`
    pub warnings_are_errors: bool,
    /// `-Rpass=fxla`
    pub remark_lifted: bool,
    /// `-Rpass-missed=fxla`
    pub remark_native: bool,
}
