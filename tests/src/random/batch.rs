//! Builds many regions as one program, with fxla and without, and compares them region by region.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;

use itertools::{Itertools, chain};
use serde::{Deserialize, Serialize};

use super::source::{Region, program};
use super::{FIRST_DIRECTIVE_SEED, FIRST_LOOP_SEED};
use crate::program::{DUMP_FLAGS, take_compiled_lines};
use crate::{FLANG, Outcome, Sandbox, finish};

pub struct Batch {
    /// An install's `fxla-flang`.
    pub compiler: PathBuf,
    pub flags: Vec<String>,
    /// `FXLA_DEVICE`, if not the sandbox's. Programs of directives run on `cpu` and `cpu-discrete` as well.
    pub device: Option<String>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Tally {
    /// Regions that were compared with the serial build.
    pub regions: usize,
    /// Those that ran under `mandatory` with no statement left native.
    pub lifted: usize,
    /// Those of the lifted for which XLA compiled something. The rest had no element to compute.
    pub on_xla: usize,
    /// Statements left native, by reason. Their regions ran under default placement.
    pub native: BTreeMap<String, usize>,
    pub failures: Vec<Failure>,
    /// Regions that plain flang could not build or run.
    pub without_reference: Vec<Failure>,
    /// Regions that plain flang miscompiles. They agree with a serial build that has the plugin's repairs.
    #[serde(default)]
    pub mended: Vec<u64>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Failure {
    pub seed: u64,
    pub cause: String,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.regions += other.regions;
        self.lifted += other.lifted;
        self.on_xla += other.on_xla;
        for (reason, count) in other.native {
            *self.native.entry(reason).or_default() += count;
        }
        self.failures.extend(other.failures);
        self.mended.extend(other.mended);
        self.without_reference.extend(other.without_reference);
    }
}

impl Failure {
    /// The region alone, under a comment that says what went wrong.
    pub fn program(&self) -> String {
        let cause = self.cause.replace('\n', "\n! ");
        format!("! Seed {}: {cause}\n{}", self.seed, program(&[&Region::new(self.seed)]).0)
    }
}

/// What a region printed, or why it did not finish.
type Output = Result<String, String>;

/// The environment of one run.
struct Setting {
    placement: &'static str,
    device: Option<String>,
    threads: Option<usize>,
}

impl Setting {
    fn variables(&self) -> impl Iterator<Item = (&str, String)> {
        chain!(
            [("OMP_TARGET_OFFLOAD", self.placement.into())],
            self.device.clone().map(|device| ("FXLA_DEVICE", device)),
            self.threads.map(|threads| ("OMP_NUM_THREADS", threads.to_string())),
        )
    }

    fn command(&self, sandbox: &Sandbox) -> Command {
        let mut command = sandbox.command(sandbox.path("fxla"));
        // Idle threads that spin would take the cores from the next compile.
        command.envs(self.variables()).env("KMP_BLOCKTIME", "0").env("XLA_FLAGS", DUMP_FLAGS);
        command
    }
}

impl Display for Setting {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}", self.variables().map(|(name, value)| format!("{name}={value}")).join(" "))
    }
}

impl Batch {
    pub fn run(&self, seeds: impl IntoIterator<Item = u64>) -> Tally {
        let regions = seeds.into_iter().map(Region::new).collect_vec();
        let (statements, directives): (Vec<_>, Vec<_>) =
            regions.iter().partition(|region| region.seed < FIRST_DIRECTIVE_SEED);
        let mut tally = Tally::default();
        self.check(&statements, &mut tally);
        self.check(&directives, &mut tally);
        tally
    }

    fn check(&self, regions: &[&Region], tally: &mut Tally) {
        if regions.is_empty() {
            return;
        }
        let (sandbox, lines) = write_program(regions);
        let mut compiler = sandbox.command(&self.compiler);
        compiler.arg("-Rpass-missed=fxla").args(&self.flags).args(["random.f90", "-o", "fxla"]);
        let built = finish(&mut compiler);
        if built.code != Some(0) {
            return self.narrow_down(regions, &lines, &built, tally);
        }
        let serial = build_serial(&sandbox);
        if serial.code != Some(0) {
            return self.narrow_down(regions, &lines, &serial, tally);
        }

        let seeds = regions.iter().map(|region| region.seed).collect_vec();
        let expected = outputs(&seeds, || sandbox.command(sandbox.path("serial")));
        // With `--fxla-auto` the statements that fill and show the variables get reasons too.
        let source = std::fs::read_to_string(sandbox.path("random.f90")).unwrap();
        let source = source.lines().map(str::trim).collect_vec();
        let is_own = |message: &&str| {
            line_of(message).is_none_or(|line| {
                !["call ", "print ", "allocate"].iter().any(|word| source[line - 1].starts_with(word))
            })
        };
        let said = built.stderr.lines().filter(is_own).join("\n");
        let reasons = messages(&said, &lines, "not lifted: ");
        let bugs = messages(&built.stderr, &lines, "a bug in fxla");
        let has_reference = |position: &usize| expected[&seeds[*position]].is_ok();
        let (partly, wholly): (Vec<_>, Vec<_>) =
            (0..seeds.len()).filter(has_reference).partition(|position| reasons.contains_key(position));
        let seeds_at = |positions: &[usize]| positions.iter().map(|position| seeds[*position]).collect_vec();
        let mut wrong = BTreeMap::new();
        for (setting, seeds) in self.settings(seeds_at(&wholly), seeds_at(&partly)) {
            // A region that has failed once is not run again, since each hang takes the whole time limit.
            let seeds = seeds.into_iter().filter(|seed| !wrong.contains_key(seed)).collect_vec();
            for (seed, actual) in outputs(&seeds, || setting.command(&sandbox)) {
                let expected = expected[&seed].as_ref().unwrap();
                let Some(cause) = actual.as_ref().map_or_else(|e| Some(e.clone()), |got| difference(got, expected))
                else {
                    continue;
                };
                if seed < FIRST_DIRECTIVE_SEED && self.agrees_once_mended(&Region::new(seed), &actual) {
                    tally.mended.push(seed);
                } else {
                    wrong.insert(seed, format!("{cause}\nwith {setting}"));
                }
            }
        }
        let compiled = take_compiled_lines(&sandbox);
        tally.regions += wholly.len() + partly.len();
        tally.lifted += wholly.len();
        tally.on_xla += wholly.iter().filter(|at| compiled.range(lines[**at].clone()).next().is_some()).count();
        for reason in reasons.values().flatten() {
            *tally.native.entry(reason.split('`').map(anonymous).join("`")).or_default() += 1;
        }
        for (position, &seed) in seeds.iter().enumerate() {
            match &expected[&seed] {
                Err(cause) => tally.without_reference.push(Failure { seed, cause: cause.clone() }),
                Ok(_) => {
                    let bug = bugs.get(&position).map(|bugs| format!("the compiler reported a bug{}", bugs[0]));
                    tally.failures.extend(wrong.remove(&seed).or(bug).map(|cause| Failure { seed, cause }));
                }
            }
        }
    }

