use std::collections::BTreeSet;
use std::fs;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{FLANG, Outcome, Sandbox, assert_same_output, checkout, finish};

/// Makes XLA leave each module that it compiles in the folder `dump`.
pub(crate) const DUMP_FLAGS: &str = "--xla_dump_to=dump --xla_dump_hlo_as_text";

/// The lines that the dumped modules are named after. The dump is removed.
pub(crate) fn take_compiled_lines(sandbox: &Sandbox) -> BTreeSet<usize> {
    let dump = sandbox.path("dump");
    fs::create_dir_all(&dump).unwrap();
    let line = |name: &str| name.split_once(".line")?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    let names = fs::read_dir(&dump).unwrap().map(|file| file.unwrap().file_name().to_string_lossy().into_owned());
    let lines = names.filter(|name| name.contains("before_opt")).filter_map(|name| line(&name)).collect();
    fs::remove_dir_all(&dump).unwrap();
    lines
}

/// A program built by `fxla-flang -fopenmp`.
pub struct Program {
    pub sandbox: Sandbox,
    /// What the compiler printed on stderr.
    pub diagnostics: String,
    source: PathBuf,
    flags: Vec<String>,
}

/// A successful run.
pub struct Run {
    pub stdout: String,
    pub stderr: String,
    /// The first line of each statement group that XLA compiled in this run. Cached executables do not count.
    pub compiled_lines: BTreeSet<usize>,
}

impl Program {
    pub fn from_text(text: &str, flags: &[&str]) -> Self {
        let sandbox = Sandbox::default();
        let source = sandbox.write("program.f90", text);
        Self::build(sandbox, source, flags)
    }

    pub fn from_file(source: &Path, flags: &[&str]) -> Self {
        Self::build(Sandbox::default(), source.to_owned(), flags)
    }

    fn build(sandbox: Sandbox, source: PathBuf, flags: &[&str]) -> Self {
        let built = finish(sandbox.fxla_flang().arg("-fopenmp").arg(&source).args(flags).args(["-o", "program"]));
        let flags = flags.iter().map(ToString::to_string).collect();
        Self { sandbox, diagnostics: built.success().stderr, source, flags }
    }

    /// The program under `OMP_TARGET_OFFLOAD=mandatory`, unless `variables` says otherwise.
    pub fn command(&self, variables: &[(&str, &str)]) -> Command {
        let mut command = self.sandbox.command(self.sandbox.path("program"));
        command.env("OMP_TARGET_OFFLOAD", "mandatory").env("XLA_FLAGS", DUMP_FLAGS);
        command.envs(variables.iter().copied());
        command
    }

    /// Runs `command(variables)`, which must succeed. A program's runs share one cache.
    #[track_caller]
    pub fn run(&self, variables: &[(&str, &str)]) -> Run {
        let Outcome { stdout, stderr, .. } = finish(&mut self.command(variables)).success();
        Run { stdout, stderr, compiled_lines: take_compiled_lines(&self.sandbox) }
    }

    /// What the source prints when plain flang builds it without OpenMP or optimisation.
    pub fn serial_output(&self) -> String {
        let flags = self.flags.iter().filter(|flag| flag.starts_with("-D") || flag.starts_with("-fdefault"));
        finish(self.sandbox.command(FLANG).arg(&self.source).args(flags).args(["-o", "serial"])).success();
        finish(&mut self.sandbox.command(self.sandbox.path("serial"))).success().stdout
    }

    /// Asserts that a first run gives the serial build's answer, and that XLA compiled something for it.
    #[track_caller]
    pub fn assert_matches_serial(&self, variables: &[(&str, &str)], tolerance: f64) -> Run {
        let run = self.run(variables);
        assert_same_output(&run.stdout, &self.serial_output(), tolerance);
        assert!(!run.compiled_lines.is_empty(), "XLA compiled nothing");
        run
    }
}

/// Asserts that `NAME.f90` prints `NAME.out`, with XLA's help. Its header may give `! tolerance:` and `! flags:`,
/// or `! kernels: none` if it only moves data and runs serial code.
pub fn check_fixture(source: &Path, flags: &[&str], variables: &[(&str, &str)]) {
    let text = fs::read_to_string(source).unwrap();
    let header = |key: &str| text.lines().find_map(|line| line.get(2..)?.strip_prefix(key));
    let flags: Vec<_> = flags.iter().copied().chain(header("flags: ").unwrap_or("").split_whitespace()).collect();
    let tolerance = header("tolerance: ").map_or(0.0, |number| number.trim().parse().unwrap());
    let run = Program::from_file(source, &flags).run(variables);
    assert_same_output(&run.stdout, &fs::read_to_string(source.with_extension("out")).unwrap(), tolerance);
    assert!(header("kernels: none").is_some() || !run.compiled_lines.is_empty(), "XLA compiled nothing");
}

/// `check_fixture` on every program in a folder of `fixtures/`, naming all that fail.
pub fn check_fixtures(folder: &str, flags: &[&str], variables: &[(&str, &str)]) {
    let files = fs::read_dir(checkout("fixtures").join(folder)).unwrap().map(|file| file.unwrap().path());
    let sources: BTreeSet<_> = files.filter(|file| file.extension().is_some_and(|kind| kind != "out")).collect();
    assert!(!sources.is_empty(), "{folder} has no programs");
    let fails = |source: &&PathBuf| {
        let checked = catch_unwind(|| check_fixture(source, flags, variables));
        checked.inspect_err(|_| eprintln!("... in {}\n", source.display())).is_err()
    };
    let failed: Vec<_> = sources.iter().filter(fails).filter_map(|source| source.file_name()).collect();
    assert!(failed.is_empty(), "{} of {} failed: {failed:?}", failed.len(), sources.len());
}
