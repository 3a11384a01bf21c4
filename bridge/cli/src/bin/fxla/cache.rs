//! `fxla cache`: shows or clears the disk cache of compiled executables.

use anyhow::{Context, Result};
use fxla_pjrt::Cache;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_enum, default_value = "info")]
    action: Action,
}

#[derive(Clone, clap::ValueEnum)]
enum Action {
    /// Print the folder, the number of executables and their size
    Info,
    /// Print only the folder
    Dir,
    /// Remove every executable; programs that are running are not disturbed
    Clear,
}

pub fn manage(Arguments { action }: Arguments) -> Result<()> {
    let cache = Cache::from_env();
    let folder = cache.folder().context("there is no home folder: set FXLA_CACHE_DIR")?.display();
    match action {
        Action::Info => println!("{folder}: {}", describe_usage(&cache)),
        Action::Dir => println!("{folder}"),
        Action::Clear => {
            let removed = cache.usage().entries;
            cache.clear().with_context(|| format!("cannot clear {folder}"))?;
            println!("removed {} from {folder}", count_of_executables(removed));
        }
    }
    Ok(())
}

/// For example, "3 executables, 1.5 of 1024 MiB".
pub fn describe_usage(cache: &Cache) -> String {
    let usage = cache.usage();
    format!(
        "{}, {:.1} of {} MiB",
        count_of_executables(usage.entries),
        usage.bytes as f64 / 1048576.0,
        cache.limit() >> 20
    )
}

pub fn count_of_executables(count: usize) -> String {
    format!("{count} executable{}", if count == 1 { "" } else { "s" })
}
