//! Command lines for flang, with the plugin and the runtime added.

mod misprints;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use fxla_abi::report::Report;

/// The plugin loads only into the flang that it was built against.
pub const FLANG: &str = concat!(env!("MLIR_SYS_220_PREFIX"), "/bin/flang");
/// Releases that agree in these numbers keep their binary interface.
const FLANG_VERSION: &str = "22.1";
const OPENMP_LIBRARY_DIR: &str = concat!(env!("MLIR_SYS_220_PREFIX"), "/lib");

const FLANG_RUNTIME_DIR: &str = concat!(env!("MLIR_SYS_220_PREFIX"), "/lib/clang/22/lib/x86_64-pc-linux-gnu");

/// An archive, so it follows the objects.
const MODULE_LIBRARY: &str = "-lfxla_module";

const AUTO: &str = "--fxla-auto";
/// How the plugin hears of it.
const AUTO_VARIABLE: &str = "FXLA_AUTO";
const MOST_NESTED_FILES: u32 = 16;

/// With these, flang stops before linking.
const STOPS_EARLY: &[&str] = &["-c", "-S", "-E", "-fsyntax-only", "--compile", "--assemble", "--preprocess"];
/// With these, the linker takes no shared library.
const LINKS_STATICALLY: &[&str] = &["-static", "--static", "-static-pie", "-r"];
/// Meson adds these flags of clang's to its checks of the compiler, and flang refuses them.
const ONLY_FOR_CLANG: &[&str] = &[
    "-Werror=implicit-function-declaration",
    "-Werror=unknown-warning-option",
    "-Werror=unused-command-line-argument",
    "-Werror=ignored-optimization-argument",
];
/// The argument after one of these is not an input.
const TAKES_A_VALUE: &[&str] = &[
    "-o",
    "-x",
    "-B",
    "-D",
    "-I",
    "-J",
    "-L",
    "-U",
    "-Xflang",
    "-mllvm",
    "-mmlir",
    "-module-dir",
    "-target",
    "-isysroot",
    "--sysroot",
    "-fintrinsic-modules-path",
];

/// Which kernels a report holds.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// Kernels with declared extents, which stand alone.
    Translate,
    /// The kernels that a compile makes.
    Explain,
}

/// An install's compiler plugin and runtime.
pub struct Driver {
    library_dir: PathBuf,
}

impl Driver {
    /// The install that the running program belongs to.
    pub fn locate() -> Result<Self> {
        let program = std::env::current_exe().context("cannot find this program's own file")?;
        let prefix = program.ancestors().nth(2).context("this program is not in an install's bin folder")?;
        Ok(Self { library_dir: prefix.join("lib/fxla") })
    }

    pub fn plugin(&self) -> PathBuf {
        self.library_dir.join("libfxla_plugin.so")
    }

    /// What `fxla-flang ARGUMENTS` runs.
    pub fn command(&self, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut arguments: Vec<OsString> = arguments.iter().map(|argument| argument.as_ref().to_owned()).collect();
        arguments.retain(|argument| !ONLY_FOR_CLANG.iter().any(|flag| argument == flag));
        let expanded = expand_response_files(&arguments, MOST_NESTED_FILES);
        let Request { has_input, links_dynamically, has_openmp } = Request::read(&expanded);
        let mut command = Command::new(FLANG);
        let is_asked = expanded.iter().any(|argument| argument == AUTO);
        if is_asked {
            arguments = expanded.into_iter().filter(|argument| argument != AUTO).collect();
            command.env(AUTO_VARIABLE, "1");
        }
        let is_automatic = is_asked || std::env::var_os(AUTO_VARIABLE).is_some_and(|value| value == "1");
        // Someone who calls the front end directly chooses its action, too.
        if !has_input || arguments[0] == "-fc1" {
            command.args(arguments);
            return command;
        }
        for flag in self.plugin_flags("fxla") {
            command.arg("-Xflang").arg(flag);
        }
        let linker_flags = self.linker_flags(has_openmp, is_automatic).into_iter().filter(|_| links_dynamically);
        // CMake learns from a verbose link which libraries to give a C linker, and drops the run path.
        let is_verbose = arguments.iter().any(|argument| argument == "-v");
        let linker_flags = linker_flags
            .map(|flag| if is_verbose && flag == "-lfxla_runtime" { "-lfxla_by_path".into() } else { flag });
        let linker_flags = linker_flags.flat_map(|flag| ["-Xlinker".into(), flag]);
        let module = links_dynamically.then_some(["-Xlinker", MODULE_LIBRARY]);
        // The runtime must come before libomp, even one that the arguments name.
        match has_openmp {
            true => command.args(linker_flags).args(&arguments).args(module.iter().flatten()),
            false => command.args(&arguments).args(module.iter().flatten()).args(linker_flags),
        };
        command
    }

