//! Reads flang's mangled names, such as `_QMgridFstepEu` for the variable `u` of procedure `step` in module `grid`.

/// The source's name in a mangled name: the last part, since a capital introduces each part. Other symbols are returned
/// as they are.
pub fn unmangle(symbol: &str) -> &str {
    let last_part = symbol.rsplit(|letter: char| letter.is_ascii_uppercase()).next();
    last_part.filter(|_| symbol.starts_with("_Q")).unwrap_or(symbol)
}

/// Whether a mangled name is that of a literal, a named constant or a table that flang generated.
pub fn is_constant(symbol: &str) -> bool {
    let name = unmangle(symbol);
    symbol.starts_with("_QQ")
        || symbol.contains("E.")
        || symbol.strip_suffix(name).is_some_and(|scope| scope.ends_with("EC"))
}
