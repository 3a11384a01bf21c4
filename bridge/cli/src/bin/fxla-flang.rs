//! flang with fxla's plugin and runtime added: a drop-in `FC`.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Context, Result};
use fxla_cli::install::{FLANG, Install, check_flang};
use fxla_cli::{driver, link};

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    run(&arguments).map_or_else(
        |error| {
            eprintln!("fxla-flang: error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// Printed after flang's own help, in which Meson looks for flang's title.
const HELP: &str = "
fxla-flang is flang with fxla's plugin and runtime. It takes all of the above, and:
  --fxla-auto             Also lift array statements and do concurrent that have no directive
  -Rpass=fxla             Say what is lifted
  -Rpass-missed=fxla      Say what is not, and why
  --showme:link           Print what a C or C++ compiler needs to link this compiler's objects
  --fxla-link-flags       Print only fxla's part of that

Examples:
  fxla-flang -O2 --fxla-auto solver.f90 -o solver
  fxla-flang -O2 -fopenmp -Rpass-missed=fxla -c regions.f90
  cc main.o regions.o $(fxla-flang --showme:link) -o solver
";

fn run(arguments: &[OsString]) -> Result<()> {
    let install = Install::locate()?;
    let print = |words: &[OsString]| {
        Ok(std::io::stdout().write_all(&[words.join(OsStr::new(" ")).as_encoded_bytes(), b"\n"].concat())?)
    };
    check_flang()?;
    match arguments {
        [only] if only == "--showme:link" => print(&link::foreign_flags(&install)),
        [only] if only == "--fxla-link-flags" => print(&link::fxla_flags(&install)),
        [only] if only == "--help" => {
            driver::command(&install, arguments).status()?;
            print(&[HELP.trim_end().into()])
        }
        _ => Err(driver::command(&install, arguments).exec()).with_context(|| format!("cannot run {FLANG}")),
    }
}
