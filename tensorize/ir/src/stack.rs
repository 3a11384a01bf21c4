//! Recursion over expressions, whose depth the user's source decides.

/// Runs one level of the recursion, on a new piece of stack if the old one is nearly full.
pub fn descend<T>(level: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(64 << 10, 1 << 20, level)
}
