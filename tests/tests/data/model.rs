//! Random sequences of directives, host writes and regions, against a plain model of OpenMP's rules.

use std::fs::File;
use std::ops::Range;

use fxla_tests::finish;
use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::{DISCRETE, fixture};

/// In the order of the codes in `fixtures/data/directives.f90`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Code {
    EndData,
    Enter,
    EnterAlways,
    AllocateAndUpdate,
    Exit,
    ExitAlways,
    Release,
    Delete,
    UpdateTo,
    UpdateFrom,
    HostWrite,
    Lifted,
    LiftedImplicit,
    LiftedTo,
    LiftedAlways,
    Native,
    NativeImplicit,
    BeginData,
}
use Code::*;

#[derive(Clone, Debug)]
struct Operation {
    code: Code,
    array: usize,
    range: Range<usize>,
    step: usize,
    value: i64,
}

struct Mapped {
    range: Range<usize>,
    count: u32,
}

struct Array {
    host: Vec<i64>,
    device: Vec<i64>,
    mapped: Vec<Mapped>,
}

impl Array {
    fn new(length: usize, factor: i64) -> Self {
        let host = (1..=length as i64).map(|i| factor * i % 1009).collect();
        Self { host, device: vec![0; length], mapped: Vec::new() }
    }

    fn find(&self, range: &Range<usize>) -> Option<usize> {
        self.mapped.iter().position(|mapped| mapped.range.start <= range.start && range.end <= mapped.range.end)
    }

    /// A directive may not name storage of which only a part is mapped.
    fn may_name(&self, range: &Range<usize>) -> bool {
        let is_apart = |mapped: &Mapped| mapped.range.end <= range.start || range.end <= mapped.range.start;
        self.find(range).is_some() || self.mapped.iter().all(is_apart)
    }

    fn map(&mut self, range: &Range<usize>, always: bool) {
        if always || self.find(range).is_none() {
            self.device[range.clone()].copy_from_slice(&self.host[range.clone()]);
        }
        match self.find(range) {
            Some(position) => self.mapped[position].count += 1,
            None => self.mapped.push(Mapped { range: range.clone(), count: 1 }),
        }
    }

    /// `how` is one of the four ways to exit.
    fn unmap(&mut self, range: &Range<usize>, how: Code) {
        let Some(position) = self.find(range) else { return };
        let count = &mut self.mapped[position].count;
        *count = if how == Delete { 0 } else { *count - 1 };
        if how == ExitAlways || how == Exit && *count == 0 {
            self.host[range.clone()].copy_from_slice(&self.device[range.clone()]);
        }
        self.mapped.retain(|mapped| mapped.count > 0);
    }

    fn report(&self) -> String {
        let checksum: i64 = (1..).zip(&self.host).map(|(position, value)| position * value).sum();
        let starts = (0..self.host.len()).step_by(self.host.len() / 3);
        format!("{checksum} {}", starts.map(|start| u8::from(self.find(&(start..start + 1)).is_some())).join(" "))
    }
}

/// False, with nothing changed, if OpenMP does not allow the operation now.
fn perform(operation: &Operation, x: &mut Array, y: &mut Array) -> bool {
    let Operation { code, ref range, step, value, .. } = *operation;
    let (uses_y, is_implicit) = (matches!(code, Lifted | Native), matches!(code, LiftedImplicit | NativeImplicit));
    let has_one_part = x.mapped.is_empty() || x.mapped.len() == 1 && x.find(range).is_some();
    if !x.may_name(range) || uses_y && !y.may_name(range) || is_implicit && !has_one_part {
        return false;
    }
    let section = range.clone().step_by(step);
    match code {
        Enter | EnterAlways | AllocateAndUpdate | BeginData => {
            x.map(range, matches!(code, EnterAlways | AllocateAndUpdate))
        }
        Exit | ExitAlways | Release | Delete => x.unmap(range, code),
        EndData => x.unmap(range, Exit),
        UpdateTo | UpdateFrom if x.find(range).is_none() => {}
        UpdateTo => section.for_each(|i| x.device[i] = x.host[i]),
        UpdateFrom => section.for_each(|i| x.host[i] = x.device[i]),
        HostWrite => section.for_each(|i| x.host[i] = (3 * x.host[i] + value) % 1009),
        Lifted | LiftedImplicit | LiftedTo | LiftedAlways | Native | NativeImplicit => {
            x.map(range, code == LiftedAlways);
            let other = if y.find(range).is_some() { &y.device } else { &y.host };
            section.for_each(|i| x.device[i] = (3 * x.device[i] + i64::from(uses_y) * other[i] + value) % 1009);
            let how = match code {
                LiftedTo => Release,
                LiftedAlways => ExitAlways,
                _ => Exit,
            };
            x.unmap(range, how);
        }
    }
    true
}

