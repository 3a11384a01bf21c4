//! Reads a flang command line, as far as is needed to know which flags fxla may add.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

/// fxla's own flag. flang would refuse it, so the plugin is told through `AUTO_VARIABLE` instead.
pub const AUTO_FLAG: &str = "--fxla-auto";
pub const AUTO_VARIABLE: &str = "FXLA_AUTO";

/// Ends the expansion of a response file that names itself.
const MAX_RESPONSE_FILE_DEPTH: u32 = 16;

/// With these, flang stops before linking.
const STOPS_EARLY: &[&str] = &["-c", "-S", "-E", "-fsyntax-only", "--compile", "--assemble", "--preprocess"];
/// With these, the linker takes no shared library.
const LINKS_STATICALLY: &[&str] = &["-static", "--static", "-static-pie", "-r"];
/// The argument after one of these is not an input.
const TAKES_A_VALUE: &[&str] = &[
    "-o",
    "-x",
    "-B",
    "-D",
    "-I",
    "-J",
    "-L",
    "-U",
    "-Xflang",
    "-mllvm",
    "-mmlir",
    "-module-dir",
    "-target",
    "-isysroot",
    "--sysroot",
    "-fintrinsic-modules-path",
];

/// What a command line asks flang to do. fxla adds only the flags that the request needs, because flang warns of
/// unused flags, and counts a linker flag as an input.
pub struct Request {
    /// There is something to compile or link. Otherwise the command is a question, such as `--version`.
    pub has_input: bool,
    /// The command ends in a link that can take a shared library.
    pub links_dynamically: bool,
    pub has_openmp: bool,
}

impl Request {
    /// `arguments` must have their response files expanded.
    pub fn read(arguments: &[OsString]) -> Self {
        let mut request = Self { has_input: false, links_dynamically: true, has_openmp: false };
        let mut arguments = arguments.iter().map(|argument| argument.to_string_lossy());
        while let Some(argument) = arguments.next() {
            match &*argument {
                flag if STOPS_EARLY.contains(&flag) || LINKS_STATICALLY.contains(&flag) => {
                    request.links_dynamically = false
                }
                flag if TAKES_A_VALUE.contains(&flag) => drop(arguments.next()),
                "-fno-openmp" => request.has_openmp = false,
                flag if flag == "-fopenmp" || flag.starts_with("-fopenmp=") => request.has_openmp = true,
                "-Xlinker" => request.has_input |= arguments.next().is_some(),
                other => {
                    request.has_input |=
                        other == "-" || other.starts_with("-l") || other.starts_with("-Wl,") || !other.starts_with('-')
                }
            }
        }
        request
    }
}

/// Replaces each `@FILE` by the words in the file. An unreadable file stays as `@FILE`, for flang to report.
pub fn expand_response_files(arguments: &[OsString]) -> Vec<OsString> {
    expand_to_depth(arguments, MAX_RESPONSE_FILE_DEPTH)
}

fn expand_to_depth(arguments: &[OsString], depth: u32) -> Vec<OsString> {
    let words = |argument: &OsString| {
        let path = Path::new(OsStr::from_bytes(argument.as_bytes().strip_prefix(b"@").filter(|_| depth > 0)?));
        // Only regular files are read: a pipe would be empty by the time flang opened it.
        let text = path.is_file().then(|| fs::read(path).ok()).flatten()?;
        let text: Vec<u8> = text.into_iter().filter(|byte| *byte != b'\r').collect();
        let words: Vec<OsString> = shlex::bytes::split(&text)?.into_iter().map(OsString::from_vec).collect();
        Some(expand_to_depth(&words, depth - 1))
    };
    arguments.iter().flat_map(|argument| words(argument).unwrap_or_else(|| vec![argument.clone()])).collect()
}
