//! What is known of a segment's native copy before any call, and which calls it is sure to serve at least as well as XLA
//! on the CPU.

use fxla_abi::{NativeCode, SiteFlags};
use fxla_ir::{Action, Graph, Kernel, Loop, Op, Reducer, Value};

pub(crate) struct NativeCopy {
    flags: SiteFlags,
    lines: Vec<u32>,
    /// With less work than this, in vectorised operations, a launch costs more than it can save.
    pub least_work: f64,
    /// The points of an inner loop make different numbers of trips. XLA makes the longest for all of them, and no sample
    /// can be trusted to find how long that is.
    pub is_ragged: bool,
}

impl NativeCopy {
    /// `kernel` is as it was linked, and not a template's.
    pub fn new(kernel: &Kernel, flags: SiteFlags) -> Self {
        let lines = kernel.lines();
        let least_work = |position| match flags.native_code(position) {
            NativeCode::Shared | NativeCode::SharedLoop => 6e6,
            NativeCode::Serial | NativeCode::SerialLoop => 1.5e6,
            NativeCode::Temporary | NativeCode::Product => 4e5,
            NativeCode::Library => 6e4,
        };
        let least_work = (0..lines.len()).map(least_work).fold(f64::MAX, f64::min);
        // Work is counted as if every branch were taken.
        let least_work =
            least_work * kernel.native_work_per_point() / kernel.likely_work_per_point().fold(2.0, f64::max);
        Self { flags, lines, least_work, is_ragged: is_ragged(kernel) }
    }

    pub(super) fn code(&self, line: u32) -> NativeCode {
        self.flags.native_code(self.lines.partition_point(|earlier| *earlier < line))
    }
}

fn is_ragged(kernel: &Kernel) -> bool {
    let graph = &kernel.graph;
    kernel.statements.iter().any(|statement| {
        let values = statement.action.values();
        let trips = match &statement.action {
            Action::Store(store) => graph.ranges_in(&store.over, values.clone()).iter().map(|it| it.extent).collect(),
            Action::Repeat { trips } => vec![*trips],
            _ => Vec::new(),
        };
        let is_longest = |value| matches!(graph.op(value), Op::Reduce(Reducer::Max, ..));
        let is_uneven = |value| matches!(graph.op(value), Op::Loop(inner) if ends_unevenly(graph, inner));
        graph.reachable(trips).into_iter().any(is_longest) || graph.reachable(values).into_iter().any(is_uneven)
    })
}

/// Whether a loop's test depends on the point at which the loop runs.
fn ends_unevenly(graph: &Graph, inner: &Loop) -> bool {
    let mut deciding: Vec<Value> = vec![inner.proceed];
    let mut is_seen = vec![false; inner.vars.len()];
    while let Some(value) = deciding.pop() {
        for var in graph.free(value) {
            let Some(at) = inner.vars.iter().position(|own| own == var) else { return true };
            if !std::mem::replace(&mut is_seen[at], true) {
                deciding.extend([inner.first[at], inner.next[at]]);
            }
        }
    }
    false
}