/// The program's input for those operations that are allowed, and the output that it must give.
fn script(third: usize, operations: Vec<Operation>) -> (String, String) {
    let mut arrays = [Array::new(3 * third, 1), Array::new(3 * third, 7)];
    let mut input = format!("{third}\n");
    let mut output = String::new();
    let mut open = Vec::<Operation>::new();
    let ends = vec![Operation { code: EndData, ..operations[0].clone() }; operations.len()];
    for mut operation in operations.into_iter().chain(ends) {
        if operation.code == EndData {
            let Some(begin) = open.pop() else { continue };
            operation = Operation { code: EndData, ..begin };
        }
        let Operation { code, array, range, step, value } = operation.clone();
        // A construct's end must be able to name its section, so what is unmapped early stays so.
        let meets =
            |begin: &Operation| begin.array == array && range.start < begin.range.end && begin.range.start < range.end;
        let cuts = |begin: &Operation| meets(begin) && arrays[array].find(&begin.range).is_none();
        if matches!(code, Enter | EnterAlways | AllocateAndUpdate | BeginData) && open.iter().any(cuts) {
            continue;
        }
        let [x, y] = arrays.get_disjoint_mut([array, 1 - array]).unwrap();
        if perform(&operation, x, y) {
            input += &format!("{} {array} {} {} {step} {value}\n", code as u8, range.start + 1, range.end);
            match code {
                BeginData => open.push(operation),
                _ => output += &format!("{} {}\n", arrays[0].report(), arrays[1].report()),
            }
        }
    }
    (input, output)
}

fn operation(third: usize) -> impl Strategy<Value = Operation> {
    let codes = vec![
        EndData,
        Enter,
        EnterAlways,
        AllocateAndUpdate,
        Exit,
        ExitAlways,
        Release,
        Delete,
        UpdateTo,
        UpdateFrom,
        HostWrite,
        Lifted,
        LiftedImplicit,
        LiftedTo,
        LiftedAlways,
        Native,
        NativeImplicit,
        BeginData,
    ];
    let ranges = vec![0..3, 0..3, 0..2, 1..3, 0..1, 1..2, 2..3];
    (prop::sample::select(codes), 0..2usize, prop::sample::select(ranges), 1..3usize, 0..1009i64).prop_map(
        move |(code, array, thirds, step, value)| Operation {
            code,
            array,
            range: thirds.start * third..thirds.end * third,
            step,
            value,
        },
    )
}

fn check(third: usize, cases: u32) {
    let program = fixture("directives");
    for offload in ["mandatory", "default"] {
        let config = Config {
            cases,
            rng_seed: RngSeed::Fixed(third as u64),
            failure_persistence: None,
            max_shrink_iters: 300,
            ..Config::default()
        };
        let outcome = TestRunner::new(config).run(&prop::collection::vec(operation(third), 1..200), |operations| {
            let (input, expected) = script(third, operations);
            let mut command = program.command(&[
                DISCRETE,
                ("OMP_TARGET_OFFLOAD", offload),
                ("XLA_FLAGS", ""),
                ("OMP_NUM_THREADS", "2"),
                ("FXLA_CACHE_DIR", offload),
            ]);
            let outcome = finish(command.stdin(File::open(program.sandbox.write("input", &input)).unwrap()));
            prop_assert_eq!(
                (outcome.code, &outcome.stderr[..], outcome.stdout),
                (Some(0), "", expected),
                "input:\n{}",
                input
            );
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("{offload}: {failure}"));
        let has_compiled = program.sandbox.path(offload).exists();
        assert_eq!(has_compiled, offload == "mandatory" || third > 1000, "{offload}");
    }
}

#[test]
fn small_arrays_follow_openmps_rules() {
    check(5, 16);
}

#[test]
fn large_arrays_follow_openmps_rules() {
    check(40_001, 8);
}