    /// With OpenMP, the runtime supplies the device routines and hears of each `free`, since the memory may be mapped.
    /// With that or `--fxla-auto`, it gives large arrays huge pages. With neither, the flags must follow the objects,
    /// and the program depends on the runtime only if they do.
    pub fn linker_flags(&self, has_openmp: bool, is_automatic: bool) -> Vec<OsString> {
        let mut search = OsString::from("-L");
        search.push(&self.library_dir);
        let is_needed = has_openmp || is_automatic;
        let runtime =
            ["--push-state", if is_needed { "--no-as-needed" } else { "--as-needed" }, "-lfxla_runtime", "--pop-state"];
        let wraps = [has_openmp.then_some("--wrap=free"), is_needed.then_some("--wrap=malloc")];
        let runtime = runtime.into_iter().chain(wraps.into_iter().flatten()).map(OsString::from);
        let run_paths = ["-rpath".into(), self.library_dir.clone().into(), "-rpath".into(), OPENMP_LIBRARY_DIR.into()];
        [search].into_iter().chain(runtime).chain(run_paths).collect()
    }

    /// What a C or C++ compiler needs after the objects to link a program that has Fortran in it.
    pub fn foreign_link_flags(&self) -> Vec<OsString> {
        let mut ours = OsString::from("-Wl,");
        ours.push(self.linker_flags(true, true).join(OsStr::new(",")));
        let flangs = [format!("-L{FLANG_RUNTIME_DIR}"), format!("-L{OPENMP_LIBRARY_DIR}")];
        let libraries = ["-lflang_rt.runtime", "-lomp", "-lm"].map(OsString::from);
        [ours, MODULE_LIBRARY.into()].into_iter().chain(flangs.map(OsString::from)).chain(libraries).collect()
    }

    /// The plugin shares flang's own classes, so another version would crash.
    pub fn check_flang() -> Result<()> {
        let wanted = FLANG_VERSION;
        let library = format!("{OPENMP_LIBRARY_DIR}/libMLIR.so.{wanted}");
        let is_there = [FLANG, &library].iter().all(|path| Path::new(path).exists());
        ensure!(
            is_there,
            "this fxla needs flang {wanted} at {FLANG}, and works with no other version; install flang-22"
        );
        Ok(())
    }

