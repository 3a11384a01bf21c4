//! Gives each thread its own copy of the scalars that a loop's iterations assign before reading. Published codes often
//! name these scalars in no clause, because a GPU keeps them in registers.

use fxla_fir::origin::{self, Base};
use fxla_fir::types::{is_intrinsic_scalar, pointee};
use fxla_fir::{Op, Value, emit, names};
use itertools::Itertools;

use super::accesses;
use crate::captures;
use crate::functions::Functions;
use crate::omp::{edit, runs};
use crate::target::host_tuple;

/// The variables that a loop names and all its threads share.
pub fn shared_variables(nest: Op, parallel: Op) -> Vec<Op> {
    captures::variables(nest).into_iter().filter(|declaration| !declaration.is_inside(parallel)).collect()
}

/// Gives threads copies of a loop's scalars. Returns the copies whose last value is read after the loop, and the name
/// of a scalar through which iterations depend on each other, if there is one.
pub fn privatise_all(worksharing: Op, parallel: Op, functions: &Functions) -> (Vec<LastValue>, Option<&'static str>) {
    let nest = edit::loop_nest(worksharing);
    let shared = shared_variables(nest, parallel);
    let mut carried = None;
    let mut last_values = Vec::new();
    for declaration in shared.iter().copied().filter(|declaration| is_scalar(*declaration)) {
        let effect = accesses::effect(nest, declaration.results(), functions);
        if effect.is_synchronised || declaration.declares("volatile") {
            continue;
        } else if effect.may_assign && (effect.reads || has_other_name(declaration, &shared, nest, functions)) {
            carried = Some(names::variable_name(declaration));
        } else if effect.may_assign {
            last_values.extend(privatise(declaration, worksharing, parallel, functions));
        } else if effect.is_passed_blindly
            && is_local(declaration)
            && reading_loops(declaration).all(|own| own == Some(nest))
        {
            // The callee may read or assign the variable. An initialised copy is right either way, since nothing
            // outside this loop reads the variable.
            let value = emit::load(origin::variable(declaration), worksharing);
            emit::store(value, give_copy(declaration, worksharing), worksharing);
        }
    }
    (last_values, carried)
}

/// Whether a variable is a number, a logical or a pointer.
pub fn is_scalar(declaration: Op) -> bool {
    let is_pointer = declaration.declares("pointer");
    pointee(&origin::variable(declaration).ty()).is_some_and(|ty| is_pointer || is_intrinsic_scalar(ty))
}

/// Whether the loop may reach a variable other than through `declaration`, and so miss a copy.
fn has_other_name(declaration: Op, shared: &[Op], nest: Op, functions: &Functions) -> bool {
    let origin = origin::trace(declaration.result());
    let calls = nest.walk().into_iter().filter(|op| functions.is_user_call(*op)).collect_vec();
    let is_hosted = ["internal_assoc", "host_assoc"].iter().any(|flag| declaration.declares(flag));
    let is_global = match &origin.base {
        Base::Global(_) => true,
        Base::Value(base) => {
            !base.owner().is("fir.alloca") && declaration.string("uniq_name").is_some_and(|name| !name.contains('F'))
        }
    };
    origin.may_alias() && !declaration.declares("pointer")
        || declaration.declares("optional")
        || shared.iter().any(|other| *other != declaration && origin::trace(other.result()).base == origin.base)
        || is_global && !calls.is_empty()
        || is_hosted && calls.iter().any(|call| call.operands().into_iter().any(host_tuple::is_tuple))
}

/// A thread's copy of a scalar that is read after the loop.
pub struct LastValue {
    pub variable: Value,
    pub copy: Value,
    /// The address of the number of the last iteration in which the thread assigned the copy, or of -1.
    pub stamp: Value,
    /// The address of the greatest stamp among the threads that have had their turn.
    latest: Value,
}

