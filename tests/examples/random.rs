//! Compares fxla with a serial build on a range of random regions. See docs/testing.md.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use fxla_tests::checkout;
use fxla_tests::random::{Batch, Tally};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// Compares fxla with a serial build on random regions, one for each seed.
#[derive(Parser)]
struct Arguments {
    /// The first seed.
    from: u64,
    /// One past the last seed.
    to: u64,
    /// The folder for the log, and for a program for each failure. Seeds in its log are not run again.
    #[arg(long)]
    out: PathBuf,
    /// The install to test [default: build/stage].
    #[arg(long)]
    install: Option<PathBuf>,
    /// The value of FXLA_DEVICE.
    #[arg(long, default_value = "cpu")]
    device: String,
    /// Flags for fxla-flang.
    #[arg(long, default_value = "-fopenmp -O0", allow_hyphen_values = true)]
    flags: String,
    /// Regions in one program.
    #[arg(long, default_value = "100")]
    batch: std::num::NonZeroUsize,
    /// Run the seeds that have failed again, and no others.
    #[arg(long)]
    retry: bool,
}

/// A line of the log.
#[derive(Deserialize, Serialize)]
struct Entry {
    seeds: Vec<u64>,
    device: String,
    flags: String,
    seconds: f64,
    tally: Tally,
}

fn read_log(path: &Path) -> Result<Vec<Entry>> {
    let entries = fs::read_to_string(path)?.lines().map(serde_json::from_str).try_collect();
    entries.with_context(|| format!("{} is damaged", path.display()))
}

fn summarise(entries: Vec<Entry>, seeds: Range<u64>) -> Tally {
    let mut total = Tally::default();
    for entry in entries.into_iter().filter(|entry| entry.seeds.iter().any(|seed| seeds.contains(seed))) {
        total.add(entry.tally);
    }
    total
}

fn main() -> Result<ExitCode> {
    let Arguments { from, to, out, install, device, flags, batch, retry } = Arguments::parse();
    let compiler = install.unwrap_or_else(|| checkout("build/stage")).join("bin/fxla-flang");
    let compiler = compiler.canonicalize().with_context(|| compiler.display().to_string())?;
    let words = flags.split_whitespace().map(String::from).collect();
    let runner = Batch { compiler, flags: words, device: Some(device.clone()) };
    fs::create_dir_all(&out)?;
    let path = out.join("log.jsonl");
    let mut log = File::options().create(true).append(true).open(&path)?;
    let history = || -> Result<Vec<Entry>> {
        Ok(read_log(&path)?.into_iter().filter(|entry| entry.device == device && entry.flags == flags).collect())
    };
    let seeds = if retry {
        summarise(history()?, from..to).failures.iter().map(|failure| failure.seed).collect_vec()
    } else {
        let done: BTreeSet<_> = history()?.into_iter().flat_map(|entry| entry.seeds).collect();
        (from..to).filter(|seed| !done.contains(seed)).collect()
    };

    let mut retried = Tally::default();
    for seeds in seeds.chunks(batch.get()) {
        let start = Instant::now();
        let tally = runner.run(seeds.iter().copied());
        for (failures, kind) in [(&tally.failures, "failed"), (&tally.without_reference, "no-reference")] {
            for failure in failures {
                let file = out.join(format!("{kind}-{}.f90", failure.seed));
                fs::write(&file, failure.program())?;
                println!("{}: {}", file.display(), failure.cause.lines().next().unwrap_or_default());
            }
        }
        if retry {
            retried.add(tally);
        } else {
            let seconds = start.elapsed().as_secs_f64();
            let entry = Entry { seeds: seeds.to_vec(), device: device.clone(), flags: flags.clone(), seconds, tally };
            // One write, so that several processes can share the log.
            log.write_all((serde_json::to_string(&entry)? + "\n").as_bytes())?;
        }
    }

    let Tally { regions, lifted, on_xla, native, failures, without_reference, mended } =
        if retry { retried } else { summarise(history()?, from..to) };
    println!("{regions} regions compared, {lifted} lifted whole, {on_xla} of those ran on XLA");
    println!("{} failed, {} had no serial reference", failures.len(), without_reference.len());
    println!("{} are miscompiled by plain flang, and agree with a mended serial build: {mended:?}", mended.len());
    for (reason, count) in native.iter().sorted_by_key(|(_, count)| **count).rev() {
        println!("{count:7} native: {reason}");
    }
    Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
