//! What a launch of a schedule needs besides the modules: how many parts, which words, and how much scratch.

use std::ops::RangeInclusive;

use fxla_ir::evaluate::{Evaluator, Inputs};
use fxla_ir::{Array, ArrayId, Input, Storage, Value};
use fxla_schedule::{MIN_SHARED_WORK, Schedule};
use itertools::Itertools;

use super::phase::{TiledPhase, write_phase};

/// A schedule that has been written as StableHLO, with one module for each phase.
pub struct Tiled {
    pub phases: Vec<TiledPhase>,
    /// Kept for its arrays and expressions. Its phases have been moved out.
    schedule: Schedule,
}

impl Tiled {
    pub fn new(mut schedule: Schedule) -> Self {
        let phases = std::mem::take(&mut schedule.phases).into_iter().map(|phase| write_phase(&mut schedule, phase));
        let phases = phases.filter(|phase| phase.arrays.iter().any(|(.., is_stored)| *is_stored)).collect();
        Self { phases, schedule }
    }

    /// The arrays that a launch is given, in order.
    pub fn variables(&self) -> impl Iterator<Item = ArrayId> {
        self.schedule.variables()
    }

    pub fn array(&self, id: ArrayId) -> &Array {
        self.schedule.array(id)
    }

    /// How many of `threads` a launch should use.
    pub fn parts(&self, operands: &[i64], threads: usize) -> usize {
        self.parts_for(self.schedule.work, operands, threads)
    }

    /// The number of parts for one phase, which is below the launch's `parts` if the phase has little work.
    pub fn parts_of(&self, phase: &TiledPhase, operands: &[i64], parts: usize) -> usize {
        let own_work = phase.work.filter(|_| self.phases.len() > 1);
        own_work.map_or(parts, |work| self.parts_for(work, operands, parts))
    }

    fn parts_for(&self, work: Value, operands: &[i64], most: usize) -> usize {
        if most == 1 {
            return 1;
        }
        let work = self.sizes(operands, 1).eval(work).as_f64();
        ((2.0 * work / MIN_SHARED_WORK) as usize).clamp(1, most)
    }

    /// The contents of a phase's first parameter. `given` supplies each input.
    pub fn words(&self, phase: &TiledPhase, given: impl Fn(Input) -> i64) -> impl ExactSizeIterator<Item = i64> {
        let mut values = Evaluator::new(&self.schedule.graph, Inputs(given));
        phase.words.iter().map(move |word| values.int(*word))
    }

    /// Evaluates sizes, which depend on a stage's operands and on the number of parts.
    fn sizes(&self, operands: &[i64], parts: usize) -> Evaluator<'_, Inputs<impl Fn(Input) -> i64>> {
        let given = move |input: Input| if input == Input::Parts { parts as i64 } else { input.given(operands) };
        Evaluator::new(&self.schedule.graph, Inputs(given))
    }

    /// The temporaries that a launch must provide, with their sizes in bytes and the phases that use them.
    pub fn scratch(&self, operands: &[i64], parts: usize) -> Vec<(ArrayId, usize, RangeInclusive<usize>)> {
        let mut sizes = self.sizes(operands, parts);
        let used = self.phases.iter().flat_map(|phase| &phase.arrays).map(|(id, ..)| *id);
        let temporaries = used.filter(|id| self.array(*id).storage == Storage::Temporary).sorted().dedup();
        let describe = |id| {
            let array = self.array(id);
            let bytes = (sizes.int(array.extents[0]) as usize).saturating_mul(array.element.bytes());
            let mut users = self.phases.iter().positions(|phase| phase.arrays.iter().any(|(used, ..)| *used == id));
            let first = users.next().unwrap_or(0);
            (id, bytes, first..=users.next_back().unwrap_or(first))
        };
        temporaries.map(describe).collect()
    }
}
