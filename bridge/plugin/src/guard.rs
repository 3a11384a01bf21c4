//! The *guard*: the run-time test that picks between a lifted segment's kernel and its native statements.

use fxla_abi::{NativeCode, SiteFlags};
use fxla_fir::origin::{self, Base};
use fxla_fir::types::{is_intrinsic_scalar, unwrap_type};
use fxla_fir::{Op, Value, emit};
use fxla_ir::{Action, ArrayId, Kernel};
use fxla_lift::Lifted;
use itertools::Itertools;

use crate::omp::parallel::stack_frame;
use crate::panics::contain;
use crate::region::Kind;
use crate::runtime::{Runtime, UNLIKELY};

/// The kind of region that a segment is in, and the constructs around the region.
#[derive(Clone, Copy)]
pub struct Surroundings {
    pub kind: Kind,
    pub in_target: bool,
    pub most_calls: Option<f64>,
    /// The `if` clause of the target construct, or of a `parallel workshare`.
    pub condition: Option<Value>,
}

/// Puts a segment's statements behind a guard, and returns the run-time count of their points. `native` describes the
/// native copy of each of the kernel's lines. After an error, the statements are as they were.
pub fn guard(
    segment: &Lifted,
    native: &[NativeCode],
    surroundings: Surroundings,
    runtime: &mut Runtime,
) -> Result<Value, String> {
    let first = segment.operations[0];
    let start = first.splice(&[], "%start = arith.constant false");
    match contain(|| try_kernel(segment, native, surroundings, runtime, first)) {
        Ok((ran, work)) => {
            start.erase();
            let native = first.splice(&[("ran", ran)], "fir.if %ran { fir.result } else { fir.result }");
            let end = native.blocks(1)[0].terminator();
            segment.operations.iter().for_each(|op| op.move_before(end));
            Ok(work)
        }
        Err(bug) => {
            start.onwards().take_while(|op| *op != first).collect_vec().into_iter().rev().for_each(Op::erase);
            runtime.wait_for_span(first, None);
            Err(bug)
        }
    }
}

/// Inserts the code that runs the kernel if the work is large enough. Returns whether the kernel ran, and the estimate
/// of work.
fn try_kernel(
    segment: &Lifted,
    native: &[NativeCode],
    surroundings: Surroundings,
    runtime: &mut Runtime,
    before: Op,
) -> (Value, Value) {
    let (site, native_below) = runtime.add_site(&segment.kernel, flags(native, surroundings), before);
    let work = segment.emit_work(before);
    let values = [("work", work), ("native_below", native_below)];
    let large = before.splice(&values, "%large = arith.cmpi sge, %work, %native_below : i64").result();
    let large = runtime.or_is_holding(large, before);
    let text = format!(
        "%false = arith.constant false
         %ran = fir.if %wanted {UNLIKELY} -> i1 {{ fir.result %false : i1 }} else {{ fir.result %false : i1 }}"
    );
    let attempt = before.splice(&[("wanted", emit::and_condition(large, surroundings.condition, before))], &text);

    let end = attempt.body().terminator();
    runtime.want_spans_for(work, end);
    let slots_before = stack_frame(before).body().first();
    let variables = segment.emit_variables(end, slots_before);
    let results = pass_scalars_by_copy(&segment.kernel, &variables, surroundings, slots_before);
    let ran = Runtime::run(site, &variables, end, slots_before);
    if !results.is_empty() {
        let on_success = end.splice(&[("ran", ran)], "fir.if %ran { fir.result }").body().terminator();
        results.into_iter().for_each(|(slot, address)| emit::copy(slot, address, on_success));
    }
    end.set_operands(&[ran]);
    assert!(attempt.is_valid(), "the code that calls the kernel is invalid");
    (attempt.result(), work)
}

fn flags(native: &[NativeCode], surroundings: Surroundings) -> SiteFlags {
    let mut flags = SiteFlags::of_lines(native) | SiteFlags::of_most_calls(surroundings.most_calls);
    flags.set(SiteFlags::ON_HOST, !surroundings.in_target);
    flags.set(SiteFlags::IS_AUTOMATIC, surroundings.kind == Kind::Automatic);
    flags
}

/// Inserts the call that tells the runtime why code stays native. Mandatory placement makes that an error only in an
/// array region.
pub fn announce_native(
    place: (&str, u32),
    reason: &str,
    before: Op,
    surroundings: Surroundings,
    runtime: &mut Runtime,
) {
    let test = runtime.not_lifted(place, reason, surroundings.kind.is_array_region(), before);
    test.set_operands(&[emit::and_condition(test.operand(0), surroundings.condition, test)]);
}

/// Gives the runtime copies of the scalars that nothing else can overlap. A variable whose own address went to the
/// runtime could not stay in a register, even on the native path. Returns the copy and the variable's address for each
/// scalar that the kernel writes.
fn pass_scalars_by_copy(
    kernel: &Kernel,
    variables: &[Value],
    surroundings: Surroundings,
    slots_before: Op,
) -> Vec<(Value, Value)> {
    let arrays = kernel.arrays.iter().enumerate().filter(|(_, array)| array.storage.is_variable());
    let origins = variables.iter().map(|variable| origin::trace(*variable)).collect_vec();
    let mut results = Vec::new();
    for (((id, _), variable), origin) in arrays.zip(variables).zip(&origins) {
        let Some(cast) = variable.definition().filter(|op| op.is("fir.convert")) else { continue };
        let Base::Value(base) = origin.base else { continue };
        let address = cast.operand(0);
        let ty = base.ty();
        let Some(scalar) = unwrap_type(&ty, "!fir.ref").filter(|ty| is_intrinsic_scalar(ty)) else { continue };
        // The runtime finds a mapped scalar by its own address, and an absent optional scalar has no value to copy.
        let is_plain = base.definition().is_some() || !surroundings.in_target;
        let has_flag = |flag| base.users().chain(base.definition()).any(|op| op.declares(flag));
        // An internal procedure that the kernel inlines reaches its host's variables at their own addresses.
        let is_hosted = has_flag("internal_assoc") || has_flag("host_assoc");
        let is_alone = !origin.may_alias() && origins.iter().filter(|other| other.base == origin.base).count() == 1;
        if !is_plain || has_flag("optional") || is_hosted || !is_alone || address.ty() != ty {
            continue;
        }
        let slot = slots_before.splice(&[], &format!("%slot = fir.alloca {scalar}")).result();
        emit::copy(address, slot, cast);
        cast.set_operands(&[slot]);
        let stores_scalar =
            |action: &Action| matches!(action, Action::Store(store) if store.array == ArrayId(id as u32));
        if kernel.statements.iter().any(|statement| stores_scalar(&statement.action)) {
            results.push((slot, address));
        }
    }
    results
}
