//! `fxla bundle`: runs a trial of a program, and keeps the executables that the trial used in one file.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use fxla_pjrt::{BUNDLE_VARIABLE, Bundle, RECORD_VARIABLE, bundle_beside};
use itertools::Itertools;

use crate::cache::count_of_executables;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  fxla bundle -- ./solver input.nml
  fxla bundle --add -o solver.fxla -- mpirun -n 4 ./solver
  fxla bundle --list solver.fxla")]
pub struct Arguments {
    /// Where to write. The default, PROGRAM.fxla, is where the program looks
    #[arg(short, long)]
    output: Option<PathBuf>,
    /// Keep what the bundle already holds, such as other sizes or another device's executables
    #[arg(long)]
    add: bool,
    /// Run nothing, and print what this bundle holds
    #[arg(long, value_name = "BUNDLE", exclusive = true)]
    list: Option<PathBuf>,
    /// The trial run
    #[arg(last = true, required_unless_present = "list")]
    command: Vec<OsString>,
}

pub fn make(Arguments { output, add, list, command }: Arguments) -> Result<()> {
    if let Some(path) = list {
        for (target, contents) in read(&path)?.0 {
            let properties = target.iter().map(|(name, value)| format!("\n  {name}: {value:?}")).join("");
            println!("{} for{properties}", count_of_executables(contents.len()));
        }
        return Ok(());
    }
    let program = Path::new(&command[0]);
    // The runtime looks for a bundle beside the program's real path, with symbolic links resolved.
    let beside = || program.canonicalize().map(|real| bundle_beside(&real));
    let output = match output {
        Some(output) => output,
        None if program.components().count() > 1 => {
            beside().with_context(|| format!("cannot find {}", program.display()))?
        }
        None => bail!("name the bundle with -o, as the program's path plus .fxla"),
    };
    // An existing output must be a bundle, so that a mistyped -o cannot overwrite a program or its input.
    // With --add it must also be trusted, because its machine code is copied into a file that this user owns.
    let read_earlier = || match add {
        true => Bundle::read_trusted(&output, Some(program).filter(|program| program.exists()))
            .with_context(|| format!("cannot add to {}", output.display())),
        false => read(&output).context("remove it, or name another"),
    };
    let earlier = || output.exists().then(read_earlier).transpose();
    // Refuse a bad output before the trial, which may be long.
    earlier()?;

    // Each process of the trial records its executables beside the output, where ranks on other nodes can write too.
    let folder = &std::path::absolute(&output)?.with_file_name("");
    let records = tempfile::Builder::new()
        .prefix("fxla-trial-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(folder)
        .with_context(|| format!("cannot write in {}", folder.display()))?;
    let mut trial = Command::new(program);
    trial.args(&command[1..]).env(RECORD_VARIABLE, records.path()).env(BUNDLE_VARIABLE, "");
    let status = trial.status().with_context(|| format!("cannot start {}", program.display()))?;
    ensure!(status.success(), "the trial run ended with {status}, so no bundle was written");
    let recorded: Vec<_> = fs::read_dir(&records)?.try_collect()?;
    ensure!(
        !recorded.is_empty(),
        "the trial run used no executable on this machine; FXLA_PROFILE=1 says where its regions ran"
    );
    // Other trials may be adding to the same bundle. A failure to lock is ignored, as some shared file systems cannot.
    let _lock = File::open(folder).inspect(|folder| drop(folder.lock()));
    let mut bundle = earlier()?.filter(|_| add).unwrap_or_default();
    for file in &recorded {
        bundle.add(read(&file.path())?);
    }
    bundle.write(&output).with_context(|| format!("cannot write {}", output.display()))?;
    eprintln!(
        "fxla: {} has {}",
        output.display(),
        count_of_executables(bundle.0.values().map(|contents| contents.len()).sum())
    );
    Ok(())
}

fn read(path: &Path) -> Result<Bundle> {
    Bundle::read(path).with_context(|| format!("cannot read {}", path.display()))
}
