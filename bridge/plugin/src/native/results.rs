//! What threads leave in shared scalars. They add up reductions and store last values in the order of their numbers,
//! so that a run gives the same bits every time, and the serial program's last values.

use itertools::Itertools;

use super::accesses;
use crate::calls::Functions;
use crate::constructs::edit;
use crate::mlir::{Op, Value, is_intrinsic_scalar, pointee};
use crate::origin::{self, Base};
use crate::private::{self, Privatisers};
use crate::target::{captures, hosted};

/// The position of the operand group of `omp.wsloop`.
const CHUNK: usize = 6;

/// Gives each thread its own copy of the scalars that a loop's iterations assign before they read them. No clause has
/// to name those: on a GPU they are in registers, and published codes rely on it. Returns the name of a scalar through
/// which iterations depend on each other, if there is one.
pub fn keep_apart(
    worksharing: Op,
    parallel: Op,
    is_counted: bool,
    functions: &Functions,
    privatisers: &Privatisers,
) -> Option<&'static str> {
    let nest = edit::loop_nest(worksharing);
    let shared =
        captures::variables(nest).into_iter().filter(|declaration| !declaration.is_inside(parallel)).collect_vec();
    let mut carried = None;
    let mut last_values = Vec::new();
    for declaration in shared.iter().copied().filter(|declaration| is_scalar(*declaration)) {
        let effect = accesses::effect(nest, declaration.results(), functions);
        if !effect.may_assign || effect.is_synchronised || origin::has_attribute(declaration, "volatile") {
            continue;
        } else if effect.reads || has_other_name(declaration, &shared, nest, functions) {
            carried = Some(origin::name(declaration));
            continue;
        }
        last_values.extend(privatise(declaration, worksharing, functions));
    }

    let partials = if can_take_turns(worksharing, parallel) {
        privatisers.split_reductions(worksharing, worksharing)
    } else {
        Vec::new()
    };
    let is_dynamic = ["dynamic", "guided", "runtime"].iter().any(|kind| worksharing.has_flag("schedule_kind", kind));
    // Chunks that suit a GPU's lanes would make the host's threads share cache lines.
    let needs_blocks = !last_values.is_empty() || if is_dynamic { !partials.is_empty() } else { !is_counted };
    if needs_blocks && worksharing.attribute("ordered").is_none() {
        worksharing.set_operand_group(CHUNK, &[]);
        ["schedule_kind", "schedule_mod", "schedule_simd"].iter().for_each(|name| worksharing.remove_attribute(name));
    }

    if !partials.is_empty() || !last_values.is_empty() {
        let after = worksharing.next();
        let end_of_turn = take_turn(new_counter(parallel), after);
        partials.iter().for_each(|partial| partial.add_to_variable(end_of_turn));
        last_values.iter().for_each(|last| last.store(end_of_turn));
        if worksharing.attribute("nowait").is_none() && !after.is("omp.terminator") {
            after.splice(&[], "omp.barrier");
        }
        worksharing.set_attribute("nowait", "unit");
    }
    carried
}

/// Carries out the reductions of a `parallel` construct itself.
pub fn reduce_in_order(parallel: Op, privatisers: &Privatisers) {
    if private::reduced_variables(parallel).is_empty() || !can_take_turns(parallel, parallel) {
        return;
    }
    let partials = privatisers.split_reductions(parallel, parallel.body().first());
    let counter = new_counter(parallel);
    for exit in edit::exits(parallel) {
        let end_of_turn = take_turn(counter, exit);
        partials.iter().for_each(|partial| partial.add_to_variable(end_of_turn));
    }
}

/// A thread that is cancelled would never take its turn. Scans and task reductions are flang's.
fn can_take_turns(construct: Op, parallel: Op) -> bool {
    let is_plain = construct.attribute("reduction_mod").is_none() || construct.has_flag("reduction_mod", "defaultmod");
    is_plain && parallel.find_all("omp.cancel").is_empty()
}

fn new_counter(parallel: Op) -> Value {
    let counter = parallel.splice(&[], "%counter = fir.alloca i32").result();
    parallel.splice(
        &[("counter", counter)],
        "%zero = arith.constant 0 : i32\n fir.store %zero to %counter : !fir.ref<i32>",
    );
    counter
}

