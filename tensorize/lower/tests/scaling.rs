//! What each of many threads would do under a schedule, by counting its lanes.

use std::ops::Range;

use fxla_ir::evaluate::{Evaluator, Inputs, Source};
use fxla_ir::{ArrayId, FlatKernel, Input, Scalar, Storage, Type};
use fxla_lower::{Target, passes};
use fxla_schedule::{Body, Lanes, Phase, Schedule, Step, schedule};
use itertools::Itertools;

/// The extents that a kernel takes as `operand(1)` and `operand(2)`.
const OPERANDS: [i64; 3] = [0, 256, 6];

/// One thread's part of one phase.
#[derive(Default)]
struct Share {
    lanes: i64,
    writes: Vec<(ArrayId, Range<i64>)>,
}

impl Share {
    fn of(schedule: &Schedule, phase: &Phase, part: i64, parts: i64) -> Self {
        let Body::Steps(steps) = &phase.body else { panic!("a library shares its own work") };
        let given = |input| match input {
            Input::Part => part,
            Input::Parts => parts,
            _ => input.given(&OPERANDS),
        };
        let mut share = Self::default();
        if phase.is_parallel || part == 0 {
            share.count(schedule, steps, &mut Evaluator::new(&schedule.graph, Inputs(given)));
        }
        share
    }

    fn count(&mut self, schedule: &Schedule, steps: &[Step], values: &mut Evaluator<impl Source>) {
        let points = |lanes: &Lanes| lanes.iter().map(|(_, extent)| extent).product::<i64>();
        for step in steps {
            match step {
                Step::For { var, from, to, body } => {
                    for index in values.int(*from)..values.int(*to) {
                        values.bind(*var, Scalar::of(Type::I64, index));
                        self.count(schedule, body, values);
                    }
                }
                Step::While { .. } => panic!("only the data knows these trips"),
                Step::Write { lanes, array, start, .. } => self.write(*array, values.int(*start), points(lanes)),
                Step::WriteUncached { local, array, start } => {
                    self.write(*array, values.int(*start), values.int(schedule.array(*local).extents[0]))
                }
                Step::WriteApart { lanes, .. } | Step::Fold { lanes, .. } => self.lanes += points(lanes),
            }
        }
    }

    fn write(&mut self, array: ArrayId, start: i64, lanes: i64) {
        self.lanes += lanes;
        self.writes.push((array, start..start + lanes));
    }

    /// From the first element of `array` that is written to just past the last.
    fn span(&self, array: ArrayId) -> Option<Range<i64>> {
        let spans = self.writes.iter().filter(|(written, _)| *written == array).map(|(_, span)| span.clone());
        spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }
}

fn scheduled(statement: &str, threads: i64) -> Schedule {
    let arrays = (0..2).map(|id| format!("  a{id} \"x\": f64[extent(a{id}, 0)] variable\n")).join("");
    let text = format!("flat kernel \"step\" in \"test.f90\" contract\n{arrays}  line 1: {statement}\n");
    let mut kernel: FlatKernel = text.parse().unwrap();
    passes(Target::Tiled { threads: threads as usize }).iter().for_each(|pass| (pass.run)(&mut kernel));
    schedule(kernel, threads)
}

/// For each phase, each thread's share.
fn shares(schedule: &Schedule, threads: i64) -> Vec<Vec<Share>> {
    let of = |phase| (0..threads).map(|part| Share::of(schedule, phase, part, threads)).collect();
    schedule.phases.iter().map(of).collect()
}

/// A stencil on the inside of an array of 132 x 132 planes.
fn box_of(extents: &str) -> String {
    let at = "k0 + k1 * 132 + k2 * 17424";
    format!("for {{{extents}}} a0[{at}] = a1[{at}] + a1[{at} + 132]")
}

