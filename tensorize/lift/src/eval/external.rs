//! Both sides of a call between files: the caller's `Op::Call`, and the kernel that the callee's object file holds.

use fxla_ir::{Action, Argument, Call, Op, Query, Statement, Storage, Store, Type, Value};

use super::calls::procedure_name;
use super::faults::{Fault, fault_value};
use super::subroutines::may_assign;
use super::symbol::{Shape, Symbol, View, point, ranges};
use super::{Evaluator, Outcome, refuse};
use crate::Mode;
use crate::mlir::{Node, Ssa};
use crate::names::quoted;
use crate::types::Form;

impl<'m> Evaluator<'_, 'm> {
    /// An array passed by its address is only a sequence of elements.
    fn passed_rank(&self, value: Ssa<'m>) -> Outcome<usize> {
        let ty = self.type_of(value);
        match ty.form {
            Form::Descriptor => Ok(ty.rank()),
            Form::Address | Form::Value => Ok(ty.rank().min(1)),
            Form::DescriptorAddress => refuse("an allocatable or a pointer is passed between files"),
        }
    }

    fn passed(&mut self, operand: Ssa<'m>, symbol: &Symbol) -> Outcome<Argument> {
        let (rank, ty) = (self.passed_rank(operand)?, self.element_type(operand)?);
        let mut view = match symbol {
            Symbol::View(view) => self.read_local_array(view.clone())?,
            Symbol::Absent => {
                let graph = self.graph();
                let (nothing, zero) = (vec![graph.int(0); rank], graph.number(ty, 0));
                return Ok(Argument { over: ranges(graph, &nothing), element: zero, present: graph.bool(false) });
            }
            _ => self.view(operand)?,
        };
        let graph = self.graph();
        if view.over.len() != rank {
            let extents = vec![graph.volume(&view.over)];
            view = view.with_shape(graph, &Shape { lower: Vec::new(), extents })?;
        }
        let over = ranges(graph, &view.extents());
        let here = point(graph, &over);
        Ok(Argument { element: view.at(graph, &here)?, over, present: view.present })
    }

    /// The call, asked whether it stops the program.
    fn call_of(&mut self, node: Node<'m>, arguments: &[Symbol]) -> Outcome<Call> {
        let symbol = node.text("callee").unwrap_or_default();
        if self.lifter.mode == Mode::Translate {
            return refuse(format!("{} is in another file", procedure_name(symbol)));
        }
        let callees = &mut self.kernel.callees;
        let callee = callees.iter().position(|known| known == symbol).unwrap_or_else(|| {
            callees.push(symbol.to_owned());
            callees.len() - 1
        });
        let arguments =
            node.operands().into_iter().zip(arguments).map(|(operand, symbol)| self.passed(operand, symbol));
        let (arguments, reached) = (arguments.collect::<Outcome<_>>()?, self.is_reached());
        Ok(Call { callee: callee as u32, arguments, reached, query: Query::Stops, ty: Type::Bool, at: Vec::new() })
    }

    fn ask(&mut self, call: &Call, query: Query, ty: Type, extents: &[Value]) -> Outcome<View> {
        let graph = self.graph();
        let over = ranges(graph, extents);
        let at = point(graph, &over);
        let element = graph.insert(Op::Call(Box::new(Call { query, ty, at, ..call.clone() })));
        Ok(View::value(graph, over, element))
    }

    pub(super) fn external_assigns(&mut self, node: Node<'m>, arguments: &[Symbol], position: usize) -> Outcome<Value> {
        let call = self.call_of(node, arguments)?;
        Ok(self.ask(&call, Query::Assigns(position as u32), Type::Bool, &[])?.element)
    }

    pub(super) fn external_call(&mut self, node: Node<'m>, callee: &str, arguments: &[Symbol]) -> Outcome<Vec<Symbol>> {
        let call = self.call_of(node, arguments)?;
        let stops = self.ask(&call, Query::Stops, Type::Bool, &[])?.element;
        let status = self.ask(&call, Query::Status, Type::I32, &[])?.element;
        self.fault_with(stops, status, callee.to_owned());
        if let [result] = node.results()[..] {
            let shape = result.users().find(|user| user.name() == "fir.save_result").and_then(|save| save.optional(2));
            let extents = shape.map_or(Ok(Vec::new()), |shape| self.shape(shape).map(|shape| shape.extents))?;
            if self.type_of(result).form != Form::Value {
                return refuse(format!("{} is in another file, and allocates its result", procedure_name(callee)));
            }
            let View { over, element, .. } = self.ask(&call, Query::Result, self.element_type(result)?, &extents)?;
            return Ok(vec![Symbol::array(self.graph(), over, element)]);
        }
        // The same variable may be passed twice as an input, so each assignment depends on the callee's making it.
        for (position, ((symbol, passed), operand)) in
            arguments.iter().zip(&call.arguments).zip(node.operands()).enumerate()
        {
            let extents: Vec<Value> = passed.over.iter().map(|range| range.extent).collect();
            let new = self.ask(&call, Query::Argument(position as u32), self.element_type(operand)?, &extents)?;
            let assigns = self.ask(&call, Query::Assigns(position as u32), Type::Bool, &[])?.element;
            let before = self.locals.clone();
            match symbol {
                Symbol::Local(local) => self.locals[*local] = Some(self.dated(Symbol::Scalar(new.element))),
                Symbol::View(place) if self.part_of_local(place).is_some() => {
                    let new = new.with_shape(self.graph(), &Shape { lower: Vec::new(), extents: place.extents() })?;
                    self.store_local(place, &new)?;
                }
                Symbol::View(view) if self.is_complex_part(view) => {
                    return refuse(format!("{} is passed to a subroutine in another file", quoted(operand)));
                }
                _ => continue,
            }
            let after = self.restore(before);
            self.merge_state(assigns, after)?;
        }
        Ok(Vec::new())
    }

    /// Makes the kernel that of a procedure: it stores its result and its arguments, all from the old state.
    pub fn export(&mut self, function: Node<'m>) -> Outcome<()> {
        let (mut arguments, mut outputs) = (Vec::new(), Vec::new());
        for (position, dummy) in function.arguments(0).into_iter().enumerate() {
            let ty = self.type_of(dummy).element.stored().or_else(|what| refuse(format!("an argument is {what}")))?;
            let array = self.kernel.add_variable("", ty, self.passed_rank(dummy)? as u8);
            self.kernel.arrays[array.0 as usize].storage = Storage::Argument(position as u32);
            let mut view = View { present: self.graph().insert(Op::Present(array)), ..self.whole(array)? };
            if may_assign(dummy) {
                view = self.local_copy(&view)?;
                outputs.push((array, view.clone()));
            }
            let by_value = self.type_of(dummy).form == Form::Value;
            arguments.push(if by_value { Symbol::Scalar(view.element) } else { Symbol::View(view) });
        }
        for result in self.inline(function, arguments)? {
            let view = match result {
                Symbol::Scalar(value) => View::value(self.graph(), Vec::new(), value),
                Symbol::View(view) => view,
                _ => return refuse("its result is not made of numbers"),
            };
            let ty = self.kernel.graph.ty(view.element);
            outputs.push((self.kernel.add_array("", ty, view.extents(), Storage::Result), view));
        }
        if !self.kernel.statements.is_empty() {
            return refuse("it needs memory of its own");
        }
        for (array, view) in outputs {
            let view = self.read_local_array(view)?;
            let over = ranges(self.graph(), &view.extents());
            let here = point(self.graph(), &over);
            let value = view.at(self.graph(), &here)?;
            let action = Action::Store(Store::new(over, array, here, value));
            self.kernel.statements.push(Statement { line: 0, action });
        }
        for Fault { condition, status, message } in std::mem::take(&mut self.faults) {
            let action = Action::Check { fault: fault_value(self.graph(), condition, status), message };
            self.kernel.statements.push(Statement { line: 0, action });
        }
        self.require_fixed_sizes(0)?;
        self.check_local_arrays_are_gone(0)
    }
}
