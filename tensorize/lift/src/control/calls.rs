//! Calls to the user's pure procedures, and the operations that flang makes only around or inside a procedure.

use std::iter::successors;

use fxla_fir::Place;
use fxla_fir::types::Form;
use fxla_ir::{Binary, Type};

use super::Evaluator;
use crate::fir::{Node, Ssa, elemental_call, is_temporary_slot, procedure_name};
use crate::intrinsics::module_call;
use crate::mode::Mode;
use crate::refusal::{Outcome, Refusal, refuse};
use crate::symbolic::Symbol;

impl Evaluator<'_> {
    /// Evaluates a call, or an operation that means something else inside a procedure or a nest. `None` for the rest.
    pub(super) fn procedural(&mut self, node: Node) -> Outcome<Option<Vec<Symbol>>> {
        let in_procedure = !self.inlining.frames.is_empty() || self.is_in_nest();
        let is_subroutine_statement = !self.is_in_nest() && self.memory.around.depth == 0 && node.results().is_empty();
        let one = |symbol| vec![symbol];
        Ok(Some(match node.name() {
            "fir.call" if node.has_flag("procedure_attrs", "pure") && is_subroutine_statement => {
                self.subroutine_statement(node, &[])?
            }
            "fir.call" if node.has_flag("procedure_attrs", "pure") => self.user_call(node)?,
            // The procedures that a loop calls are seldom declared pure. Any impure operation in them is refused when
            // it is met.
            "fir.call" if self.is_in_nest() && self.module.callee_body(node).is_some() => self.user_call(node)?,
            "fir.call"
                if in_procedure && node.string("callee").is_some_and(|name| name.starts_with("_FortranAStop")) =>
            {
                self.stop(node)?
            }
            "fir.do_loop" if in_procedure => self.do_loop(node)?,
            "fir.do_loop" if is_subroutine_statement => match elemental_call(node) {
                Some(loops) => self.subroutine_statement(node, &loops)?,
                None => return Ok(None),
            },
            "fir.do_concurrent" if in_procedure => self.do_concurrent(node)?,
            "hlfir.eval_in_mem" => one(self.function_result(node)?),
            "hlfir.copy_in" => vec![self.memory.symbol(node.operand(0))?, Symbol::Scalar(self.graph().bool(false))],
            "hlfir.copy_out" => Vec::new(),
            "fir.dummy_scope" | "llvm.intr.stacksave" if in_procedure => one(Symbol::Unknown),
            "llvm.intr.stackrestore" if in_procedure => Vec::new(),
            "fir.alloca" | "fir.allocmem" if in_procedure => one(self.local_variable(node)?),
            "hlfir.declare" if self.memory.around.actuals.contains_key(&node.result()) => vec![Symbol::Host; 2],
            "fir.load" if in_procedure && self.is_array_address(node.operand(0)) => {
                one(self.memory.snapshot(node.operand(0))?)
            }
            "hlfir.assign" | "fir.store" | "fir.save_result" if self.assign_local_array(node)? => Vec::new(),
            "fir.save_result" => self.save_allocated_result(node)?,
            _ => return Ok(None),
        }))
    }

    fn is_array_address(&self, value: Ssa) -> bool {
        let ty = self.module.type_of(value);
        ty.form == Form::Address && ty.rank() > 0
    }

    pub(super) fn user_call(&mut self, call: Node) -> Outcome<Vec<Symbol>> {
        let Some(callee) = call.string("callee") else { return refuse("it calls a procedure through a pointer") };
        if let Some(result) = module_call(self, call)? {
            return Ok(vec![result]);
        }
        let function = self.module.callee_body(call);
        let operands = call.operands();
        let mut arguments = operands.iter().map(|&operand| self.memory.symbol(operand)).collect::<Outcome<Vec<_>>>()?;
        let copies = if call.results().is_empty()
            && self.inlining.frames.is_empty()
            && !(self.is_in_nest() && function.is_some())
        {
            self.copy_in(call, function, &mut arguments)?
        } else {
            Vec::new()
        };
        let results = match function {
            Some(function) => {
                if self.memory.builder.mode == Mode::Run && !function.has_attribute("llvm.linkage") {
                    self.memory.builder.note_inlined(callee);
                }
                let actuals = self.actuals(function, &operands, &arguments)?;
                self.memory.around.actuals.extend(actuals.iter().copied());
                // A refusal pops no frames, so their count picks out the innermost procedure for the message.
                let depth = self.inlining.frames.len();
                let results = self.inline(function, arguments).map_err(|refusal| match refusal {
                    Refusal::Unsupported(why) if self.inlining.frames.len() == depth + 1 => {
                        Refusal::Unsupported(format!("in {}, {why}", procedure_name(callee)))
                    }
                    other => other,
                })?;
                for (dummy, _) in &actuals {
                    self.memory.around.actuals.remove(dummy);
                }
                results
            }
            None => self.external_call(call, callee, &arguments)?,
        };
        self.copy_out(copies)?;
        Ok(results)
    }

    fn local_variable(&mut self, node: Node) -> Outcome<Symbol> {
        let address = node.result();
        let ty = self.module.type_of(node.result());
        if self.is_array_address(address) {
            let extents = self.memory.allocated_extents(node)?.unwrap_or_default();
            return self.memory.blank_local_array(self.module.element_type(address)?, &extents).map(Symbol::View);
        }
        // A loop's first trip may name a variable that only later trips read.
        let element = ty.element.stored().ok().filter(|_| ty.form == Form::Address && !is_temporary_slot(address));
        let zero = element.map(|element| Symbol::Scalar(self.graph().number(element, 0)));
        Ok(Symbol::Local(self.memory.new_local(zero)))
    }

    /// The array that a function writes into memory that its caller provides.
    fn function_result(&mut self, node: Node) -> Outcome<Symbol> {
        let ty = self.module.element_type(node.result())?;
        let memory = node.arguments(0)[0];
        let extents = self.memory.optional_shape(node.optional_operand(0))?.extents;
        let array = self.memory.blank_local_array(ty, &extents)?;
        self.memory.bind(memory, Symbol::View(array));
        self.region(node, 0)?;
        self.memory.snapshot(memory)
    }

    /// Keeps a function's allocatable result in a local, where the code that frees the array looks for it.
    fn save_allocated_result(&mut self, node: Node) -> Outcome<Vec<Symbol>> {
        let result = self.memory.view(node.operand(0))?;
        let Symbol::Local(slot) = self.memory.symbol(node.operand(1))? else {
            return refuse("a function's result is kept for later statements");
        };
        let array = Symbol::View(self.memory.local_copy(&result)?);
        self.memory.set_local(slot, array);
        Ok(Vec::new())
    }

    /// `stop` or `error stop`. The call has a code, or a text and its length, and then a flag for `error stop`.
    fn stop(&mut self, call: Node) -> Outcome<Vec<Symbol>> {
        let first_operand = |value: &Ssa| value.definition()?.operands().first().copied();
        let source = successors(call.operands().first().copied(), first_operand).last();
        let has_text = call.string("callee") == Some("_FortranAStopStatementText");
        let is_error = self.memory.scalar(call.operand(1 + usize::from(has_text)))?;
        let code = if has_text { is_error } else { self.memory.scalar(call.operand(0))? };
        let text = || self.module.literal(source?);
        let text = has_text.then(text).flatten().map(|text| format!(": {text}")).unwrap_or_default();
        let graph = self.graph();
        let always = graph.bool(true);
        let code = graph.convert(Type::I32, code);
        let status = graph.with(code, Binary::And, 0xFF);
        let Place { file, line, .. } = call.place();
        let statement = if is_error == always { "error stop" } else { "stop" };
        self.memory.builder.fault_with(always, status, format!("`{statement}` at {file}:{line}{text}"));
        Ok(Vec::new())
    }
}