impl LastValue {
    /// Inserts the code that stores the copy in the variable if no earlier thread had a later stamp. Threads run the
    /// code one at a time, and `turn` counts them from zero.
    pub fn store(&self, turn: Value, before: Op) {
        let text = "%first = arith.constant 0 : i32
                    %never = arith.constant -1 : i64
                    %is_first = arith.cmpi eq, %turn, %first : i32
                    %kept = fir.load %latest : !fir.ref<i64>
                    %best = arith.select %is_first, %never, %kept : i64
                    %own = fir.load %stamp : !fir.ref<i64>
                    %greatest = arith.maxsi %own, %best : i64
                    fir.store %greatest to %latest : !fir.ref<i64>
                    %is_later = arith.cmpi sgt, %own, %best : i64
                    fir.if %is_later { fir.result }";
        let end =
            before.splice(&[("turn", turn), ("latest", self.latest), ("stamp", self.stamp)], text).body().terminator();
        emit::store(emit::load(self.copy, end), self.variable, end);
    }
}

/// Makes a loop's body use an uninitialised copy of a variable, and returns the copy's address.
fn give_copy(declaration: Op, worksharing: Op) -> Value {
    let variable = origin::variable(declaration);
    let ty = variable.ty();
    let slot = worksharing.splice(&[], &format!("%slot = fir.alloca {}", pointee(&ty).unwrap_or_default())).result();
    let copy = emit::convert(slot, &ty, worksharing);
    let own = emit::redeclare(declaration, copy, worksharing, |value| value);
    let nest = edit::loop_nest(worksharing);
    declaration.results().into_iter().zip(own.results()).for_each(|(shared, own)| shared.replace_inside(nest, own));
    copy
}

/// Gives each thread a copy of a variable. If the variable is read later, also records which iteration assigned the
/// copy last.
fn privatise(declaration: Op, worksharing: Op, parallel: Op, functions: &Functions) -> Option<LastValue> {
    let nest = edit::loop_nest(worksharing);
    let assignments = accesses::assignments(nest, declaration.results(), functions);
    let is_read_later = is_read_later(declaration, functions);
    let copy = give_copy(declaration, worksharing);
    is_read_later.then(|| {
        let [stamp, latest] =
            [worksharing, parallel].map(|before| before.splice(&[], "%stamp = fir.alloca i64").result());
        emit::store(worksharing.splice(&[], "%never = arith.constant -1 : i64").result(), stamp, worksharing);
        let iteration = iteration_number(nest);
        assignments.into_iter().for_each(|assignment| emit::store(iteration, stamp, assignment));
        LastValue { variable: origin::variable(declaration), copy, stamp, latest }
    })
}

/// Counts a nest's iterations from zero, in the serial program's order.
fn iteration_number(nest: Op) -> Value {
    let start = nest.body().first();
    let bounds = nest.operands();
    let indices = nest.body().arguments();
    let zero = start.splice(&[], "%zero = arith.constant 0 : i64").result();
    indices.iter().enumerate().fold(zero, |outer, (level, index)| {
        let [first, last, step] = [0, 1, 2].map(|group| bounds[group * indices.len() + level].converted("i64", start));
        let trips = runs::trip_count([first, last, step], start);
        let text = "%distance = arith.subi %index, %first : i64
                    %trip = arith.divsi %distance, %step : i64
                    %earlier = arith.muli %outer, %trips : i64
                    %number = arith.addi %earlier, %trip : i64";
        let index = index.converted("i64", start);
        start
            .splice(&[("outer", outer), ("index", index), ("first", first), ("trips", trips), ("step", step)], text)
            .result()
    })
}

fn is_local(declaration: Op) -> bool {
    matches!(origin::trace(declaration.result()).base, Base::Value(base) if base.owner().is("fir.alloca"))
        && !declaration.declares("internal_assoc")
}

/// The distinct outermost loop constructs in which a variable is read, with `None` for reads outside all of them.
fn reading_loops(declaration: Op) -> impl Iterator<Item = Option<Op>> {
    let reads =
        origin::accesses(declaration.results()).into_iter().filter(|(op, address)| !origin::assigns(*op, *address));
    reads
        .map(|(op, _)| op.ancestors().filter(|outer| outer.is("omp.loop_nest")).last())
        .unique_by(|nest| nest.map(Op::id))
}

/// False only for a local variable whose every read is in a loop construct that has assigned the variable first.
fn is_read_later(declaration: Op, functions: &Functions) -> bool {
    let reads_old_value = |nest| accesses::effect(nest, declaration.results(), functions).reads;
    !is_local(declaration) || reading_loops(declaration).any(|nest| nest.is_none_or(reads_old_value))
}
