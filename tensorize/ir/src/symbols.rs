//! flang's names for procedures and variables, as they appear among a kernel's callees.

/// The name that a symbol has in the source. flang writes its own tags in upper case and the user's names in lower
/// case, innermost last.
pub fn demangle(symbol: &str) -> Option<&str> {
    let tagged = symbol.strip_prefix("_Q").filter(|rest| !rest.starts_with('Q'))?;
    tagged.rsplit(|c: char| c.is_ascii_uppercase()).next()
}