    /// Lifts the regions of a Fortran or MLIR file, and generates no code. `flags` are flang's, such as `-I` and `-D`.
    /// Warnings go to stderr. If flang refuses the file, the error is its first complaint, in one line.
    pub fn report(&self, source: &Path, purpose: Purpose, flags: &[impl AsRef<OsStr>]) -> Result<Report> {
        Self::check_flang()?;
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let json = scratch.path().join("report.json");
        let mut input = source.to_owned();
        let is_mlir = source.extension().is_some_and(|extension| extension == "mlir" || extension == "fir");
        if is_mlir && let Some(text) = fs::read_to_string(source).ok().and_then(|text| misprints::mend(&text)) {
            input = scratch.path().join("input.mlir");
            fs::write(&input, text).context("cannot write a temporary file")?;
        }
        let original = |text: &str| text.replace(&*input.to_string_lossy(), &source.to_string_lossy());

        let mut command = Command::new(FLANG);
        let action = match purpose {
            Purpose::Translate => "fxla-report",
            Purpose::Explain => "fxla-explain",
        };
        command.args(["-fc1", "-fopenmp"]).args(self.plugin_flags(action));
        command.arg("-module-dir").arg(scratch.path()).arg("-o").arg(&json);
        let (auto, flags): (Vec<_>, Vec<_>) = flags.iter().map(AsRef::as_ref).partition(|flag| *flag == AUTO);
        command.envs(auto.first().map(|_| (AUTO_VARIABLE, "1"))).args(flags).arg(&input);
        let output = command.output().with_context(|| format!("cannot run {FLANG}"))?;
        let messages = original(&String::from_utf8_lossy(&output.stderr));
        if !output.status.success() {
            bail!(first_complaint(&messages).unwrap_or_else(|| format!("flang stopped: {}", output.status)));
        }
        eprint!("{messages}");
        let text = fs::read(&json).context("the plugin wrote no report")?;
        let mut report: Report = serde_json::from_slice(&text).context("the plugin's report is damaged")?;
        report.regions.iter_mut().for_each(|region| region.file = original(&region.file));
        Ok(report)
    }

    fn plugin_flags(&self, action: &str) -> [OsString; 6] {
        let modules = self.library_dir.join("modules").into();
        ["-load".into(), self.plugin().into(), "-plugin".into(), action.into(), "-I".into(), modules]
    }
}

/// One that cannot be read is left for flang to complain of.
fn expand_response_files(arguments: &[OsString], depth: u32) -> Vec<OsString> {
    let words = |argument: &OsString| {
        let path = Path::new(OsStr::from_bytes(argument.as_bytes().strip_prefix(b"@").filter(|_| depth > 0)?));
        // Reading a pipe would leave flang nothing.
        let text = path.is_file().then(|| fs::read(path).ok()).flatten()?;
        let text: Vec<u8> = text.into_iter().filter(|byte| *byte != b'\r').collect();
        let words: Vec<OsString> = shlex::bytes::split(&text)?.into_iter().map(OsString::from_vec).collect();
        Some(expand_response_files(&words, depth - 1))
    };
    arguments.iter().flat_map(|argument| words(argument).unwrap_or_else(|| vec![argument.clone()])).collect()
}

/// What a command line asks for. flang warns of flags that it has no use for, and takes a linker flag for an input.
struct Request {
    has_input: bool,
    links_dynamically: bool,
    has_openmp: bool,
}

impl Request {
    fn read(arguments: &[OsString]) -> Self {
        let mut request = Self { has_input: false, links_dynamically: true, has_openmp: false };
        let mut arguments = arguments.iter().map(|argument| argument.to_string_lossy());
        while let Some(argument) = arguments.next() {
            match &*argument {
                flag if STOPS_EARLY.contains(&flag) || LINKS_STATICALLY.contains(&flag) => {
                    request.links_dynamically = false
                }
                flag if TAKES_A_VALUE.contains(&flag) => drop(arguments.next()),
                "-fno-openmp" => request.has_openmp = false,
                flag if flag == "-fopenmp" || flag.starts_with("-fopenmp=") => request.has_openmp = true,
                "-Xlinker" => request.has_input |= arguments.next().is_some(),
                other => {
                    request.has_input |=
                        other == "-" || other.starts_with("-l") || other.starts_with("-Wl,") || !other.starts_with('-')
                }
            }
        }
        request
    }
}

/// flang prints a summary that starts with `error:` beside the errors that name a place; those say more.
fn first_complaint(messages: &str) -> Option<String> {
    let errors = || messages.lines().filter(|line| line.contains("error: "));
    let placed = errors().find(|line| !line.starts_with("error: ") || line.contains("loc("));
    placed.or_else(|| errors().next()).map(|line| line.replacen("error: ", "", 1))
}
