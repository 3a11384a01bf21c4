//! The two uses of the lifter.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// For a compiled program, whose descriptors give shapes and bounds at each launch.
    Run,
    /// For `fxla translate`: variables have the extents that the source declares, and scalar statements are lifted too.
    Translate,
}
