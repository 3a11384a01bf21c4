//! Assignments. One to a local replaces the local's symbol, and any other adds a store to the kernel.

use fxla_fir::types::{Element, Form};
use fxla_ir::{Op, Store};

use super::Evaluator;
use crate::fir::{Node, Ssa, quoted};
use crate::intrinsics::check_assigned_factor;
use crate::mode::Mode;
use crate::refusal::{Outcome, refuse};
use crate::symbolic::{Symbol, View, cast, point, ranges};

impl Evaluator<'_> {
    /// Runs an `hlfir.assign`.
    pub(super) fn assignment_statement(&mut self, node: Node) -> Outcome<Vec<Symbol>> {
        self.conform_assignment(node)?;
        self.assign(node.operand(0), node.operand(1), node.has_attribute("realloc"))?;
        check_assigned_factor(self, node).map(|()| Vec::new())
    }

    /// For `fxla translate`, checks that the two sides of an assignment have the same shape.
    fn conform_assignment(&mut self, assignment: Node) -> Outcome<()> {
        let target = assignment.operand(1);
        if self.memory.builder.mode == Mode::Translate
            && let (Symbol::View(value), Symbol::View(place)) =
                (self.memory.symbol(assignment.operand(0))?, self.memory.symbol(target)?)
        {
            let message = || format!("{} is assigned a value of another shape", quoted(target));
            self.memory.builder.conform(&value.extents(), &place.extents(), message);
            if self.memory.around.depth == 0 {
                self.memory.builder.check_faults();
            }
        }
        Ok(())
    }

    /// Assigns `source` to `target`. With `reallocate`, the target is an allocatable that takes the source's shape.
    pub(super) fn assign(&mut self, source: Ssa, target: Ssa, reallocate: bool) -> Outcome<Vec<Symbol>> {
        let name = quoted(target);
        let (from, to) = (self.module.type_of(source), self.module.type_of(target));
        let place = self.memory.symbol(target)?;
        if to.form == Form::DescriptorAddress && !reallocate {
            let Symbol::Local(local) = place else { return refuse(format!("it changes what {name} refers to")) };
            let descriptor = self.memory.symbol(source)?;
            self.memory.set_local(local, descriptor);
            return Ok(Vec::new());
        }
        if to.element == Element::Derived && !reallocate {
            return self.assign_structure(source, target).map(|()| Vec::new());
        }
        let mut value = self.memory.view(source)?;
        if from.element != to.element {
            let ty = self.module.element_type(target)?;
            value.element = cast(self.graph(), value.element, from.element, to.element, ty)?;
        }
        match place {
            Symbol::Local(local) if to.form == Form::Address => {
                self.memory.set_local(local, Symbol::Scalar(value.element))
            }
            Symbol::Allocatable(view) if view.over.is_empty() => {
                self.memory.allocate_scalar(&name, &view, &value)?;
                self.store(&name, &view, &value, false)?;
            }
            Symbol::Allocatable(view) => self.store(&name, &view, &value, reallocate && !value.over.is_empty())?,
            _ => {
                let view = self.memory.view(target)?;
                self.store(&name, &view, &value, false)?;
            }
        }
        Ok(Vec::new())
    }

    /// The assignment routine of flang's runtime, whose first argument is the address of the target's descriptor.
    pub(super) fn library_assign(&mut self, node: Node) -> Outcome<Vec<Symbol>> {
        let reallocate = matches!(self.memory.symbol(node.operand(0))?, Symbol::Allocatable(_));
        let (target, value) = (self.memory.view(node.operand(0))?, self.memory.view(node.operand(1))?);
        if self.memory.builder.kernel.graph.ty(target.element) != self.memory.builder.kernel.graph.ty(value.element) {
            return refuse("it asks the library to assign a value of another type");
        }
        self.store(&quoted(node.operand(0)), &target, &value, reallocate && !value.over.is_empty())?;
        Ok(Vec::new())
    }

    /// Copies whole structures as the integers that they are made of.
    fn assign_structure(&mut self, source: Ssa, target: Ssa) -> Outcome<()> {
        let ([value, place], words) = self.memory.structure_words(source, target)?;
        self.scoped(|this| {
            this.space.over.insert(0, words);
            this.store(&quoted(target), &place, &value, false)
        })
    }

    /// Adds a store of `value` to the variable `target`, which messages call `name`.
    pub(super) fn store(&mut self, name: &str, target: &View, value: &View, reallocate: bool) -> Outcome<()> {
        if self.memory.around.depth > 0 {
            return refuse(format!("{name} is assigned inside a branch or a loop"));
        }
        let graph = &mut self.memory.builder.kernel.graph;
        let over = ranges(graph, &if reallocate { value.extents() } else { target.extents() });
        let here = point(graph, &over);
        let element = target.at(graph, &here)?;
        let stored = value.at(graph, &here)?;
        let mut store = match graph.op(element) {
            Op::Load(array, _, subscripts) if target.variable => Store::new(over, *array, subscripts.clone(), stored),
            _ => return refuse(format!("it assigns to {name}, which is not a variable in the kernel")),
        };
        store.reallocate = reallocate.then(|| value.lbound(graph));
        self.store_in_space(name, store)
    }
}
