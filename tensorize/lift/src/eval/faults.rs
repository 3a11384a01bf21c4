//! Conditions that must stop the program, carried out of the loops and branches in which they arise.

use fxla_ir::{Action, Compare, Op, Range, Reducer, Statement, Type, Unary, Value};

use super::Evaluator;
use super::sections::is_beyond;

pub struct Fault {
    pub condition: Value,
    pub message: String,
}

impl Evaluator<'_, '_> {
    /// Stops the program if `condition` holds where the operation in hand runs.
    pub(super) fn fault(&mut self, condition: Value, message: String) {
        if condition != self.graph().bool(false) {
            self.faults.push(Fault { condition, message });
        }
    }

    /// Faults on a subscript that comes from an array. The runtime checks the others from their ranges alone.
    pub(super) fn check_vector_subscript(&mut self, subscript: Value, extent: Value, array: &str) {
        let graph = &self.kernel.graph;
        let varies = |value: Value| !graph.free(value).is_empty();
        let gathers = |value: Value| varies(value) && matches!(graph.op(value), Op::Load(..));
        if !graph.reachable_through([subscript], varies).into_iter().any(gathers) {
            return;
        }
        let outside = is_beyond(self.graph(), subscript, extent);
        self.fault(outside, format!("a vector subscript of {array} is out of range"));
    }

    /// Makes the faults from `first` on hold if they do at any point of `over`.
    pub(super) fn faults_anywhere(&mut self, first: usize, over: &[Range]) {
        let graph = &mut self.kernel.graph;
        for Fault { condition, .. } in &mut self.faults[first..] {
            let (used, unused): (Vec<Range>, Vec<Range>) =
                over.iter().partition(|range| graph.uses(*condition, range.var));
            let any = if used.is_empty() { *condition } else { graph.reduce(Reducer::Or, &used, *condition) };
            let (points, zero, never) = (graph.volume(&unused), graph.int(0), graph.bool(false));
            let runs = graph.compare(Compare::Gt, points, zero);
            *condition = graph.select(runs, any, never);
        }
    }

    /// Makes the faults from `first` on hold only where `test` has this outcome.
    pub(super) fn faults_only_if(&mut self, first: usize, test: Value, outcome: bool) {
        let graph = &mut self.kernel.graph;
        let (taken, never) = (if outcome { test } else { graph.unary(Unary::Not, test) }, graph.bool(false));
        for Fault { condition, .. } in &mut self.faults[first..] {
            // A procedure's loops know of the procedure's own branches already.
            let masked = if self.inlining.frames.is_empty() { graph.only_if(*condition, taken) } else { *condition };
            *condition = graph.select(taken, masked, never);
        }
    }

    /// Adds the checks for an operation that runs once. A check makes the runtime wait for its condition, so one
    /// that reads a whole array is only worked out here, and looked at when the kernel ends.
    pub(super) fn check_faults(&mut self) {
        for Fault { condition, message } in std::mem::take(&mut self.faults) {
            let graph = &self.kernel.graph;
            if graph
                .reachable([condition])
                .into_iter()
                .any(|value| matches!(graph.op(value), Op::Reduce(..) | Op::Apply(_)))
            {
                let byte = self.graph().convert(Type::I8, condition);
                let kept = self.kernel.materialise(self.line, &[], byte);
                let fault = self.graph().convert(Type::Bool, kept);
                self.last_checks.push(Statement { line: self.line, action: Action::Check { fault, message } });
            } else if condition != self.graph().bool(false) {
                self.emit(Action::Check { fault: condition, message });
            }
        }
    }
}