    /// The runs to make, each with its seeds, for regions that are lifted wholly or partly.
    fn settings(&self, wholly: Vec<u64>, partly: Vec<u64>) -> Vec<(Setting, Vec<u64>)> {
        let all = chain(&wholly, &partly).copied().sorted().collect_vec();
        let single = |placement| Setting { placement, device: self.device.clone(), threads: None };
        match all.first() {
            Some(&(FIRST_DIRECTIVE_SEED..)) => {
                let devices = chain(["cpu", "cpu-discrete"], self.device.as_deref()).unique();
                let runs =
                    devices.cartesian_product(["disabled", "default", "mandatory"]).zip([2, 3].into_iter().cycle());
                let setting = |device: &str, placement, threads| Setting {
                    placement,
                    device: Some(device.into()),
                    threads: Some(threads),
                };
                runs.map(|((device, placement), threads)| (setting(device, placement, threads), all.clone())).collect()
            }
            Some(&(FIRST_LOOP_SEED..)) => vec![(single("mandatory"), all)],
            _ => vec![(single("mandatory"), wholly), (single("default"), partly)],
        }
    }

    /// Without OpenMP nothing is lifted, so this is flang's own code for the statements.
    fn agrees_once_mended(&self, region: &Region, actual: &Output) -> bool {
        let (sandbox, _) = write_program(&[region]);
        finish(sandbox.command(&self.compiler).args(["-w", "random.f90", "-o", "mended"]));
        let expected = outputs(&[region.seed], || sandbox.command(sandbox.path("mended")));
        matches!((actual, &expected[&region.seed]), (Ok(actual), Ok(expected)) if difference(actual, expected).is_none())
    }

    /// After a failed build, blames the regions that the errors name, or else tries each half.
    fn narrow_down(&self, regions: &[&Region], lines: &[Range<usize>], build: &Outcome, tally: &mut Tally) {
        let mut blamed = messages(&build.stderr, lines, "error: ");
        if regions.len() == 1 {
            blamed.entry(0).or_insert_with(|| build.stderr.lines().filter(|line| !line.starts_with(' ')).collect());
        }
        for (position, errors) in &blamed {
            let cause = format!("it does not compile: {}", errors.iter().take(8).join("\n"));
            let is_ours = build_serial(&write_program(&[regions[*position]]).0).code == Some(0);
            let list = if is_ours { &mut tally.failures } else { &mut tally.without_reference };
            list.push(Failure { seed: regions[*position].seed, cause });
        }
        let rest = (0..regions.len()).filter(|at| !blamed.contains_key(at)).map(|at| regions[at]).collect_vec();
        let (first, second) = rest.split_at(if blamed.is_empty() { rest.len() / 2 } else { 0 });
        self.check(first, tally);
        self.check(second, tally);
    }
}

fn write_program(regions: &[&Region]) -> (Sandbox, Vec<Range<usize>>) {
    let (sandbox, (text, lines)) = (Sandbox::default(), program(regions));
    sandbox.write("random.f90", text);
    (sandbox, lines)
}

fn build_serial(sandbox: &Sandbox) -> Outcome {
    finish(sandbox.command(FLANG).args(["-w", "random.f90", "-o", "serial"]))
}

/// Hides a generated name, which is a letter and a number, so that like reasons are counted together.
fn anonymous(text: &str) -> &str {
    if text.as_bytes().get(1).is_some_and(u8::is_ascii_digit) { "name" } else { text }
}

fn line_of(message: &str) -> Option<usize> {
    message.split_once("random.f90")?.1.split(':').nth(1)?.parse().ok()
}

/// What follows `marker` in the compiler's messages, by the position of the region that they name.
fn messages<'a>(stderr: &'a str, lines: &[Range<usize>], marker: &str) -> BTreeMap<usize, Vec<&'a str>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    let parse = |message: &'a str| {
        let line = line_of(message)?;
        let without_variables = message.split_once(marker)?.1.split("; reads ").next()?.split("; writes ").next()?;
        Some((lines.iter().position(|range| range.contains(&line))?, without_variables))
    };
    for (position, text) in stderr.lines().filter_map(parse) {
        found.entry(position).or_default().push(text);
    }
    found
}

/// Runs every seed, starting the program again after each one that stops it.
fn outputs(mut seeds: &[u64], command: impl Fn() -> Command) -> BTreeMap<u64, Output> {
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

fn difference(actual: &str, expected: &str) -> Option<String> {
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