/// A phase lasts as long as its busiest thread, so this also fails if serial work grows with the threads.
#[test]
fn many_threads_are_kept_busy() {
    let statements = [
        "for {k0 < 1000003} a0[k0] = a1[k0] + 1.0".to_owned(),
        box_of("k0 < 130, k1 < 130, k2 < 130"),
        box_of("k0 < 130, k1 < 130, k2 < 3"),
        box_of("k0 < 130, k1 < operand(1), k2 < operand(2)"),
        "for {k0 < 500000, k1 < 3} a0[k0 + k1 * 500002] = a1[k0 + k1 * 500002]".to_owned(),
        "for {k0 < 3, k1 < 200000} a0[k0 + k1 * 5] = a1[k0 + k1 * 5 + 1]".to_owned(),
        "a0[0] = sum{k0 < 4000037}(a1[k0])".to_owned(),
        "a0[0] = max{k0 < 1000, k1 < 700, k2 < 5}(a1[k0 + k1 * 1002 + k2 * 1004004])".to_owned(),
        "for {k0 < 3} a0[k0] = sum{k1 < 30000001}(a1[k0 + k1 * 3])".to_owned(),
        "for {k0 < 5} a0[k0] = sum{k1 < 1000003}(a1[k1 + k0 * 1000003])".to_owned(),
        "for {k0 < 200} a0[k0] = sum{k1 < 100003}(a1[k0 + k1 * 200])".to_owned(),
        "for {k0 < 3001} a0[k0] = sum{k1 < 3001}(a1[k0] * a1[k1])".to_owned(),
        "for {k0 < 500, k1 < 4000} a0[k0 + k1 * 502 + 502] = a0[k0 + k1 * 502] + a0[k0 + k1 * 502 + 1004]".to_owned(),
    ];
    let mut failures = Vec::new();
    for (statement, threads) in statements.iter().cartesian_product([16, 128]) {
        let phases = shares(&scheduled(statement, threads), threads);
        let total: i64 = phases.iter().flatten().map(|share| share.lanes).sum();
        let longest: i64 = phases.iter().filter_map(|phase| phase.iter().map(|share| share.lanes).max()).sum();
        let busy = total as f64 / (longest * threads) as f64;
        failures.extend((busy < 0.7).then(|| format!("{threads} threads are {busy:.2} busy with {statement}")));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_thread_keeps_its_part_of_an_array_from_region_to_region() {
    for threads in [16, 128] {
        let spans = |statement: &str| {
            let phase = shares(&scheduled(statement, threads), threads).remove(0);
            phase.iter().map(|share| share.span(ArrayId(0)).unwrap()).collect_vec()
        };
        let whole = spans("for {k0 < 2265120} a0[k0] = 0.0");
        let inside = spans(&box_of("k0 < 130, k1 < 130, k2 < 130"));
        let common = whole.iter().zip(&inside).map(|(a, b)| (a.end.min(b.end) - a.start.max(b.start)).max(0));
        let kept = common.sum::<i64>() as f64 / inside.iter().map(|span| span.end - span.start).sum::<i64>() as f64;
        assert!(kept > 0.8, "{kept:.2} of the array stays with the same one of {threads} threads");
    }
}

/// Scratch is mapped untouched, so a page lies near the thread that writes it first.
#[test]
fn each_thread_writes_one_stretch_of_scratch() {
    let statements = [
        "for {k0 < 500, k1 < 4000} a0[k0 + k1 * 502 + 502] = a0[k0 + k1 * 502] + a0[k0 + k1 * 502 + 1004]",
        "for {k0 < 1048576} a0[k0] = a0[1048575 - k0]",
        "for {k0 < 200} a0[k0] = sum{k1 < 100003}(a1[k0 + k1 * 200])",
    ];
    for (statement, threads) in statements.into_iter().cartesian_product([16, 128]) {
        let schedule = scheduled(statement, threads);
        let first = shares(&schedule, threads).remove(0);
        let scratch = (0..).map(ArrayId).zip(&schedule.arrays).find(|(_, array)| array.storage == Storage::Temporary);
        let spans = first.iter().map(|share| share.span(scratch.unwrap().0).unwrap());
        assert!(spans.tuple_windows().all(|(a, b)| a.end <= b.start), "{statement} on {threads} threads");
    }
}
