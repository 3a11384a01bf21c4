//! Where the files of this install are, and those of the flang that fxla was built against.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// The plugin loads only into the flang that it was built against.
pub const FLANG: &str = concat!(env!("MLIR_SYS_220_PREFIX"), "/bin/flang");
/// Releases of flang that agree in these two numbers have the same binary interface.
const FLANG_VERSION: &str = "22.1";
/// Holds libomp and libMLIR.
pub(crate) const LLVM_LIBRARY_DIR: &str = concat!(env!("MLIR_SYS_220_PREFIX"), "/lib");
pub(crate) const FLANG_RUNTIME_DIR: &str =
    concat!(env!("MLIR_SYS_220_PREFIX"), "/lib/clang/22/lib/x86_64-pc-linux-gnu");

/// An install of fxla. Its paths are relative to the running program, so the install can be moved.
pub struct Install {
    /// `lib/fxla`, which holds the plugin, the runtime and the Fortran module.
    pub(crate) library_dir: PathBuf,
}

impl Install {
    /// The install that the running program belongs to.
    pub fn locate() -> Result<Self> {
        let program = running_program()?;
        let prefix = program.ancestors().nth(2).context("this program is not in an install's bin folder")?;
        Ok(Self { library_dir: prefix.join("lib/fxla") })
    }

    /// The flags that make `flang -fc1` run one of the plugin's actions, and find the module `fxla`.
    pub(crate) fn plugin_flags(&self, action: &str) -> [OsString; 6] {
        let plugin = self.library_dir.join("libfxla_plugin.so").into();
        let modules = self.library_dir.join("modules").into();
        ["-load".into(), plugin, "-plugin".into(), action.into(), "-I".into(), modules]
    }
}

/// The `fxla-flang` beside the running program.
pub fn fxla_flang() -> Result<PathBuf> {
    Ok(running_program()?.with_file_name("fxla-flang"))
}

/// Fails unless the right flang is installed. The plugin uses flang's C++ classes, and would crash another version.
pub fn check_flang() -> Result<()> {
    let library = format!("{LLVM_LIBRARY_DIR}/libMLIR.so.{FLANG_VERSION}");
    ensure!(
        [FLANG, &library].iter().all(|path| Path::new(path).exists()),
        "this fxla needs flang {FLANG_VERSION} at {FLANG}, and works with no other version; install flang-22"
    );
    Ok(())
}

fn running_program() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find this program's own file")
}
