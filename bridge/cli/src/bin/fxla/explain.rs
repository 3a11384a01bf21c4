//! `fxla explain`: what becomes of each statement in a file's regions.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use fxla_abi::report::{Region, Statement};
use fxla_cli::report::{self, Purpose};
use itertools::Itertools;
use serde_json::json;

#[derive(clap::Args)]
pub struct Arguments {
    /// A Fortran source file
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Flags for flang, such as -I, -D and --fxla-auto
    #[arg(last = true)]
    flags: Vec<OsString>,
}

pub fn explain(Arguments { file, json, flags }: Arguments) -> Result<()> {
    ensure!(file.is_file(), "{}: no such file", file.display());
    let regions = report::lift(&file, Purpose::Explain, &flags)?.regions;
    let text = if json {
        format!("{:#}\n", json!({ "regions": regions.iter().map(as_json).collect_vec() }))
    } else if regions.is_empty() {
        format!("{}: there is no region; `-- --fxla-auto` shows what that flag would lift\n", file.display())
    } else {
        regions.iter().map(as_text).join("\n")
    };
    std::io::stdout().write_all(text.as_bytes()).context("cannot write the output")
}

fn as_json(region: &Region) -> serde_json::Value {
    let Region { file, line, column, construct, procedure, statements, .. } = region;
    let all = |names: fn(&Statement) -> &Vec<String>| statements.iter().flat_map(names).sorted().dedup().collect_vec();
    json!({
        "file": file, "line": line, "column": column, "construct": construct, "procedure": procedure,
        "reads": all(|statement| &statement.reads),
        "writes": all(|statement| &statement.writes),
        "statements": statements,
    })
}

fn as_text(region: &Region) -> String {
    let Region { file, line, column, construct, procedure, statements, .. } = region;
    let lifted = statements.iter().filter(|statement| statement.is_lifted()).count();
    let all = statements.len();
    let noun = if all == 1 { "statement" } else { "statements" };
    let head = format!(
        "{file}:{line}:{column}: remark: {construct} region in '{procedure}': {lifted} of {all} {noun} lifted\n"
    );
    head + &statements.iter().map(|statement| format!("{statement}\n")).join("")
}
