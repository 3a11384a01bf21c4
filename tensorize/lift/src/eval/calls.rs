//! Calls to the user's pure procedures. One whose body is in this file is evaluated in place.

use fxla_ir::{ArrayId, Binary, Type, Value};
use rustc_hash::FxHashMap;

use super::roots::finds_host_variable;
use super::subroutines::{Output, may_assign_alias};
use super::symbol::Symbol;
use super::{Evaluator, Outcome, Refusal, refuse};
use crate::Mode;
use crate::mlir::{Node, Ssa};
use crate::names::{demangle, quoted};
use crate::statements::{elemental_call, is_temporary_slot};
use crate::types::Form;

const DEEPEST_CALL: usize = 32;
/// Of operations evaluated, and of expressions made, in the procedures and loops of one statement.
const MOST_STEPS: usize = 200_000;

/// What the statement in hand knows about the procedures, loops and branches around an operation.
#[derive(Default)]
pub struct Inlining<'m> {
    pub frames: Vec<Frame<'m>>,
    /// The conditions under which the operation runs.
    pub path: Vec<Value>,
    /// What the dummy arguments that only the host can take apart stand for.
    pub actuals: FxHashMap<Ssa<'m>, Ssa<'m>>,
    /// For each local array, the local that holds its contents.
    pub arrays: FxHashMap<ArrayId, usize>,
    /// The subscripts of each assignment to a local array.
    pub assignments: Vec<(ArrayId, Vec<Value>)>,
    /// The variables of the counted loops, as `i64`.
    pub counters: Vec<Value>,
    /// The trip counts of the loops that are being unrolled.
    pub unrolled: Vec<i64>,
    /// What a subroutine that the statement calls will assign.
    pub outputs: Option<Vec<Output>>,
    steps: usize,
    /// The size of the graph when the first step was counted.
    expressions: Option<usize>,
}

impl Inlining<'_> {
    /// Forgets the calls, loops and branches that a refusal left open.
    pub fn abandon_calls(&mut self) {
        *self = Self { steps: self.steps, expressions: self.expressions, ..Self::default() };
    }
}

pub struct Frame<'m> {
    function: Node<'m>,
    /// How many faults had arisen before the call.
    pub faults: usize,
}

/// The source's name for a procedure, in backquotes.
pub fn procedure_name(symbol: &str) -> String {
    format!("`{}`", demangle(symbol).unwrap_or(symbol))
}

