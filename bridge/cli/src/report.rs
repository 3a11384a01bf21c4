//! Asks the plugin for a file's regions and their kernels, for `fxla translate` and `fxla explain`.

mod misprints;

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use fxla_abi::report::Report;

use crate::arguments::{AUTO_FLAG, AUTO_VARIABLE};
use crate::install::{FLANG, Install, check_flang};

/// Which kernels a report holds.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// Kernels that keep their arrays' declared extents, and need no running program to supply them.
    Translate,
    /// The kernels that a compile would embed in the object file.
    Explain,
}

/// Lifts the regions of a Fortran or MLIR file, and generates no code. `flags` are flang's, such as `-I` and `-D`.
/// Warnings go to stderr. If flang refuses the file, the error is flang's first complaint, in one line.
pub fn lift(source: &Path, purpose: Purpose, flags: &[OsString]) -> Result<Report> {
    let install = Install::locate()?;
    check_flang()?;
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let json = scratch.path().join("report.json");
    let action = match purpose {
        Purpose::Translate => "fxla-report",
        Purpose::Explain => "fxla-explain",
    };
    let mut command = Command::new(FLANG);
    command.args(["-fc1", "-fopenmp"]).args(install.plugin_flags(action));
    command.arg("-module-dir").arg(scratch.path()).arg("-o").arg(&json);

    let mut input = source.to_owned();
    if is_mlir(source) {
        // flang picks the language by the extension, and knows `.mlir` and `.fir` only in lower case.
        command.args(["-x", "mlir"]);
        if let Some(text) = fs::read_to_string(source).ok().and_then(|text| misprints::mend(&text)) {
            input = scratch.path().join("input.mlir");
            fs::write(&input, text).context("cannot write a temporary file")?;
        }
    }
    // The user must read the name of their own file, and not that of a mended copy.
    let with_source_name = |text: &str| text.replace(&*input.to_string_lossy(), &source.to_string_lossy());

    if flags.iter().any(|flag| flag == AUTO_FLAG) {
        command.env(AUTO_VARIABLE, "1");
    }
    command.args(flags.iter().filter(|flag| *flag != AUTO_FLAG)).arg(&input);
    let output = command.output().with_context(|| format!("cannot run {FLANG}"))?;
    let messages = with_source_name(&String::from_utf8_lossy(&output.stderr));
    if !output.status.success() {
        bail!(first_complaint(&messages).unwrap_or_else(|| format!("flang stopped: {}", output.status)));
    }
    eprint!("{messages}");
    let text = fs::read(&json).context("the plugin wrote no report")?;
    let mut report: Report = serde_json::from_slice(&text).context("the plugin's report is damaged")?;
    report.regions.iter_mut().for_each(|region| region.file = with_source_name(&region.file));
    Ok(report)
}

fn is_mlir(source: &Path) -> bool {
    source
        .extension()
        .is_some_and(|extension| ["mlir", "fir"].iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

/// flang's first error that names a line, or else its first error. The summary that flang also prints names no line.
fn first_complaint(messages: &str) -> Option<String> {
    let errors = || messages.lines().filter(|line| line.contains("error: "));
    let placed = errors().find(|line| !line.starts_with("error: ") || line.contains("loc("));
    placed.or_else(|| errors().next()).map(|line| line.replacen("error: ", "", 1))
}
