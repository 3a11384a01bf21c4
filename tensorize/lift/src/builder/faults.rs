//! Faults: conditions under which the program must stop.
//!
//! A fault may arise inside a loop or a branch, where the kernel cannot have a check. Each enclosing construct rewrites
//! the fault's condition as it ends, and the fault becomes a check once it is outside them all.

use fxla_ir::{Action, Binary, Compare, Graph, Op, Range, Reducer, Statement, Type, Value};
use itertools::Itertools;

use super::Builder;
use crate::mode::Mode;
use crate::symbolic::{offset, point};

/// A condition under which the program stops with a message.
pub struct Fault {
    pub condition: Value,
    /// The exit status where the condition holds: an `i32` from 0 to 255.
    pub status: Value,
    pub message: String,
}

/// The operand of `Action::Check` for a fault with this condition and exit status.
pub fn fault_value(graph: &mut Graph, condition: Value, status: Value) -> Value {
    if graph.as_int(status) == Some(1) {
        return condition;
    }
    // A check passes if its operand is zero. The bit above the status makes a status of zero fail too.
    let marked = graph.with(status, Binary::Or, 0x100);
    let zero = graph.number(Type::I32, 0);
    graph.select(condition, marked, zero)
}

/// The status at the first point of `over` where `condition` holds.
fn first_status(graph: &mut Graph, over: &[Range], condition: Value, status: Value) -> Value {
    let is_used = |range: &Range| graph.uses(condition, range.var) || graph.uses(status, range.var);
    let over = over.iter().copied().filter(is_used).collect_vec();
    let here = point(graph, &over);
    let extents = over.iter().map(|range| range.extent).collect_vec();
    let position = offset(graph, &here, &extents);
    let status = graph.convert(Type::I64, status);
    let high = graph.with(position, Binary::Mul, 0x100);
    let key = graph.add(high, status);
    let none = graph.int(i64::MAX);
    let key = graph.select(condition, key, none);
    let first = graph.reduce(Reducer::Min, &over, key);
    let status = graph.with(first, Binary::And, 0xFF);
    graph.convert(Type::I32, status)
}

impl Builder {
    /// Stops the program if `condition` holds where the current operation runs.
    pub fn fault(&mut self, condition: Value, message: String) {
        let status = self.graph().number(Type::I32, 1);
        self.fault_with(condition, status, message);
    }

    /// As [`Self::fault`], with an exit status other than one.
    pub fn fault_with(&mut self, condition: Value, status: Value, message: String) {
        if condition != self.graph().bool(false) {
            self.faults.push(Fault { condition, status, message });
        }
    }

    /// Faults if two extents differ.
    pub fn require_equal(&mut self, a: Value, b: Value, message: &str) {
        let graph = self.graph();
        let [a, b] = [a, b].map(|extent| graph.with(extent, Binary::Max, 0));
        let differ = graph.compare(Compare::Ne, a, b);
        self.fault(differ, message.to_owned());
    }

    /// Faults if two lists of extents differ. A scalar has no extents, and conforms with anything. A compiled program
    /// trusts its source, so only `fxla translate`, which takes shapes from its user, gets the check.
    pub fn conform(&mut self, left: &[Value], right: &[Value], message: impl Fn() -> String) {
        if self.mode != Mode::Translate {
            return;
        }
        for (&a, &b) in left.iter().zip(right) {
            self.require_equal(a, b, &message());
        }
    }

    /// Makes each fault from `first` on hold if it does at any point of `over`.
    pub fn faults_anywhere(&mut self, first: usize, over: &[Range]) {
        let graph = &mut self.kernel.graph;
        for Fault { condition, status, .. } in &mut self.faults[first..] {
            if over.iter().any(|range| graph.uses(*status, range.var)) {
                *status = first_status(graph, over, *condition, *status);
            }
            let (used, unused): (Vec<Range>, Vec<Range>) =
                over.iter().partition(|range| graph.uses(*condition, range.var));
            let any = if used.is_empty() { *condition } else { graph.reduce(Reducer::Or, &used, *condition) };
            let points = graph.volume(&unused);
            let zero = graph.int(0);
            let never = graph.bool(false);
            let runs = graph.compare(Compare::Gt, points, zero);
            *condition = graph.select(runs, any, never);
        }
    }

    /// Makes the faults from `first` on hold only where `taken` does. The loops in their conditions are made to run
    /// only there too, unless they are `guarded` already.
    pub fn restrict_faults(&mut self, first: usize, taken: Value, guarded: bool) {
        let graph = &mut self.kernel.graph;
        let never = graph.bool(false);
        for Fault { condition, status, .. } in &mut self.faults[first..] {
            if !guarded {
                [*condition, *status] = [*condition, *status].map(|value| graph.only_if(value, taken));
            }
            *condition = graph.select(taken, *condition, never);
        }
    }

    /// Turns the pending faults into checks. A check makes the runtime wait for its condition, so a condition that
    /// reads a whole array is only computed here, and is checked when the kernel ends.
    pub fn check_faults(&mut self) {
        for Fault { condition, mut status, message } in std::mem::take(&mut self.faults) {
            let graph = &self.kernel.graph;
            if graph
                .reachable([condition, status])
                .into_iter()
                .any(|value| matches!(graph.op(value), Op::Reduce(..) | Op::Apply(_)))
            {
                let byte = self.graph().convert(Type::I8, condition);
                let kept = self.materialise(&[], byte);
                let stops = self.graph().convert(Type::Bool, kept);
                if self.kernel.graph.as_const(status).is_none() {
                    let zero = self.graph().number(Type::I32, 0);
                    let if_needed = self.graph().insert(Op::Rarely(stops, status, zero));
                    status = self.materialise(&[], if_needed);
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
