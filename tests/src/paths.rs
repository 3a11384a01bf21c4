//! Where the tests find the checkout, the staged install and plain flang.

use std::path::{Path, PathBuf};

/// Debian's flang, with nothing of fxla's.
pub const FLANG: &str = "flang-22";

/// A path in the checkout.
pub fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// A file of the staged install, such as `bin/fxla`.
pub fn staged(path: &str) -> PathBuf {
    let path = checkout("build/stage").join(path);
    assert!(path.exists(), "{} is missing: run `make build`", path.display());
    path
}
