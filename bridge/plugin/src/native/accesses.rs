//! What one trip of a loop, or one call of a procedure, does with a scalar.

use std::collections::{HashMap, HashSet};

use fxla_fir::operands::reduced_variables;
use fxla_fir::{Op, Value, origin};

use crate::functions::Functions;

/// Deeper calls are taken to read and assign their arguments.
const DEEPEST_CALL: u32 = 8;

/// Constructs in which threads take turns. A variable that is accessed inside one is meant to be shared.
pub const SYNCHRONISING: &[&str] = &["omp.critical", "omp.ordered.region", "omp.atomic.capture"];

/// What some code does with one scalar variable.
#[derive(Clone, Copy, Default)]
pub struct Effect {
    /// The code may read the value that the variable had before.
    pub reads: bool,
    pub may_assign: bool,
    pub must_assign: bool,
    /// An access is atomic, or inside one of the `SYNCHRONISING` constructs.
    pub is_synchronised: bool,
    /// The variable goes to an impure procedure whose body and intents are unknown, and which may read or assign it.
    pub is_passed_blindly: bool,
}

/// The effect of a construct's or a function's body on the variable at `addresses`.
pub fn effect(holder: Op, addresses: Vec<Value>, functions: &Functions) -> Effect {
    of_body(holder, addresses, functions, 0)
}

/// The operations in `holder` that may assign the variable at `addresses`.
pub fn assignments(holder: Op, addresses: Vec<Value>, functions: &Functions) -> Vec<Op> {
    let accesses = origin::accesses(addresses).into_iter().filter(|(op, _)| op.is_inside(holder));
    accesses.filter(|(op, address)| of_access(*op, *address, functions, 0).may_assign).map(|(op, _)| op).collect()
}

fn of_body(holder: Op, addresses: Vec<Value>, functions: &Functions, depth: u32) -> Effect {
    let mut flow = Flow::default();
    for (op, address) in origin::accesses(addresses).into_iter().filter(|(op, _)| op.is_inside(holder)) {
        let own = of_access(op, address, functions, depth);
        let enclosing = || op.ancestors().take_while(|outer| *outer != holder);
        flow.total.may_assign |= own.may_assign;
        flow.total.is_passed_blindly |= own.is_passed_blindly;
        flow.total.is_synchronised |=
            own.is_synchronised || enclosing().any(|outer| SYNCHRONISING.contains(&outer.name()));
        flow.holders.extend(enclosing().map(Op::id));
        let known = flow.accesses.entry(op.id()).or_default();
        (known.reads, known.must_assign) = (known.reads | own.reads, known.must_assign | own.must_assign);
    }
    flow.total.must_assign = flow.region(holder, 0, false);
    flow.total
}

fn of_access(op: Op, address: Value, functions: &Functions, depth: u32) -> Effect {
    let read = Effect { reads: true, ..Effect::default() };
    let write = Effect { may_assign: true, must_assign: true, ..Effect::default() };
    let update = Effect { may_assign: true, ..read };
    let names = |variables: Vec<(Value, Value)>| variables.iter().any(|(variable, _)| *variable == address);
    match op.name() {
        // Assigning one part of a complex number keeps the other part.
        _ if origin::assigns(op, address) && address.owner().is("hlfir.designate") => update,
        _ if origin::assigns(op, address) => Effect { reads: op.operand(0) == address, ..write },
        name if name.starts_with("omp.atomic") => Effect { is_synchronised: true, ..update },
        "omp.parallel" | "omp.wsloop" | "omp.simd" if names(reduced_variables(op)) => update,
        // The construct has a private copy. Its `lastprivate` assignment is an access of its own.
        "omp.parallel" | "omp.wsloop" | "omp.simd" => Effect::default(),
        "fir.call" if is_filled_by_runtime(op) => write,
        "fir.call" => {
            let position = op.operands().iter().position(|operand| *operand == address).unwrap_or_default();
            let Some(callee) = functions.callee(op) else { return read };
            let intents = callee.attribute("arg_attrs").unwrap_or_default();
            let intent = intents.split('}').nth(position).unwrap_or_default();
            match callee.blocks(0).first().and_then(|body| body.arguments().get(position).copied()) {
                _ if intent.contains("fxla.out") => write,
                Some(dummy) if depth < DEEPEST_CALL => of_body(callee, vec![dummy], functions, depth + 1),
                Some(_) => update,
                None if intent.contains("fxla.inout") => update,
                None => Effect { is_passed_blindly: functions.is_impure_call(op), ..read },
            }
        }
        _ => read,
    }
}

/// Whether `call` goes to a routine of flang's runtime that assigns its argument, as a `read` statement does.
pub fn is_filled_by_runtime(call: Op) -> bool {
    let routines = ["_FortranAioInput", "_FortranARandomNumber"];
    let is_internal_write = |name: &str| name.starts_with("_FortranAioBeginInternal") && name.ends_with("Output");
    call.string("callee")
        .is_some_and(|name| routines.iter().any(|start| name.starts_with(start)) || is_internal_write(name))
}

/// Follows control flow to find whether a read may come before the first assignment.
#[derive(Default)]
struct Flow {
    accesses: HashMap<usize, Effect>,
    /// The ids of the operations that enclose an access.
    holders: HashSet<usize>,
    total: Effect,
}

impl Flow {
    /// Whether the variable is certainly assigned when the region ends.
    fn region(&mut self, op: Op, region: usize, is_assigned: bool) -> bool {
        let Some(&entry) = op.blocks(region).first() else { return is_assigned };
        let mut at_start = HashMap::from([(entry.id(), is_assigned)]);
        let mut pending = vec![entry];
        let mut at_end = true;
        while let Some(block) = pending.pop() {
            let operations = block.operations();
            let is_assigned = operations.iter().fold(at_start[&block.id()], |so_far, op| self.operation(*op, so_far));
            let last = operations[operations.len() - 1];
            let successors = last.successors();
            at_end &= is_assigned || !successors.is_empty() || last.is("fir.unreachable");
            for next in successors {
                if at_start.get(&next.id()).is_none_or(|known| *known && !is_assigned) {
                    at_start.insert(next.id(), is_assigned);
                    pending.push(next);
                }
            }
        }
        at_end
    }

    fn operation(&mut self, op: Op, mut is_assigned: bool) -> bool {
        if let Some(access) = self.accesses.get(&op.id()) {
            self.total.reads |= access.reads && !is_assigned;
            is_assigned |= access.must_assign;
        }
        if is_assigned || !self.holders.contains(&op.id()) {
            return is_assigned;
        }
        let in_all = (0..op.region_count()).fold(true, |in_all, region| self.region(op, region, false) & in_all);
        let runs_a_region = match op.name() {
            "fir.do_loop" => {
                matches!([0, 1, 2].map(|at| op.operand(at).integer()), [Some(first), Some(last), Some(step)] if (last - first).signum() != -step.signum())
            }
            name => ["fir.if", "scf.execute_region", "omp.parallel"].contains(&name),
        };
        in_all && runs_a_region
    }
}
