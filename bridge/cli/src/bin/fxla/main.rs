//! The `fxla` command. Each subcommand has a module here, except for the daemon, which is in `fxla_remote`.

mod bundle;
mod cache;
mod doctor;
mod explain;
mod run;
mod setup;
mod translate;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Run Fortran array code on XLA. Compile your own builds with `fxla-flang` in place of flang.
#[derive(Parser)]
#[command(
    name = "fxla",
    version,
    after_help = "Examples:
  fxla run solver.f90 -- 2000
  fxla explain solver.f90 -- --fxla-auto
  fxla translate product.f90 --shape x=1024x512 --set n=1024
  fxla setup cuda && fxla doctor
  fxla serve --token-file ~/.fxla-token"
)]
enum Command {
    /// Compile a Fortran program with OpenMP and run it
    Run(run::Arguments),
    /// Write a region of a Fortran or .mlir file as StableHLO
    Translate(translate::Arguments),
    /// Say which statements of a Fortran file are lifted, and why the others are not
    Explain(explain::Arguments),
    /// Check that this machine can compile programs and run them on XLA
    Doctor,
    /// Fetch a PJRT plugin and its libraries for this user
    Setup(setup::Arguments),
    /// Show or clear the cache of compiled executables
    Cache(cache::Arguments),
    /// Keep the executables of a trial run in a file, so that later runs compile nothing
    Bundle(bundle::Arguments),
    /// Let programs on other machines run their regions on this one's device
    Serve(fxla_daemon::Options),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    // The daemon starts one of these processes for each client.
    #[command(hide = true)]
    Worker(fxla_daemon::WorkerOptions),
}

fn main() -> ExitCode {
    let command = Command::parse();
    if !matches!(command, Command::Serve(_)) {
        // Rust ignores SIGPIPE. With the default action, a closed pipe as in `fxla ... | head` ends the command
        // quietly.
        // SAFETY: no other thread exists yet.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    }
    let outcome = match command {
        Command::Serve(options) => fxla_daemon::serve(options),
        Command::Worker(options) => fxla_daemon::work(options),
        Command::Run(arguments) => run::run(arguments),
        Command::Translate(arguments) => translate::translate(arguments),
        Command::Explain(arguments) => explain::explain(arguments),
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Command::command(), "fxla", &mut std::io::stdout());
            Ok(())
        }
        Command::Bundle(arguments) => bundle::make(arguments),
        Command::Doctor => doctor::examine(),
        Command::Setup(arguments) => setup::fetch(arguments),
        Command::Cache(arguments) => cache::manage(arguments),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("fxla: {error:#}");
            ExitCode::FAILURE
        }
    }
}
