//! Checks that shapes agree. A compiled program trusts its source, but `fxla translate` takes shapes from its user.

use fxla_ir::{Binary, Compare, Value};

use super::symbol::Symbol;
use super::{Evaluator, Outcome};
use crate::Mode;
use crate::mlir::{Node, Ssa};
use crate::names::quoted;

impl<'m> Evaluator<'_, 'm> {
    /// Faults if two lists of extents differ. A scalar has none, and so conforms with anything.
    pub(super) fn conform(&mut self, left: &[Value], right: &[Value], message: impl Fn() -> String) {
        if self.lifter.mode != Mode::Translate {
            return;
        }
        for (&a, &b) in left.iter().zip(right) {
            self.require_equal(a, b, &message());
        }
    }

    /// Faults if two extents differ, in any mode.
    pub(super) fn require_equal(&mut self, a: Value, b: Value, message: &str) {
        let graph = self.graph();
        let [a, b] = [a, b].map(|extent| graph.with(extent, Binary::Max, 0));
        let differ = graph.compare(Compare::Ne, a, b);
        self.fault(differ, message.to_owned());
    }

    pub(super) fn conform_assignment(&mut self, assignment: Node<'m>) -> Outcome<()> {
        let target = assignment.operand(1);
        if self.lifter.mode == Mode::Translate
            && let (Symbol::View(value), Symbol::View(place)) =
                (self.symbol(assignment.operand(0))?, self.symbol(target)?)
        {
            let message = || format!("{} is assigned a value of another shape", quoted(target));
            self.conform(&value.extents(), &place.extents(), message);
            if self.depth == 0 {
                self.check_faults();
            }
        }
        Ok(())
    }

    /// Checks the arrays that an elemental operation reads in step with its own subscripts.
    pub(super) fn conform_operands(&mut self, elemental: Node<'m>, extents: &[Value]) -> Outcome<()> {
        if self.lifter.mode != Mode::Translate {
            return Ok(());
        }
        // flang adds an array's lower bound to the subscript.
        let follows = |(index, argument): (Ssa<'m>, Ssa<'m>)| {
            index == argument || index.defined_by("arith.addi").is_some_and(|sum| sum.operand(0) == argument)
        };
        for node in elemental.body(0) {
            let indices = match node.name() {
                "hlfir.designate" => node.group(2),
                "hlfir.apply" => node.group(1),
                _ => continue,
            };
            if indices.len() == extents.len()
                && indices.into_iter().zip(elemental.arguments(0)).all(follows)
                && let Symbol::View(operand) = self.symbol(node.operand(0))?
            {
                let message =
                    || format!("{} has another shape than the rest of its expression", quoted(node.operand(0)));
                self.conform(&operand.extents(), extents, message);
            }
        }
        Ok(())
    }
}
