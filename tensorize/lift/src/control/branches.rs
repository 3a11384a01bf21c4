//! Regions and branches. Both sides of a branch are evaluated, and a selection picks between their outcomes.

use fxla_ir::{Unary, Value};

use super::Evaluator;
use crate::fir::Node;
use crate::refusal::Outcome;
use crate::symbolic::{Symbol, either};

impl Evaluator<'_> {
    /// Runs a region that may run many times or never, and returns what its terminator yields.
    pub(super) fn region(&mut self, node: Node, region: usize) -> Outcome<Vec<Symbol>> {
        self.memory.around.depth += 1;
        let end = if node.blocks(region).len() > 1 {
            Some(self.follow_jumps(node, region)?)
        } else {
            let mut body: Vec<Node> = node.operations(region).collect();
            let end = body.pop();
            body.into_iter().try_for_each(|node| self.execute(node))?;
            end
        };
        self.memory.around.depth -= 1;
        end.map(Node::operands).unwrap_or_default().into_iter().map(|value| self.memory.symbol(value)).collect()
    }

    pub(super) fn branch(&mut self, node: Node) -> Outcome<Vec<Symbol>> {
        let condition = self.memory.scalar(node.operand(0))?;
        if let Some(known) = self.memory.builder.kernel.graph.as_const(condition) {
            return self.region(node, usize::from(!known.is_true()));
        }
        let before = self.memory.locals.clone();
        let then = self.under(condition, |this| this.region(node, 0))?;
        let locals_then = self.memory.restore(before);
        let opposite = self.graph().unary(Unary::Not, condition);
        let otherwise = self.under(opposite, |this| this.region(node, 1))?;
        self.memory.merge_state(condition, locals_then)?;
        then.into_iter().zip(otherwise).map(|(a, b)| either(self.graph(), condition, a, b)).collect()
    }

    /// Evaluates what the program runs only where `condition` holds.
    pub(super) fn under<T>(&mut self, condition: Value, run: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        let faults = self.memory.builder.faults.len();
        self.inlining.path.push(condition);
        let outcome = run(self)?;
        self.inlining.path.pop();
        self.faults_only_if(faults, condition);
        Ok(outcome)
    }

    /// Makes the faults from `first` on hold only where `taken` does.
    pub(super) fn faults_only_if(&mut self, first: usize, taken: Value) {
        // The loops of a procedure are told of the procedure's branches by `is_reached`.
        let in_procedure = !self.inlining.frames.is_empty();
        self.memory.builder.restrict_faults(first, taken, in_procedure);
    }

    /// Whether the program reaches the current operation. A device evaluates the operation either way, so a loop must
    /// have this in its condition, or it might never end.
    pub(super) fn is_reached(&mut self) -> Value {
        let graph = &mut self.memory.builder.kernel.graph;
        let first = self.inlining.frames.first().map_or(self.memory.builder.faults.len(), |frame| frame.faults);
        let going: Vec<Value> =
            self.memory.builder.faults[first..].iter().map(|f| graph.unary(Unary::Not, f.condition)).collect();
        self.inlining.path.iter().chain(&going).fold(graph.bool(true), |all, &condition| graph.and(all, condition))
    }
}
