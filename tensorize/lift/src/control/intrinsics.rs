//! The evaluator's side of an intrinsic: provides the arguments, and puts the result where the program looks for it.

use fxla_ir::{Action, Store, Value};

use super::Evaluator;
use crate::builder::Builder;
use crate::fir::{Module, Node, Ssa};
use crate::intrinsics::{Answer, Context, evaluate_intrinsic, unknown_callee};
use crate::refusal::{Outcome, refuse};
use crate::symbolic::{Symbol, View};

impl Evaluator<'_> {
    /// The symbols of the results of an intrinsic or a library call. `None` for any other operation.
    pub(super) fn intrinsic(&mut self, node: Node) -> Outcome<Option<Vec<Symbol>>> {
        match evaluate_intrinsic(self, node)? {
            None => return Ok(None),
            Some(Answer::Results(symbols)) => return Ok(Some(symbols)),
            Some(Answer::Filled(array)) => self.memory.bind(node.operand(0).unconverted(), Symbol::View(array)),
            Some(Answer::Allocated(array)) => match self.memory.symbol(node.operand(0))? {
                Symbol::Local(descriptor) => self.memory.set_local(descriptor, Symbol::View(array)),
                _ => return refuse(unknown_callee(node.string("callee").unwrap_or_default())),
            },
        }
        Ok(Some(Vec::new()))
    }
}

impl Context for Evaluator<'_> {
    fn module(&self) -> &Module {
        self.module
    }

    fn builder(&mut self) -> &mut Builder {
        &mut self.memory.builder
    }

    fn view(&mut self, argument: Ssa) -> Outcome<View> {
        self.memory.view(argument)
    }

    fn given(&mut self, argument: Option<Ssa>) -> Outcome<Option<View>> {
        self.memory.given(argument)
    }

    fn scalar(&mut self, argument: Ssa) -> Outcome<Value> {
        self.memory.scalar(argument)
    }

    fn index(&mut self, argument: Ssa) -> Outcome<Value> {
        self.memory.index(argument)
    }

    fn is_unconditional(&self) -> bool {
        self.memory.around.depth == 0
    }

    fn is_unconditional_call(&self) -> bool {
        let is_in_space = self.is_in_nest() || !self.space.over.is_empty() || self.space.elements.is_some();
        self.memory.around.depth == 1 && self.inlining.frames.is_empty() && !is_in_space
    }

    fn fill_temporary(&mut self, store: Store) {
        self.check_sections(&store);
        self.memory.builder.emit(Action::Store(store));
    }
}
