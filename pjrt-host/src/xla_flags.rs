//! The user's `XLA_FLAGS`. They may be meant for JAX's build of XLA, and XLA ends the process at one that it does not
//! know, so a plugin is shown only those that it has.

use std::fs::{self, File};
use std::path::Path;
use std::sync::LazyLock;

use memchr::memmem;
use object::{Object, ObjectSection};

use crate::environment::with_variable_replaced;
use crate::signals::warn;

const VARIABLE: &str = "XLA_FLAGS";

/// The variable's flags, or those in the file that it names, as they were at the first call.
pub(crate) fn users() -> &'static str {
    static FLAGS: LazyLock<String> = LazyLock::new(|| {
        let setting = std::env::var_os(VARIABLE).unwrap_or_default();
        String::from_utf8_lossy(&fs::read(&setting).unwrap_or(setting.into_encoded_bytes())).into_owned()
    });
    &FLAGS
}

/// Runs `start`, during which the plugin reads `XLA_FLAGS` and finds `own`, then the user's flags that it knows.
/// Flags that begin with one of `foreign` are for other devices, and are left out without a word.
pub(crate) fn with_known<T>(plugin: &Path, own: &[&str], foreign: &[&str], start: impl FnOnce() -> T) -> T {
    let mut wanted = split(users());
    wanted.retain(|flag| !foreign.iter().any(|prefix| flag.starts_with(prefix)));
    let unknown = remove_unknown(plugin, &mut wanted);
    if !unknown.is_empty() {
        warn(format_args!("ignoring {} in {VARIABLE}, which {} does not know", unknown.join(" "), plugin.display()));
    }
    with_variable_replaced(VARIABLE, &[own, &wanted].concat().join(" "), start)
}

/// PJRT cannot list a plugin's flags, but each name is a C string among its constants.
fn remove_unknown<'a>(plugin: &Path, flags: &mut Vec<&'a str>) -> Vec<&'a str> {
    if flags.is_empty() {
        return Vec::new();
    }
    // SAFETY: the loader maps the same file, and equally relies on its not changing.
    let Ok(file) = File::open(plugin).and_then(|file| unsafe { memmap2::Mmap::map(&file) }) else { return Vec::new() };
    let constants = object::File::parse(&*file).ok().and_then(|elf| elf.section_by_name(".rodata")?.data().ok());
    let Some(constants) = constants else { return Vec::new() };
    let is_known = |flag: &str| {
        let name = flag.split('=').next().and_then(|name| name.strip_prefix("--"));
        // The linker may store a name as the end of a message, but the end of a longer name is no flag.
        let is_whole =
            |at: usize| !constants[..at].last().is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
        name.is_some_and(|name| {
            name.starts_with("xla_") && memmem::find_iter(constants, &format!("{name}\0")).any(is_whole)
        })
    };
    flags.extract_if(.., |flag| !is_known(flag)).collect()
}

/// The words of `text` as XLA divides it: a value may be in quotes, with backslash escapes in double ones.
fn split(mut text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    loop {
        text = text.trim_ascii_start();
        if text.is_empty() {
            return words;
        }
        let plain = text.find(|c: char| c.is_ascii_whitespace()).unwrap_or(text.len());
        let quoted = text[..plain].find('=').and_then(|equals| Some(equals + 1 + quoted_length(&text[equals + 1..])?));
        let (word, rest) = text.split_at(quoted.unwrap_or(plain));
        words.push(word);
        text = rest;
    }
}

/// `None` if `value` does not start with a quote.
fn quoted_length(value: &str) -> Option<usize> {
    let mut characters = value.char_indices();
    let (_, quote) = characters.next().filter(|(_, first)| matches!(first, '"' | '\''))?;
    while let Some((at, character)) = characters.next() {
        if character == quote {
            return Some(at + 1);
        } else if character == '\\' && quote == '"' {
            characters.next();
        }
    }
    Some(value.len())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_quoted_value_stays_in_its_flag() {
        let words = [r#"--a="x \" y""#, r"--b='é \'", "--c=it's", "--d", "--e=\"no end "];
        assert_eq!(super::split(&format!(" {}", words.join(" \n"))), words);
    }
}
