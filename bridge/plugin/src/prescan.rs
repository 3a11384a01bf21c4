//! Finds the directives that decide a file's version of OpenMP, which flang must know before it parses the file. The
//! text is *cooked*: flang has expanded includes and macros, joined continued lines and lowered the case.

/// Each directive's line, and its text after the sentinel without blanks, which mean nothing in fixed form.
fn directives(cooked: &[u8]) -> impl Iterator<Item = (&[u8], String)> {
    cooked.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_start).filter_map(|line| {
        let text = line.strip_prefix(b"!$omp")?;
        Some((line, text.iter().filter(|byte| **byte != b' ').map(|byte| char::from(*byte)).collect()))
    })
}

/// The first line that opens a `workdistribute` region.
pub fn find_workdistribute(cooked: &[u8]) -> Option<&[u8]> {
    directives(cooked).find_map(|(line, text)| {
        let rest = text.strip_prefix("target").unwrap_or(&text);
        rest.strip_prefix("teams").unwrap_or(rest).starts_with("workdistribute").then_some(line)
    })
}

/// Whether the file has a directive for devices. flang's default, OpenMP 3.1, has none.
pub fn has_device_directive(cooked: &[u8]) -> bool {
    let names = ["target", "teams", "distribute", "loop", "parallelloop", "declaretarget", "declaremapper", "requires"];
    directives(cooked).any(|(_, text)| names.iter().any(|name| text.starts_with(name)))
}
