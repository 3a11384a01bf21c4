//! Runs a program of many regions, and compares what each region printed.

use std::collections::BTreeMap;
use std::process::Command;

use itertools::Itertools;

use crate::sandbox::{Outcome, finish};

/// What a region printed, or why it did not finish.
pub type Output = Result<String, String>;

/// Runs the region of every seed. After a region that stops the program, the program is started again for the rest.
pub fn outputs(mut seeds: &[u64], command: impl Fn() -> Command) -> BTreeMap<u64, Output> {
    let mut outputs = BTreeMap::new();
    while !seeds.is_empty() {
        let Outcome { code, stdout, stderr } = finish(command().args(seeds.iter().map(u64::to_string)));
        let mut printed = stdout.split("done\n").map(|text| Ok(text.to_owned())).collect_vec();
        printed.pop();
        if code != Some(0) {
            printed.truncate(seeds.len() - 1);
            let ending = code.map_or("it crashed or hung".into(), |code| format!("it stopped with status {code}"));
            printed.push(Err(format!("{ending}: {}", stderr.lines().take(8).join("\n"))));
        }
        assert!(!printed.is_empty(), "the program ran no region: {stderr}");
        let (finished, rest) = seeds.split_at(printed.len());
        outputs.extend(finished.iter().copied().zip(printed));
        seeds = rest;
    }
    outputs
}

/// Describes the first line that differs. A line that starts with `~` has a rounded number's real and imaginary parts,
/// and how far each may be off.
pub fn difference(actual: &str, expected: &str) -> Option<String> {
    let rounded = |line: &str| -> Option<(f64, f64, f64)> {
        line.strip_prefix('~')?.split_whitespace().filter_map(|word| word.parse().ok()).collect_tuple()
    };
    let agree = |got: &str, wanted: &str| match (rounded(got), rounded(wanted)) {
        (Some((a, b, _)), Some((re, im, slack))) => (a - re).abs() <= slack && (b - im).abs() <= slack,
        _ => got == wanted,
    };
    let mut pairs = actual.lines().zip_longest(expected.lines()).map(|pair| pair.or("nothing", "nothing"));
    let (got, wanted) = pairs.find(|(got, wanted)| got != wanted && !agree(got, wanted))?;
    Some(format!("the answers differ\nfxla:   {got}\nserial: {wanted}"))
}
