//! Statements that call a subroutine. It works on copies, which are stored when all of them are known.

use fxla_ir::{Action, Binary, Op, Range, Storage, Store, Type, Unary, Value};

use super::carried::differs;
use super::space::both;
use super::symbol::{Symbol, View, point, ranges};
use super::{Evaluator, Outcome, refuse};
use crate::mlir::{Node, Ssa};
use crate::names::quoted;

/// An argument that a subroutine may assign.
pub struct Output {
    variable: View,
    /// The local copy; after the call, its contents.
    value: View,
    /// Whether the subroutine assigns it.
    mask: Value,
}

/// Whether a procedure may change what is passed for this dummy argument.
pub fn may_assign(dummy: Ssa) -> bool {
    let is_input = |user: Node| ["intent_in", "value"].iter().any(|flag| user.has_flag("fortran_attrs", flag));
    dummy.users().any(|user| user.name() == "hlfir.declare" && !is_input(user))
}

/// Whether a procedure may assign a dummy argument that Fortran lets it reach by another name too.
pub fn may_assign_alias(dummy: Ssa) -> bool {
    may_assign(dummy) && dummy.users().any(|user| user.has_flag("fortran_attrs", "target"))
}

impl<'m> Evaluator<'_, 'm> {
    /// Runs a call, or the `loops` in which flang makes an elemental one.
    pub(super) fn subroutine_statement(&mut self, node: Node<'m>, loops: &[Node<'m>]) -> Outcome<Vec<Symbol>> {
        let mut over = Vec::new();
        for &level in loops.iter().rev() {
            let bounds = self.indices(&level.operands())?;
            let graph = self.graph();
            let one = graph.int(1);
            let [first, extent, step] = bounds[..] else { return refuse("a loop carries values") };
            if (first, step) != (one, one) {
                return refuse("a loop is not lifted");
            }
            over.extend(ranges(graph, &[extent]));
            let position = point(graph, &over)[over.len() - 1];
            let subscript = graph.with(position, Binary::Add, 1);
            self.bind(level.arguments(0)[0], Symbol::Scalar(subscript));
        }
        self.inlining.outputs = Some(Vec::new());
        let faults = self.faults.len();
        match loops.last() {
            Some(&innermost) => self.region(innermost, 0)?,
            None => self.user_call(node)?,
        };
        self.faults_anywhere(faults, &over);
        self.check_faults();
        let outputs = self.inlining.outputs.take().unwrap_or_default();
        self.store_outputs(outputs, &over).map(|()| Vec::new())
    }

    /// Replaces the arguments that the subroutine may assign by local copies.
    pub(super) fn copy_in(
        &mut self,
        call: Node<'m>,
        function: Option<Node<'m>>,
        arguments: &mut [Symbol],
    ) -> Outcome<Vec<Output>> {
        if !self.inlining.path.is_empty() || !self.inlining.outputs.as_ref().is_some_and(Vec::is_empty) {
            return refuse("it calls a subroutine inside a branch or a loop");
        }
        let (dummies, actuals) = (function.map(|function| function.arguments(0)), arguments.to_vec());
        let mut copies = Vec::new();
        for (position, (argument, operand)) in arguments.iter_mut().zip(call.operands()).enumerate() {
            if dummies.as_ref().is_some_and(|dummies| !dummies.get(position).copied().is_some_and(may_assign)) {
                continue;
            }
            let unassignable = || refuse(format!("a subroutine may assign {}, which a kernel cannot", quoted(operand)));
            let variable = match argument {
                Symbol::Absent | Symbol::Scalar(_) | Symbol::Local(_) => continue,
                Symbol::View(view) if view.variable => view.clone(),
                Symbol::View(view) if !self.is_complex_part(view) => continue,
                _ => return unassignable(),
            };
            let mut mask = variable.present;
            if function.is_none() {
                let Op::Load(array, ..) = *self.kernel.graph.op(variable.element) else { return unassignable() };
                let is_scalar = self.kernel.graph.free(variable.element).is_empty();
                // Where other arguments are arrays, Fortran lets an elemental subroutine assign no scalar.
                if matches!(self.kernel.array(array).storage, Storage::Table(_)) || is_scalar && self.depth > 0 {
                    continue;
                } else if is_scalar {
                    return unassignable();
                }
                let assigns = self.external_assigns(call, &actuals, position)?;
                mask = self.graph().and(mask, assigns);
            }
            let value = self.local_copy(&variable)?;
            *argument = Symbol::View(value.clone());
            copies.push(Output { variable, value, mask });
        }
        Ok(copies)
    }

    /// Whether a view that is only a value may yet stand for memory, as `z%re` does.
    pub(super) fn is_complex_part(&self, view: &View) -> bool {
        matches!(self.kernel.graph.op(view.element), Op::Unary(Unary::Re | Unary::Im, _))
    }

    pub(super) fn copy_out(&mut self, copies: Vec<Output>) -> Outcome<()> {
        for copy in copies {
            let value = self.read_local_array(copy.value)?;
            self.inlining.outputs.get_or_insert_default().push(Output { value, ..copy });
        }
        Ok(())
    }

    /// Every value comes from the old state, so all but one wait in temporaries.
    fn store_outputs(&mut self, outputs: Vec<Output>, around: &[Range]) -> Outcome<()> {
        let mut stores = Vec::new();
        for Output { variable, value, mask } in outputs {
            let graph = self.graph();
            let own = ranges(graph, &variable.extents());
            let here = point(graph, &own);
            let (element, value) = (variable.at(graph, &here)?, value.at(graph, &here)?);
            let Op::Load(array, _, subscripts) = graph.op(element).clone() else {
                return refuse("a subroutine assigns to what is not a variable");
            };
            let is_assigned = differs(graph, value, element);
            let mask = both(graph, Some(mask), is_assigned);
            let mask = (mask != graph.bool(true)).then_some(mask);
            if value != element {
                stores.push(Store { mask, ..Store::new([&own, around].concat(), array, subscripts, value) });
            }
        }
        let graph = &self.kernel.graph;
        let places = stores.iter().flat_map(|s| s.subscripts.iter().copied().chain(s.over.iter().map(|r| r.extent)));
        let may_change = |value: Value| match graph.op(value) {
            Op::Load(_, ty, at) => {
                stores.iter().any(|s| graph.ty(s.value) == *ty && s.subscripts.is_empty() == at.is_empty())
            }
            _ => false,
        };
        if stores.len() > 1 && graph.reachable(places).into_iter().any(may_change) {
            return refuse("a subroutine may change the subscripts of its own arguments");
        }
        for store in stores.iter_mut().skip(1) {
            store.value = self.kernel.materialise(self.line, &store.over, store.value);
            if let Some(Action::Store(kept)) = self.kernel.statements.last_mut().map(|statement| &mut statement.action)
            {
                kept.mask = store.mask;
            }
            if let Some(mask) = store.mask.as_mut().filter(|mask| self.kernel.graph.as_const(**mask).is_none()) {
                let byte = self.kernel.graph.convert(Type::I8, *mask);
                let kept = self.kernel.materialise(self.line, &store.over, byte);
                *mask = self.kernel.graph.convert(Type::Bool, kept);
            }
        }
        stores.into_iter().for_each(|store| self.emit(Action::Store(store)));
        Ok(())
    }
}