/// Returns the operation that ends the turn.
fn take_turn(counter: Value, before: Op) -> Op {
    let text = "fir.call @fxla_wait_for_turn(%counter) : (!fir.ref<i32>) -> ()
                fir.call @fxla_end_turn(%counter) : (!fir.ref<i32>) -> ()";
    before.splice(&[("counter", counter)], text)
}

/// A number, a logical or a pointer.
fn is_scalar(declaration: Op) -> bool {
    let is_pointer = origin::has_attribute(declaration, "pointer");
    pointee(&origin::variable(declaration).ty()).is_some_and(|ty| is_pointer || is_intrinsic_scalar(ty))
}

/// Whether the loop may reach a variable by a way that a copy would not cover.
fn has_other_name(declaration: Op, shared: &[Op], nest: Op, functions: &Functions) -> bool {
    let origin = origin::trace(declaration.result());
    let calls = nest.walk().into_iter().filter(|op| functions.is_user_call(*op)).collect_vec();
    let is_hosted = ["internal_assoc", "host_assoc"].iter().any(|flag| origin::has_attribute(declaration, flag));
    let is_global = match &origin.base {
        Base::Global(_) => true,
        Base::Value(base) => {
            !base.owner().is("fir.alloca") && declaration.string("uniq_name").is_some_and(|name| !name.contains('F'))
        }
    };
    origin.exposed && !origin::has_attribute(declaration, "pointer")
        || origin::has_attribute(declaration, "optional")
        || shared.iter().any(|other| *other != declaration && origin::trace(other.result()).base == origin.base)
        || is_global && !calls.is_empty()
        || is_hosted && calls.iter().any(|call| call.operands().into_iter().any(hosted::is_tuple))
}

/// A thread's copy of a scalar that is read after the loop.
struct LastValue {
    variable: Value,
    copy: Value,
    is_assigned: Value,
}

impl LastValue {
    fn store(&self, before: Op) {
        let is_assigned = private::load(self.is_assigned, before);
        let end = before.splice(&[("test", is_assigned)], "fir.if %test { fir.result }").body().terminator();
        private::store(private::load(self.copy, end), self.variable, end);
    }
}

fn privatise(declaration: Op, worksharing: Op, functions: &Functions) -> Option<LastValue> {
    let nest = edit::loop_nest(worksharing);
    let variable = origin::variable(declaration);
    let assignments = accesses::assignments(nest, declaration.results(), functions);
    let is_read_later = is_read_later(declaration, functions);
    let slot = worksharing.splice(&[], &format!("%slot = fir.alloca {}", pointee(&variable.ty())?)).result();
    let copy = crate::mapping::convert(slot, &variable.ty(), worksharing);
    let own = origin::redeclare(declaration, copy, worksharing, |value| value);
    declaration.results().into_iter().zip(own.results()).for_each(|(shared, own)| shared.replace_inside(nest, own));
    if !is_read_later {
        return None;
    }
    let is_assigned = worksharing.splice(&[], "%flag = fir.alloca i1").result();
    let set = |value: bool, before: Op| {
        let text = format!("%value = arith.constant {value}\n fir.store %value to %flag : !fir.ref<i1>");
        before.splice(&[("flag", is_assigned)], &text);
    };
    set(false, worksharing);
    assignments.into_iter().for_each(|assignment| set(true, assignment));
    Some(LastValue { variable, copy, is_assigned })
}

/// False if the variable ends with its function, and each loop that reads it has assigned it first.
fn is_read_later(declaration: Op, functions: &Functions) -> bool {
    let is_local =
        matches!(origin::trace(declaration.result()).base, Base::Value(base) if base.owner().is("fir.alloca"));
    let reads =
        origin::accesses(declaration.results()).into_iter().filter(|(op, address)| !origin::assigns(*op, *address));
    let loops = reads.map(|(op, _)| op.ancestors().filter(|outer| outer.is("omp.loop_nest")).last());
    let mut loops = loops.unique_by(|nest| nest.map(Op::id));
    !is_local
        || origin::has_attribute(declaration, "internal_assoc")
        || loops.any(|nest| nest.is_none_or(|nest| accesses::effect(nest, declaration.results(), functions).reads))
}
