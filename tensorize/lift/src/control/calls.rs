//! Calls to the user's pure procedures. A procedure whose body is in this file is inlined.

use std::iter::successors;

use fxla_fir::Place;
use fxla_fir::types::Form;
use fxla_ir::{ArrayId, Binary, Type, Value};

use super::Evaluator;
use super::subroutines::Output;
use crate::fir::{
    Node, Ssa, elemental_call, finds_host_variable, is_temporary_slot, may_assign_alias, procedure_name, quoted,
};
use crate::intrinsics::module_call;
use crate::mode::Mode;
use crate::refusal::{Outcome, Refusal, refuse};
use crate::symbolic::Symbol;

const DEEPEST_CALL: usize = 32;

/// The most operations that are evaluated, and expressions that are made, in the procedures and loops of one statement.
const MOST_STEPS: usize = 200_000;

/// The procedures, loops and branches of the current statement that surround the current operation.
#[derive(Default)]
pub struct Inlining {
    /// The inlined calls, innermost last.
    pub frames: Vec<Frame>,
    /// The conditions under which the operation runs.
    pub path: Vec<Value>,
    /// The array and the subscripts of each assignment to a local array.
    pub assignments: Vec<(ArrayId, Vec<Value>)>,
    /// The trip counts of the loops that are being unrolled.
    pub unrolled: Vec<i64>,
    /// If the statement calls a subroutine, the arguments that the call assigns.
    pub outputs: Option<Vec<Output>>,
    /// How many operations count towards [`MOST_STEPS`].
    steps: usize,
    /// The size of the graph when the first step was counted.
    expressions: Option<usize>,
}

/// A call that is being inlined.
pub struct Frame {
    function: Node,
    /// How many faults had arisen before the call.
    pub faults: usize,
}

impl Evaluator<'_> {
    /// Evaluates an operation if it is a call, or needs other handling inside a procedure or a loop nest. Otherwise
    /// `None`.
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

    /// Refuses a statement whose inlining and unrolling go on for too long.
    pub(super) fn count_step(&mut self) -> Outcome<()> {
        if self.inlining.frames.is_empty() && !self.is_in_nest() {
            return Ok(());
        }
        let size = self.memory.builder.kernel.graph.values().len();
        self.inlining.steps += 1;
        if self.inlining.steps.max(size - *self.inlining.expressions.get_or_insert(size)) > MOST_STEPS {
            return refuse(format!("inlining it takes more than {MOST_STEPS} operations"));
        }
        Ok(())
    }

    /// Forgets the calls, loops and branches that a refusal left open.
    pub(super) fn abandon_calls(&mut self) {
        self.inlining =
            Inlining { steps: self.inlining.steps, expressions: self.inlining.expressions, ..Inlining::default() };
        self.memory.around.depth = 0;
        self.memory.around.counters.clear();
        self.memory.around.actuals.clear();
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
                // A refusal pops no frames. The count of frames therefore picks out the innermost procedure, to be
                // named.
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

    /// Pairs the callee's names for structures, and for its host's variables, with the values in the statement.
    fn actuals(&self, function: Node, operands: &[Ssa], arguments: &[Symbol]) -> Outcome<Vec<(Ssa, Ssa)>> {
        let dummies = function.arguments(0);
        if !dummies.iter().map(|dummy| dummy.type_id()).eq(operands.iter().map(|operand| operand.type_id())) {
            return refuse("a call does not match the procedure's arguments");
        }
        let mut actuals = Vec::new();
        for ((dummy, &operand), _) in
            dummies.into_iter().zip(operands).zip(arguments).filter(|(_, a)| **a == Symbol::Host)
        {
            let actual = self.memory.actual(operand);
            let may_be_absent = actual.defined_by("hlfir.declare").is_some_and(|d| d.declares("optional"));
            if may_be_absent || self.module.type_of(dummy).rank() > 0 {
                return refuse(format!("{} cannot be passed to a procedure in a kernel", quoted(operand)));
            }
            let declared = dummy.users().filter(|user| user.is("hlfir.declare")).flat_map(Node::results);
            actuals.extend(declared.chain([dummy]).map(|name| (name, actual)));
        }
        Ok(actuals)
    }

    /// Runs a procedure's body, and returns its result.
    pub(super) fn inline(&mut self, function: Node, arguments: Vec<Symbol>) -> Outcome<Vec<Symbol>> {
        if self.inlining.frames.iter().any(|frame| frame.function == function) {
            return refuse("it is recursive");
        } else if self.inlining.frames.len() == DEEPEST_CALL {
            return refuse(format!("calls are nested more than {DEEPEST_CALL} deep"));
        }
        // The outermost call works on copies of its arguments, so another name for an argument would miss an
        // assignment.
        if self.inlining.frames.is_empty() && function.arguments(0).into_iter().any(may_assign_alias) {
            return refuse("a procedure assigns an argument that is a `target`, and so may have another name");
        }
        let nodes = function.walk_by_level();
        let locals = self.memory.locals.len();
        // The host may compute the procedure's addresses ahead of the call, but may load only from the tuple of host
        // variables.
        let reads = |node: Node| node.is("fir.load") && !node.operand(0).definition().is_some_and(finds_host_variable);
        nodes.iter().for_each(|&node| self.memory.include(node, !reads(node)));
        function
            .arguments(0)
            .into_iter()
            .zip(arguments)
            .for_each(|(dummy, argument)| self.memory.bind(dummy, argument));

        self.inlining.frames.push(Frame { function, faults: self.memory.builder.faults.len() });
        let results = self.region(function, 0)?;
        let read = |result| match result {
            Symbol::View(view) => self.memory.read_local_array(view).map(Symbol::View),
            other => Ok(other),
        };
        let results = results.into_iter().map(read).collect::<Outcome<_>>()?;
        self.inlining.frames.pop();

        self.memory.drop_locals(locals);
        self.memory.forget_identities(&nodes);
        Ok(results)
    }

    /// Whether an operation only names a variable that its procedure never uses. flang names all that a used module
    /// holds.
    pub(super) fn is_unused(&self, node: Node) -> bool {
        let names = ["fir.address_of", "hlfir.declare", "fir.shape", "fir.shape_shift", "omp.threadprivate"];
        !self.inlining.frames.is_empty()
            && names.contains(&node.name())
            && node.results().into_iter().flat_map(Ssa::users).all(|user| self.is_unused(user))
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

    /// Keeps a function's allocatable result in a local, since the statement looks at the descriptor again to free the
    /// array.
    fn save_allocated_result(&mut self, node: Node) -> Outcome<Vec<Symbol>> {
        let (result, Symbol::Local(slot)) = (self.memory.view(node.operand(0))?, self.memory.symbol(node.operand(1))?)
        else {
            return refuse("a function's result is kept for later statements");
        };
        let array = Symbol::View(self.memory.local_copy(&result)?);
        self.memory.set_local(slot, array);
        Ok(Vec::new())
    }

    /// `stop` and `error stop`. flang's routine takes a code, or a text and its length, and then whether it is `error
    /// stop`.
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
