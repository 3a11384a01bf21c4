//! Elementwise array expressions. The body of an `hlfir.elemental` is evaluated once, on symbolic subscripts.

use fxla_fir::operands::DESIGNATE_SUBSCRIPTS;
use fxla_ir::{Binary, Range, Value};

use super::Evaluator;
use crate::fir::{Node, Ssa, quoted};
use crate::mode::Mode;
use crate::refusal::{Outcome, refuse};
use crate::symbolic::{Symbol, point, ranges};

impl Evaluator<'_> {
    pub(super) fn elemental(&mut self, node: Node) -> Outcome<Symbol> {
        self.module.element_type(node.result())?;
        let extents = self.memory.shape(node.operand(0))?.extents;
        let over = self.bind_subscripts(node, &extents);
        // What one element leaves in a local must be seen neither by another element nor by the code that follows.
        let before = self.memory.locals.clone();
        let faults = self.memory.builder.faults.len();
        let yielded = self.region(node, 0)?;
        self.faults_under_mask(faults, node, &over)?;
        self.memory.builder.faults_anywhere(faults, &over);
        self.conform_operands(node, &extents)?;
        for (now, before) in self.memory.locals.iter_mut().zip(before) {
            match (&now, before) {
                (Some(now), Some(before)) if now.symbol == before.symbol => {}
                (_, None) => *now = None,
                _ => return refuse("its elements depend on each other"),
            }
        }
        match yielded[..] {
            [Symbol::Scalar(element)] => Ok(Symbol::array(self.graph(), over, element)),
            _ => refuse("its elements are not numbers"),
        }
    }

    /// Makes ranges with these extents, and binds the arguments of the body of `node` to subscripts over them.
    pub(super) fn bind_subscripts(&mut self, node: Node, extents: &[Value]) -> Vec<Range> {
        let over = ranges(self.graph(), extents);
        for (argument, position) in node.arguments(0).into_iter().zip(point(self.graph(), &over)) {
            let subscript = self.graph().with(position, Binary::Add, 1);
            self.memory.bind(argument, Symbol::Scalar(subscript));
        }
        over
    }

    /// For `fxla translate`, checks the shape of each array that an elemental operation reads at its own subscripts.
    fn conform_operands(&mut self, elemental: Node, extents: &[Value]) -> Outcome<()> {
        if self.memory.builder.mode != Mode::Translate {
            return Ok(());
        }
        // flang adds an array's lower bound to the subscript.
        let follows = |(index, argument): (Ssa, Ssa)| {
            index == argument || index.defined_by("arith.addi").is_some_and(|sum| sum.operand(0) == argument)
        };
        for node in elemental.operations(0) {
            let indices = match node.name() {
                "hlfir.designate" => node.operand_group(DESIGNATE_SUBSCRIPTS),
                "hlfir.apply" => node.operand_group(1),
                _ => continue,
            };
            if indices.len() == extents.len()
                && indices.into_iter().zip(elemental.arguments(0)).all(follows)
                && let Symbol::View(operand) = self.memory.symbol(node.operand(0))?
            {
                let message =
                    || format!("{} has another shape than the rest of its expression", quoted(node.operand(0)));
                self.memory.builder.conform(&operand.extents(), extents, message);
            }
        }
        Ok(())
    }
}
