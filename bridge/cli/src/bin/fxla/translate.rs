//! `fxla translate`: one region as a StableHLO module.

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fxla_abi::report::{Part, Region};
use fxla_cli::report::{self, Purpose};
use fxla_ir::Kernel;
use itertools::Itertools;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fxla translate product.f90 --shape x=1024x512 --set n=1024 -o product.stablehlo")]
pub struct Arguments {
    /// Fortran, or the .mlir that `flang -fc1 -emit-hlfir -fopenmp -fopenmp-version=60` writes
    file: PathBuf,
    /// An array's extents, in Fortran's order
    #[arg(long, value_name = "NAME=EXTENTxEXTENT")]
    shape: Vec<String>,
    /// The value of an integer that extents or bounds depend on
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
    /// The line of the region's directive, in a file that has several
    #[arg(long)]
    line: Option<u32>,
    /// Write here instead of to standard output
    #[arg(short, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Flags for flang, such as -I and -D
    #[arg(last = true)]
    flags: Vec<OsString>,
}

pub fn translate(Arguments { file, shape, set, line, output, flags }: Arguments) -> Result<()> {
    let extents = |text: &str| text.split(['x', 'X']).map(|extent| extent.parse().ok().filter(|&n| n >= 0)).collect();
    let shapes = settings("--shape", "x=1024x512", &shape, extents)?;
    let scalars = settings("--set", "n=1024", &set, |text| text.parse().ok())?;
    ensure!(file.is_file(), "{}: no such file", file.display());
    let source = file.canonicalize()?;
    let overwrites = output.as_ref().is_some_and(|path| path.canonicalize().is_ok_and(|path| path == source));
    ensure!(!overwrites, "{}: the output would replace the input", file.display());

    let regions = report::lift(&file, Purpose::Translate, &flags)?.regions;
    let region = choose_region(&regions, line, &file)?;
    let kernel = only_kernel(region)?;
    let place = format!("{}:{}", region.file, region.line);
    let known: Vec<_> = kernel.variables().map(|id| kernel.array(id).name.to_lowercase()).unique().collect();
    let shaped = shapes.iter().map(|(name, _)| ("--shape", name));
    for (flag, name) in shaped.chain(scalars.iter().map(|(name, _)| ("--set", name))) {
        ensure!(known.contains(name), "{place}: {flag} {name}: the region's variables are {}", known.join(", "));
    }
    let module = fxla_lower::translate(&kernel, &shapes, &scalars).map_err(|error| anyhow!("{place}: {error}"))?;
    match output.filter(|path| path != "-") {
        Some(path) => fs::write(&path, module).with_context(|| format!("cannot write {}", path.display())),
        None => std::io::stdout().write_all(module.as_bytes()).context("cannot write the output"),
    }
}

/// Parses `NAME=VALUE` settings. Names are Fortran's, so their case does not matter.
fn settings<T>(
    flag: &str,
    example: &str,
    given: &[String],
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Vec<(String, T)>> {
    let setting = |text: &String| {
        let parsed = text.split_once('=').and_then(|(name, value)| Some((name.to_lowercase(), parse(value)?)));
        parsed
            .filter(|(name, _)| !name.is_empty())
            .with_context(|| format!("{flag} {text:?}: expected the form {example}"))
    };
    let settings: Vec<_> = given.iter().map(setting).try_collect()?;
    if let Some(name) = settings.iter().map(|(name, _)| name).duplicates().next() {
        bail!("{flag} gives {name} twice");
    }
    Ok(settings)
}

fn choose_region<'a>(regions: &'a [Region], line: Option<u32>, file: &Path) -> Result<&'a Region> {
    let file = file.display();
    ensure!(!regions.is_empty(), "{file}: there is no workdistribute region to translate");
    let lines = regions.iter().map(|region| region.line).join(", ");
    let mut chosen = regions.iter().filter(|region| line.is_none_or(|line| line == region.line));
    match (chosen.next(), chosen.next()) {
        (Some(region), None) => Ok(region),
        _ => bail!("{file}: choose one region with --line: they start at lines {lines}"),
    }
}

/// The one kernel that covers the whole region. A module that left out a native statement would give a wrong answer.
fn only_kernel(region: &Region) -> Result<Kernel> {
    let file = &region.file;
    let kernels = region.parts.iter().map(|part| match part {
        Part::Lifted { kernel, .. } => Ok(kernel),
        Part::Native { line, reason, .. } => bail!("{file}:{line}: this statement cannot be translated: {reason}"),
    });
    match kernels.collect::<Result<Vec<_>>>()?[..] {
        [kernel] => Ok(Kernel::decode(kernel)?),
        [] => bail!("{file}:{}: the region is empty", region.line),
        _ => bail!("{file}:{}: the host has work to do between this region's statements", region.line),
    }
}
