//! Decides from one call's numbers whether a bounds check can be left out, or can wait until after its store.

use std::sync::PoisonError;

use fxla_ir::analysis::Interval;
use fxla_ir::evaluate::{Evaluator, Source};
use fxla_ir::{Graph, Value};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::before::MemoryBefore;
use crate::bounds_check::{BoundsCheck, LastSubscript};
use crate::strays::{interval, never_holds};

/// A subscript whose interval reaches this far is bounded only by its type.
const UNBOUNDED: i128 = 1 << 30;

impl BoundsCheck {
    /// Whether the store may run, on clamped subscripts, before the check's outcome is known. The store can then share
    /// a stage with the statements around it.
    pub fn may_wait(&self, memory: &MemoryBefore) -> bool {
        self.is_plain_gather && !self.dimensions.iter().any(|(array, _)| memory.is_open(*array))
    }

    /// Whether the store is worth making ahead of the outcome, in the same pass as the check, at the risk of making it
    /// again for an open array that turns out longer. An array declared as `x(*)` or `x(1)` is sure to.
    pub fn may_run_ahead(&self, memory: &MemoryBefore) -> bool {
        let has_real_extent =
            |array| memory.view(array).and_then(|view| view.dims.last()).is_some_and(|last| last.extent > 1);
        self.is_repeatable
            && !memory.host.is_separate()
            && self.dimensions.iter().all(|(array, _)| !memory.is_open(*array) || has_real_extent(*array))
    }

    /// Whether the numbers of this call show that nothing strays.
    pub fn is_needless(&self, graph: &Graph, values: &mut Evaluator<MemoryBefore>) -> bool {
        self.extend_open_arrays(graph, values);
        let mut last = self.last_proof.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((numbers, is_proved)) = &*last
            && numbers.iter().all(|&(value, number)| number.is_none_or(|number| values.int(value) == number))
        {
            return *is_proved;
        }
        let mut numbers = Vec::new();
        let mut seen = FxHashMap::default();
        let is_proved = never_holds(graph, self.strays, &self.carriers, &mut |value| {
            *seen.entry(value).or_insert_with(|| numbers.push_mut((value, evaluate_if_cheap(graph, values, value))).1)
        });
        *last = Some((numbers, is_proved));
        is_proved
    }

    /// Records how far each open array is used, where the ranges tell, which saves measuring that on the device.
    fn extend_open_arrays(&self, graph: &Graph, values: &mut Evaluator<MemoryBefore>) {
        for &LastSubscript { array, value, is_exact } in &self.last_subscripts {
            let is_assumed = values.source.view(array).is_some_and(|view| view.elements() < 0);
            if !(is_assumed || is_exact && values.source.is_open(array)) {
                continue;
            }
            let mut known = |value| evaluate_if_cheap(graph, values, value);
            let used = self.ranges.iter().filter(|range| graph.uses(value, range.var));
            let vars = used.filter_map(|range| Some((range.var, Interval::new(0, known(range.extent)? - 1))));
            let vars = vars.collect_vec();
            let last = interval(graph, &vars, value, &mut known).high;
            if last < UNBOUNDED && vars.iter().all(|(_, taken)| taken.high >= 0) {
                values.source.extend(array, last as i64 + 1);
            }
        }
    }
}

/// Evaluates a value that has no variables. `None` if that would take a loop or a pass over an array.
fn evaluate_if_cheap(graph: &Graph, values: &mut Evaluator<MemoryBefore>, value: Value) -> Option<i64> {
    let is_costly = |part: Value| graph.is_control(part) || graph.op(part).is_aggregate();
    let parts = graph.reachable_through([value], |part| !is_costly(part));
    (!parts.into_iter().any(is_costly)).then(|| values.int(value))
}
