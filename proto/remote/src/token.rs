//! The secret that a client shows the daemon.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tonic::metadata::AsciiMetadataValue;

const MAX_BYTES: usize = 1024;

/// Reads a token file, and returns the value of the `authorization` header.
pub fn read(path: &Path) -> Result<AsciiMetadataValue> {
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
