//! Both sides of a call between files: the caller's `Op::Call`, and the kernel that the callee's object file holds.

use fxla_fir::types::Form;
use fxla_ir::{Action, Argument, Call, Op, Query, Statement, Storage, Store, Type, Value};

use super::Evaluator;
use crate::builder::{Fault, fault_value};
use crate::fir::{Node, Ssa, may_assign, procedure_name, quoted};
use crate::mode::Mode;
use crate::refusal::{Outcome, refuse};
use crate::symbolic::{Shape, Symbol, View, point, ranges};

impl Evaluator<'_> {
    /// An argument's rank in a call between files. An array passed by address is only a sequence of elements.
    fn passed_rank(&self, value: Ssa) -> Outcome<usize> {
        let ty = self.module.type_of(value);
        match ty.form {
            Form::Descriptor => Ok(ty.rank()),
            Form::Address | Form::Value => Ok(ty.rank().min(1)),
            Form::DescriptorAddress => refuse("an allocatable or a pointer is passed between files"),
        }
    }

    fn passed(&mut self, operand: Ssa, symbol: &Symbol) -> Outcome<Argument> {
        let rank = self.passed_rank(operand)?;
        let ty = self.module.element_type(operand)?;
        let mut view = match symbol {
            Symbol::View(view) => self.memory.read_local_array(view.clone())?,
            Symbol::Absent => {
                let graph = self.graph();
                let nothing = vec![graph.int(0); rank];
                let zero = graph.number(ty, 0);
                return Ok(Argument { over: ranges(graph, &nothing), element: zero, present: graph.bool(false) });
            }
            _ => self.memory.view(operand)?,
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

    /// The `Call` for `node`, with the query whether the callee stops the program.
    fn call_of(&mut self, node: Node, arguments: &[Symbol]) -> Outcome<Call> {
        let symbol = node.string("callee").unwrap_or_default();
        if self.memory.builder.mode == Mode::Translate {
            return refuse(format!("{} is in another file", procedure_name(symbol)));
        }
        let callees = &mut self.memory.builder.kernel.callees;
        let callee = callees.iter().position(|known| known == symbol).unwrap_or_else(|| {
            callees.push(symbol.to_owned());
            callees.len() - 1
        });
        let arguments =
            node.operands().into_iter().zip(arguments).map(|(operand, symbol)| self.passed(operand, symbol));
        let arguments = arguments.collect::<Outcome<_>>()?;
        let reached = self.is_reached();
        Ok(Call { callee: callee as u32, arguments, reached, query: Query::Stops, ty: Type::Bool, at: Vec::new() })
    }

    /// The answer to `query` about a call, as an array with these extents.
    fn ask(&mut self, call: &Call, query: Query, ty: Type, extents: &[Value]) -> Outcome<View> {
        let graph = self.graph();
        let over = ranges(graph, extents);
        let at = point(graph, &over);
        let element = graph.insert(Op::Call(Box::new(Call { query, ty, at, ..call.clone() })));
        Ok(View::value(graph, over, element))
    }

    /// Whether the callee assigns the argument at `position`.
    pub(super) fn external_assigns(&mut self, node: Node, arguments: &[Symbol], position: usize) -> Outcome<Value> {
        let call = self.call_of(node, arguments)?;
        Ok(self.ask(&call, Query::Assigns(position as u32), Type::Bool, &[])?.element)
    }

    pub(super) fn external_call(&mut self, node: Node, callee: &str, arguments: &[Symbol]) -> Outcome<Vec<Symbol>> {
        let call = self.call_of(node, arguments)?;
        let stops = self.ask(&call, Query::Stops, Type::Bool, &[])?.element;
        let status = self.ask(&call, Query::Status, Type::I32, &[])?.element;
        self.memory.builder.fault_with(stops, status, callee.to_owned());
        if let [result] = node.results()[..] {
            let shape =
                result.users().find(|user| user.is("fir.save_result")).and_then(|save| save.optional_operand(2));
            let extents = self.memory.optional_shape(shape)?.extents;
            if self.module.type_of(result).form != Form::Value {
                return refuse(format!("{} is in another file, and allocates its result", procedure_name(callee)));
            }
            let View { over, element, .. } =
                self.ask(&call, Query::Result, self.module.element_type(result)?, &extents)?;
            return Ok(vec![Symbol::array(self.graph(), over, element)]);
        }
        // A variable may be passed twice as an input, so an argument is stored only if the callee assigns it.
        for (position, ((symbol, passed), operand)) in
            arguments.iter().zip(&call.arguments).zip(node.operands()).enumerate()
        {
            let extents: Vec<Value> = passed.over.iter().map(|range| range.extent).collect();
            let new =
                self.ask(&call, Query::Argument(position as u32), self.module.element_type(operand)?, &extents)?;
            let assigns = self.ask(&call, Query::Assigns(position as u32), Type::Bool, &[])?.element;
            let before = self.memory.locals.clone();
            match symbol {
                Symbol::Local(local) => self.memory.set_local(*local, Symbol::Scalar(new.element)),
                Symbol::View(place) if self.memory.part_of_local(place).is_some() => {
                    let new = new.with_shape(self.graph(), &Shape { lower: Vec::new(), extents: place.extents() })?;
                    self.store_local(place, &new)?;
                }
                Symbol::View(view) if self.is_complex_part(view) => {
                    return refuse(format!("{} is passed to a subroutine in another file", quoted(operand)));
                }
                _ => continue,
            }
            let after = self.memory.restore(before);
            self.memory.merge_state(assigns, after)?;
        }
        Ok(Vec::new())
    }

    /// Makes the kernel stand for a procedure. The kernel stores the result and the assigned arguments, and every store
    /// reads the state from before the call.
    pub fn export(&mut self, function: Node) -> Outcome<()> {
        let mut arguments = Vec::new();
        let mut outputs = Vec::new();
        for (position, dummy) in function.arguments(0).into_iter().enumerate() {
            let ty =
                self.module.type_of(dummy).element.stored().or_else(|what| refuse(format!("an argument is {what}")))?;
            let array = self.memory.builder.kernel.add_variable("", ty, self.passed_rank(dummy)? as u8);
            self.memory.builder.kernel.arrays[array.0 as usize].storage = Storage::Argument(position as u32);
            let mut view =
                View { present: self.graph().insert(Op::Present(array)), ..self.memory.builder.whole(array) };
            if may_assign(dummy) {
                view = self.memory.local_copy(&view)?;
                outputs.push((array, view.clone()));
            }
            let by_value = self.module.type_of(dummy).form == Form::Value;
            arguments.push(if by_value { Symbol::Scalar(view.element) } else { Symbol::View(view) });
        }
        for result in self.inline(function, arguments)? {
            let view = match result {
                Symbol::Scalar(value) => View::value(self.graph(), Vec::new(), value),
                Symbol::View(view) => view,
                _ => return refuse("its result is not made of numbers"),
            };
            let ty = self.memory.builder.kernel.graph.ty(view.element);
            outputs.push((self.memory.builder.kernel.add_array("", ty, view.extents(), Storage::Result), view));
        }
        if !self.memory.builder.kernel.statements.is_empty() {
            return refuse("it needs memory of its own");
        }
        for (array, view) in outputs {
            let view = self.memory.read_local_array(view)?;
            let over = ranges(self.graph(), &view.extents());
            let here = point(self.graph(), &over);
            let value = view.at(self.graph(), &here)?;
            let action = Action::Store(Store::new(over, array, here, value));
            self.memory.builder.kernel.statements.push(Statement { line: 0, action });
        }
        for Fault { condition, status, message } in std::mem::take(&mut self.memory.builder.faults) {
            let action = Action::Check { fault: fault_value(self.graph(), condition, status), message };
            self.memory.builder.kernel.statements.push(Statement { line: 0, action });
        }
        self.require_fixed_sizes(0)?;
        self.check_local_arrays_are_gone(0)
    }
}