impl<'m> Evaluator<'_, 'm> {
    /// Evaluates the operations that come with procedures, and leaves any other.
    pub(super) fn procedural(&mut self, node: Node<'m>) -> Outcome<Option<Vec<Symbol>>> {
        let in_procedure = !self.inlining.frames.is_empty() || self.is_in_nest();
        let is_subroutine_statement = !self.is_in_nest() && self.depth == 0 && node.results().is_empty();
        let one = |symbol| vec![symbol];
        Ok(Some(match node.name() {
            "fir.call" if node.has_flag("procedure_attrs", "pure") && is_subroutine_statement => {
                self.subroutine_statement(node, &[])?
            }
            "fir.call" if node.has_flag("procedure_attrs", "pure") => self.user_call(node)?,
            // A loop's procedures are seldom declared pure. Whatever else they do is refused where it is met.
            "fir.call" if self.is_in_nest() && self.has_body(node) => self.user_call(node)?,
            "fir.call" if in_procedure && node.text("callee").is_some_and(|name| name.starts_with("_FortranAStop")) => {
                self.stop(node)?
            }
            "fir.do_loop" if in_procedure => self.do_loop(node)?,
            "fir.do_loop" if is_subroutine_statement => match elemental_call(node) {
                Some(loops) => self.subroutine_statement(node, &loops)?,
                None => return Ok(None),
            },
            "fir.do_concurrent" if in_procedure => self.do_concurrent(node)?,
            "hlfir.eval_in_mem" => one(self.function_result(node)?),
            "hlfir.copy_in" => vec![self.symbol(node.operand(0))?, Symbol::Scalar(self.graph().bool(false))],
            "hlfir.copy_out" => Vec::new(),
            "fir.dummy_scope" | "llvm.intr.stacksave" if in_procedure => one(Symbol::Unknown),
            "llvm.intr.stackrestore" if in_procedure => Vec::new(),
            "fir.alloca" | "fir.allocmem" if in_procedure => one(self.local_variable(node)?),
            "hlfir.declare" if self.inlining.actuals.contains_key(&node.result(0)) => vec![Symbol::Host; 2],
            "fir.load" if in_procedure && self.is_array_address(node.operand(0)) => {
                one(self.snapshot(node.operand(0))?)
            }
            "hlfir.assign" | "fir.store" | "fir.save_result" if self.assign_local_array(node)? => Vec::new(),
            "fir.save_result" => self.save_allocated_result(node)?,
            _ => return Ok(None),
        }))
    }

    pub(super) fn has_body(&self, call: Node<'m>) -> bool {
        call.text("callee")
            .and_then(|callee| self.lifter.symbol(callee))
            .is_some_and(|callee| callee.blocks(0).next().is_some())
    }

    fn is_array_address(&self, value: Ssa<'m>) -> bool {
        let ty = self.type_of(value);
        ty.form == Form::Address && ty.rank() > 0
    }

    pub(super) fn count_step(&mut self) -> Outcome<()> {
        if self.inlining.frames.is_empty() && !self.is_in_nest() {
            return Ok(());
        }
        let size = self.kernel.graph.values().len();
        self.inlining.steps += 1;
        if self.inlining.steps.max(size - *self.inlining.expressions.get_or_insert(size)) > MOST_STEPS {
            return refuse(format!("inlining it takes more than {MOST_STEPS} operations"));
        }
        Ok(())
    }

    /// The value in the statement that `value` stands for.
    pub(super) fn actual(&self, value: Ssa<'m>) -> Ssa<'m> {
        self.inlining.actuals.get(&value).copied().unwrap_or(value)
    }

    pub(super) fn user_call(&mut self, call: Node<'m>) -> Outcome<Vec<Symbol>> {
        let Some(callee) = call.text("callee") else { return refuse("it calls a procedure through a pointer") };
        if let Some(result) = self.module_call(call)? {
            return Ok(vec![result]);
        }
        let function = self.lifter.symbol(callee).filter(|function| function.blocks(0).next().is_some());
        let operands = call.operands();
        let mut arguments = operands.iter().map(|&operand| self.symbol(operand)).collect::<Outcome<Vec<_>>>()?;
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
                if self.lifter.mode == Mode::Run && function.attribute("llvm.linkage").is_none() {
                    self.inlined.insert(callee);
                }
                let actuals = self.actuals(function, &operands, &arguments)?;
                self.inlining.actuals.extend(actuals.iter().copied());
                // A refusal leaves its frames, so only the procedure in which it arose is named.
                let depth = self.inlining.frames.len();
                let results = self.inline(function, arguments).map_err(|refusal| match refusal {
                    Refusal::Unsupported(why) if self.inlining.frames.len() == depth + 1 => {
                        Refusal::Unsupported(format!("in {}, {why}", procedure_name(callee)))
                    }
                    other => other,
                })?;
                for (dummy, _) in &actuals {
                    self.inlining.actuals.remove(dummy);
                }
                results
            }
            None => self.external_call(call, callee, &arguments)?,
        };
        self.copy_out(copies)?;
        Ok(results)
    }

    /// Pairs the callee's names for structures, and for its host's variables, with the statement's.
    fn actuals(
        &self,
        function: Node<'m>,
        operands: &[Ssa<'m>],
        arguments: &[Symbol],
    ) -> Outcome<Vec<(Ssa<'m>, Ssa<'m>)>> {
        let dummies = function.arguments(0);
        if !dummies.iter().map(|dummy| dummy.ty()).eq(operands.iter().map(|operand| operand.ty())) {
            return refuse("a call does not match the procedure's arguments");
        }
        let mut actuals = Vec::new();
        for ((dummy, &operand), _) in
            dummies.into_iter().zip(operands).zip(arguments).filter(|(_, a)| **a == Symbol::Host)
        {
            let actual = self.actual(operand);
            let may_be_absent =
                actual.defined_by("hlfir.declare").is_some_and(|d| d.has_flag("fortran_attrs", "optional"));
            if may_be_absent || self.type_of(dummy).rank() > 0 {
                return refuse(format!("{} cannot be passed to a procedure in a kernel", quoted(operand)));
            }
            let declared = dummy.users().filter(|user| user.name() == "hlfir.declare").flat_map(Node::results);
            actuals.extend(declared.chain([dummy]).map(|name| (name, actual)));
        }
        Ok(actuals)
    }

    /// Runs a procedure's body, and returns its result.
    pub(super) fn inline(&mut self, function: Node<'m>, arguments: Vec<Symbol>) -> Outcome<Vec<Symbol>> {
        if self.inlining.frames.iter().any(|frame| frame.function == function) {
            return refuse("it is recursive");
        } else if self.inlining.frames.len() == DEEPEST_CALL {
            return refuse(format!("calls are nested more than {DEEPEST_CALL} deep"));
        }
        // The outermost call works on copies of its arguments.
        if self.inlining.frames.is_empty() && function.arguments(0).into_iter().any(may_assign_alias) {
            return refuse("a procedure assigns an argument that is a `target`, and so may have another name");
        }
        let (nodes, locals) = (function.walk(), self.locals.len());
        // The host may work out addresses ahead of the call, but may read only where its own variables lie.
        let reads =
            |node: Node| node.name() == "fir.load" && !node.operand(0).definition().is_some_and(finds_host_variable);
        self.inside.extend(nodes.iter().map(|&node| (node, !reads(node))));
        function.arguments(0).into_iter().zip(arguments).for_each(|(dummy, argument)| self.bind(dummy, argument));

        self.inlining.frames.push(Frame { function, faults: self.faults.len() });
        let results = self.region(function, 0)?;
        let read = |result| match result {
            Symbol::View(view) => self.read_local_array(view).map(Symbol::View),
            other => Ok(other),
        };
        let results = results.into_iter().map(read).collect::<Outcome<_>>()?;
        self.inlining.frames.pop();

        self.locals.truncate(locals);
        self.inlining.arrays.values_mut().filter(|local| **local >= locals).for_each(|local| *local = usize::MAX);
        for value in nodes.into_iter().flat_map(Node::results) {
            self.roots.known_identities.remove(&value);
        }
        Ok(results)
    }

    /// Whether a procedure names a variable that it never uses, as flang makes it do for all that its modules hold.
    pub(super) fn is_unused(&self, node: Node<'m>) -> bool {
        let names = ["fir.address_of", "hlfir.declare", "fir.shape", "fir.shape_shift", "omp.threadprivate"];
        !self.inlining.frames.is_empty()
            && names.contains(&node.name())
            && node.results().into_iter().flat_map(Ssa::users).all(|user| self.is_unused(user))
    }

    fn local_variable(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        let (address, ty) = (node.result(0), self.type_of(node.result(0)));
        if self.is_array_address(address) {
            let mut given = self.indices(&node.group(1))?.into_iter();
            let extents =
                ty.extents.iter().filter_map(|fixed| fixed.map(|n| self.graph().int(n)).or_else(|| given.next()));
            let extents: Vec<Value> = extents.collect();
            return self.blank_local_array(self.element_type(address)?, &extents).map(Symbol::View);
        }
        // A loop's first trip may name a variable that only later trips read.
        let element = ty.element.stored().ok().filter(|_| ty.form == Form::Address && !is_temporary_slot(address));
        let zero = element.map(|element| Symbol::Scalar(self.graph().number(element, 0)));
        Ok(Symbol::Local(self.new_local(zero)))
    }

    pub(super) fn new_local(&mut self, symbol: Option<Symbol>) -> usize {
        self.locals.push(symbol.map(|symbol| self.dated(symbol)));
        self.locals.len() - 1
    }

    /// The array that a function writes into memory that its caller provides.
    fn function_result(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        let (ty, memory) = (self.element_type(node.result(0))?, node.arguments(0)[0]);
        let extents = node.optional(0).map_or(Ok(Vec::new()), |shape| self.shape(shape).map(|shape| shape.extents))?;
        let array = self.blank_local_array(ty, &extents)?;
        self.bind(memory, Symbol::View(array));
        self.region(node, 0)?;
        self.snapshot(memory)
    }

    /// The statement looks at the descriptor again after its assignment, to free the array.
    fn save_allocated_result(&mut self, node: Node<'m>) -> Outcome<Vec<Symbol>> {
        let (result, Symbol::Local(slot)) = (self.view(node.operand(0))?, self.symbol(node.operand(1))?) else {
            return refuse("a function's result is kept for later statements");
        };
        let array = Symbol::View(self.local_copy(&result)?);
        self.locals[slot] = Some(self.dated(array));
        Ok(Vec::new())
    }

    /// The library's call takes a code, or a text and its length, and then whether the statement is `error stop`.
    fn stop(&mut self, call: Node<'m>) -> Outcome<Vec<Symbol>> {
        let origin = |value: Ssa<'m>| value.definition()?.operands().first().copied();
        let source = std::iter::successors(call.operands().first().copied(), |&value| origin(value)).last();
        let has_text = call.text("callee") == Some("_FortranAStopStatementText");
        let is_error = self.scalar(call.operand(1 + usize::from(has_text)))?;
        let code = if has_text { is_error } else { self.scalar(call.operand(0))? };
        let text = || self.lifter.symbol(source?.definition()?.text("symbol")?)?.body(0).next()?.text("value");
        let text = has_text.then(text).flatten().map(|text| format!(": {text}")).unwrap_or_default();
        let graph = self.graph();
        let (always, code) = (graph.bool(true), graph.convert(Type::I32, code));
        let (status, (file, line)) = (graph.with(code, Binary::And, 0xFF), call.position());
        let statement = if is_error == always { "error stop" } else { "stop" };
        self.fault_with(always, status, format!("`{statement}` at {file}:{line}{text}"));
        Ok(Vec::new())
    }
}
