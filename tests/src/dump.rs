//! Finds out which statements XLA compiled, from XLA's own dump of its modules.

use std::collections::BTreeSet;
use std::fs;

use crate::sandbox::Sandbox;

/// As `XLA_FLAGS`, makes XLA leave each module that it compiles in the folder `dump`.
pub const DUMP_FLAGS: &str = "--xla_dump_to=dump --xla_dump_hlo_as_text";

/// Removes the dump, and returns the source line in each module's name, which is that of the kernel's first statement.
pub fn take_compiled_lines(sandbox: &Sandbox) -> BTreeSet<usize> {
    let dump = sandbox.path("dump");
    fs::create_dir_all(&dump).unwrap();
    let line = |name: &str| name.split_once(".line")?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    let names = fs::read_dir(&dump).unwrap().map(|file| file.unwrap().file_name().to_string_lossy().into_owned());
    let lines = names.filter(|name| name.contains("before_opt")).filter_map(|name| line(&name)).collect();
    fs::remove_dir_all(&dump).unwrap();
    lines
}
