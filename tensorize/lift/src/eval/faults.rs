//! Conditions that must stop the program, carried out of the loops and branches in which they arise.

use fxla_ir::{Action, Binary, Compare, Graph, Op, Range, Reducer, Statement, Storage, Type, Unary, Value};
use itertools::Itertools;

use super::sections::is_beyond;
use super::symbol::{View, offset, point};
use super::{Evaluator, linear};
use crate::mlir::Ssa;

pub struct Fault {
    pub condition: Value,
    /// The exit status where the condition holds: an `i32` from 0 to 255.
    pub status: Value,
    pub message: String,
}

/// What a check is given for a fault.
pub fn fault_value(graph: &mut Graph, condition: Value, status: Value) -> Value {
    if graph.as_int(status) == Some(1) {
        return condition;
    }
    // The bit above the status keeps one of zero from passing the check.
    let (marked, zero) = (graph.with(status, Binary::Or, 0x100), graph.number(Type::I32, 0));
    graph.select(condition, marked, zero)
}

/// The status at the first point of `over` where `condition` holds.
fn first_status(graph: &mut Graph, over: &[Range], condition: Value, status: Value) -> Value {
    let is_used = |range: &Range| graph.uses(condition, range.var) || graph.uses(status, range.var);
    let over = over.iter().copied().filter(is_used).collect_vec();
    let (here, extents) = (point(graph, &over), over.iter().map(|range| range.extent).collect_vec());
    let (position, status) = (offset(graph, &here, &extents), graph.convert(Type::I64, status));
    let high = graph.with(position, Binary::Mul, 0x100);
    let (key, none) = (graph.add(high, status), graph.int(i64::MAX));
    let key = graph.select(condition, key, none);
    let first = graph.reduce(Reducer::Min, &over, key);
    let status = graph.with(first, Binary::And, 0xFF);
    graph.convert(Type::I32, status)
}

impl<'m> Evaluator<'_, 'm> {
    /// Stops the program if `condition` holds where the operation in hand runs.
    pub(super) fn fault(&mut self, condition: Value, message: String) {
        let status = self.graph().number(Type::I32, 1);
        self.fault_with(condition, status, message);
    }

    pub(super) fn fault_with(&mut self, condition: Value, status: Value, message: String) {
        if condition != self.graph().bool(false) {
            self.faults.push(Fault { condition, status, message });
        }
    }

    /// Faults on a subscript along one range of `array`, unless the runtime sees the access and checks it. A local
    /// array or an expression never reaches memory.
    pub(super) fn check_subscript(&mut self, array: Ssa<'m>, view: &View, along: &Range, subscript: Value, name: &str) {
        let graph = &self.kernel.graph;
        let varies = |value: Value| !graph.free(value).is_empty();
        let gathers = |value: Value| varies(value) && matches!(graph.op(value), Op::Load(..));
        let is_checked_here = match *graph.op(view.element) {
            // Following a loop's own variable would keep the loop from becoming an array expression.
            _ if self.part_of_local(view).is_some() => !varies(subscript) || !linear::is_affine(graph, subscript),
            Op::Load(array, ..)
                if !matches!(self.kernel.array(array).storage, Storage::Temporary | Storage::Argument(_)) =>
            {
                false
            }
            _ => graph.reachable_through([subscript], varies).into_iter().any(gathers),
        };
        if is_checked_here {
            let is_open = view.over.last() == Some(along) && self.lifter.is_sequence_dummy(array);
            let extent = if is_open { self.graph().int(-1) } else { along.extent };
            let outside = is_beyond(self.graph(), subscript, extent);
            self.fault(outside, format!("a subscript of {name} is out of range"));
        }
    }

    /// Makes the faults from `first` on hold if they do at any point of `over`.
    pub(super) fn faults_anywhere(&mut self, first: usize, over: &[Range]) {
        let graph = &mut self.kernel.graph;
        for Fault { condition, status, .. } in &mut self.faults[first..] {
            if over.iter().any(|range| graph.uses(*status, range.var)) {
                *status = first_status(graph, over, *condition, *status);
            }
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
        for Fault { condition, status, .. } in &mut self.faults[first..] {
            // A procedure's loops know of the procedure's own branches already.
            if self.inlining.frames.is_empty() {
                [*condition, *status] = [*condition, *status].map(|value| graph.only_if(value, taken));
            }
            *condition = graph.select(taken, *condition, never);
        }
    }

    /// Adds the checks for an operation that runs once. A check makes the runtime wait for its condition, so one
    /// that reads a whole array is only worked out here, and looked at when the kernel ends.
    pub(super) fn check_faults(&mut self) {
        for Fault { condition, mut status, message } in std::mem::take(&mut self.faults) {
            let graph = &self.kernel.graph;
            if graph
                .reachable([condition, status])
                .into_iter()
                .any(|value| matches!(graph.op(value), Op::Reduce(..) | Op::Apply(_)))
            {
                let byte = self.graph().convert(Type::I8, condition);
                let kept = self.kernel.materialise(self.line, &[], byte);
                let stops = self.graph().convert(Type::Bool, kept);
                if self.kernel.graph.as_const(status).is_none() {
                    let zero = self.graph().number(Type::I32, 0);
                    let if_needed = self.graph().insert(Op::Rarely(stops, status, zero));
                    status = self.kernel.materialise(self.line, &[], if_needed);
                }
                let fault = fault_value(self.graph(), stops, status);
                self.last_checks.push(Statement { line: self.line, action: Action::Check { fault, message } });
            } else if condition != self.graph().bool(false) {
                let fault = fault_value(self.graph(), condition, status);
                self.emit(Action::Check { fault, message });
            }
        }
    }
}
