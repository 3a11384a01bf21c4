//! The secret that a client shows the daemon.

use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tonic::metadata::AsciiMetadataValue;

const MAX_BYTES: usize = 1024;

/// The value of the `authorization` header.
pub(crate) fn read(path: &Path) -> Result<AsciiMetadataValue> {
    let mut text = String::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_string(&mut text));
    read.with_context(|| format!("cannot read the token file {}", path.display()))?;
    let token = text.trim();
    let is_plain = token.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
    ensure!(
        is_plain && !token.is_empty() && text.len() <= MAX_BYTES,
        "the token file {} must hold one line of at most {MAX_BYTES} ASCII characters",
        path.display()
    );
    let mut header: AsciiMetadataValue = format!("Bearer {token}").parse()?;
    header.set_sensitive(true);
    Ok(header)
}

/// The file appears whole, with mode 0600.
pub(crate) fn create_if_absent(path: &Path) -> Result<()> {
    let create = || {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret)?;
        let mut file = tempfile::NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(path))?;
        writeln!(file, "{}", blake3::Hash::from_bytes(secret))?;
        file.persist_noclobber(path)?;
        anyhow::Ok(())
    };
    if path.exists() { Ok(()) } else { create().with_context(|| format!("cannot create {}", path.display())) }
}
