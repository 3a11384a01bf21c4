//! `fxla run`: compiles one file in a temporary folder, and runs the program.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use fxla_cli::install::fxla_flang;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fxla run heat.f90 -- 2000 100")]
pub struct Arguments {
    /// The Fortran source
    file: PathBuf,
    /// The program's own arguments
    #[arg(last = true)]
    args: Vec<OsString>,
}

/// The command that builds `source` as `folder/program`, leaving nothing elsewhere.
pub fn compiler(source: &Path, folder: &Path) -> Result<Command> {
    let mut command = Command::new(fxla_flang()?);
    command.args(["-O2", "-fopenmp", "-module-dir"]).arg(folder).arg(source).arg("-o").arg(folder.join("program"));
    Ok(command)
}

/// Replaces this process with the program, which then gets the signals and gives the exit status.
pub fn run(Arguments { file, args }: Arguments) -> Result<()> {
    ensure!(file.is_file(), "{}: no such file", file.display());
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let status = compiler(&file, folder.path())?.status().context("cannot start fxla-flang")?;
    ensure!(status.success(), "{} did not compile", file.display());
    // Nothing can clean up after `exec`. The folder is removed first, and the program starts from its open file.
    let program = File::open(folder.path().join("program"))?;
    folder.close()?;
    let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
    Err(command.arg0(file.with_extension("")).args(args).exec()).context("cannot start the program")
}
