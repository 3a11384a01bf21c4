//! Runs commands in a scratch folder, away from the user's cache and settings.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::paths::staged;

/// A scratch folder in which commands run with a cache of their own, on the CPU unless `FXLA_DEVICE` names a device.
pub struct Sandbox(TempDir);

/// A finished command's exit status and output.
#[derive(Debug)]
pub struct Outcome {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self(TempDir::new().unwrap())
    }
}

impl Sandbox {
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file and any folders above it, and returns the file's path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// A command that runs in this folder.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).env("FXLA_CACHE_DIR", self.path("cache")).env("XDG_DATA_HOME", self.path("data"));
        command.env("FXLA_DEVICE", std::env::var_os("FXLA_DEVICE").unwrap_or("cpu".into()));
        // Cargo's library path would hide a program that cannot find the runtime by itself.
        for variable in ["LD_LIBRARY_PATH", "OMP_TARGET_OFFLOAD", "FXLA_PROFILE", "XLA_FLAGS"] {
            command.env_remove(variable);
        }
        command
    }

    pub fn fxla(&self) -> Command {
        self.command(staged("bin/fxla"))
    }

    pub fn fxla_flang(&self) -> Command {
        self.command(staged("bin/fxla-flang"))
    }
}

/// Runs a command to its end.
pub fn finish(command: &mut Command) -> Outcome {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Outcome { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

impl Outcome {
    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.code, Some(0), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that the command exited with an error, and not by a signal, and that its stderr contains `cause`.
    #[track_caller]
    pub fn failure(self, cause: &str) -> Self {
        assert!(self.code.is_some_and(|code| code != 0), "expected a failure: {self:?}");
        assert!(self.stderr.contains(cause), "expected {cause:?} in:\n{}", self.stderr);
        self
    }
}
