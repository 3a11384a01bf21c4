//! OpenMP's data environment: each device directive becomes a call of the runtime, which the program skips once it
//! knows that the device shares its memory.

pub mod body;
pub mod calls;
pub mod globals;
pub mod items;
mod types;

use itertools::Itertools;
use melior::ir::ValueLike;

use self::calls::{Directive, Kind};
use self::items::Flags;
use crate::mlir::{Op, Value, is_intrinsic_scalar, unwrap_type};
use crate::region::dissolve;
use crate::runtime::Runtime;

/// Outermost first.
pub fn data_directives(module: Op) -> Vec<Op> {
    module.walk().into_iter().filter(|op| op.name().starts_with("omp.target_")).collect()
}

pub fn lower_data_directive(op: Op, runtime: &mut Runtime) {
    let kind = match op.name() {
        "omp.target_data" => return lower_data_construct(op, runtime),
        "omp.target_enter_data" => Kind::Enter,
        "omp.target_exit_data" => Kind::Exit,
        "omp.target_update" => Kind::Update,
        _ => return,
    };
    let [depend, device, condition, maps] = [0, 1, 2, 3].map(|group| op.operand_group(group));
    wait_for_dependences(op, &depend);
    read_directive(op, &device, &condition, &maps).begin(kind, &[], runtime, op);
    op.erase();
}

fn lower_data_construct(op: Op, runtime: &mut Runtime) {
    let [device, condition, maps, addresses, pointers] = [0, 1, 2, 3, 4].map(|group| op.operand_group(group));
    let mut directive = read_directive(op, &device, &condition, &maps);
    directive.items.add_addresses(&addresses, Flags::WANTS_DEVICE_ADDRESS, false);
    directive.items.add_addresses(&pointers, Flags::WANTS_DEVICE_ADDRESS, true);
    let (mut arguments, mut passed) = (Vec::new(), Vec::new());
    let given = op.body().arguments().into_iter().zip([addresses, pointers].concat());
    for (argument, entry) in given.filter(|(argument, _)| argument.is_used()) {
        let on_host = host_value(entry, argument, op);
        match directive.items.position(entry) {
            Some(position) => {
                arguments.push(argument);
                passed.push((position, on_host));
            }
            None => argument.replace_with(on_host),
        }
    }
    let (construct, values) = directive.begin(Kind::Data, &passed, runtime, op);
    arguments.into_iter().zip(values).for_each(|(argument, value)| argument.replace_with(value));
    calls::end(construct, op);
    dissolve(op);
}

/// From the operands of its `device`, `if` and `map` clauses.
pub fn read_directive(op: Op, device: &[Value], condition: &[Value], maps: &[Value]) -> Directive {
    let mut directive =
        Directive { device: device.first().copied(), condition: condition.first().copied(), ..Directive::default() };
    directive.items.add_maps(maps, op);
    directive
}

/// Run once the directives are gone.
pub fn remove_unused_entries(module: Op) {
    let entries = module.walk().into_iter().filter(|op| op.is("omp.map.info") || op.is("omp.map.bounds"));
    for entry in entries.collect_vec().into_iter().rev() {
        if !entry.result().is_used() {
            entry.erase();
        }
    }
}

/// Takes out the casts with which `fxla translate` makes flang's misprinted target regions readable.
pub fn restore_descriptor_arguments(module: Op) {
    for cast in module.find_all("builtin.unrealized_conversion_cast") {
        if let [argument] = cast.operands()[..]
            && argument.definition().is_none()
            && cast.ancestors().next().is_some_and(|parent| parent.is("omp.target"))
        {
            argument.0.set_type(cast.result().0.r#type());
            cast.result().replace_with(argument);
            cast.erase();
        }
    }
}

/// Directives run undeferred, even with `nowait`. So no later task has to wait for them, and they only have to wait
/// for earlier ones, as an empty undeferred task does.
pub fn wait_for_dependences(directive: Op, variables: &[Value]) {
    if variables.is_empty() {
        return;
    }
    let text = "%false = arith.constant false\n omp.task if(%false) { omp.terminator }";
    let task = directive.splice(&[], text);
    task.set_operands(&[variables, &task.operands()].concat());
    task.set_attribute("operandSegmentSizes", &format!("array<i32: 0, 0, {}, 0, 1, 0, 0, 0, 0>", variables.len()));
    task.set_attribute("depend_kinds", &directive.attribute("depend_kinds").expect("each dependence has a kind"));
}

/// Whether a map entry stands for an implicitly firstprivate scalar.
pub fn is_firstprivate(entry: Value) -> bool {
    let Some(entry) = entry.definition().filter(|op| op.is("omp.map.info")) else { return false };
    let has = |flag| entry.has_flag("map_type", flag);
    let ty = entry.operand(0).ty();
    let is_scalar = pointee(&ty).is_some_and(is_intrinsic_scalar);
    // flang passes a scalar that is wider than a pointer as `to`.
    is_scalar && (entry.has_flag("map_capture_type", "ByCopy") || has("implicit") && has("to") && !has("from"))
}

pub fn pointee(ty: &str) -> Option<&str> {
    unwrap_type(ty, "!fir.ref").or_else(|| unwrap_type(ty, "!fir.ptr"))
}

/// What the host has for the variable that a region receives as `argument`. New code goes ahead of `before`.
pub fn host_value(entry: Value, argument: Value, before: Op) -> Value {
    let Some(map) = entry.definition().filter(|op| op.is("omp.map.info")) else { return entry };
    let address = map.operand(0);
    let (given, wanted) = (address.ty(), argument.ty());
    if given == wanted {
        return optional_pointer(address, map).unwrap_or(address);
    }
    if pointee(&given) != Some(&wanted) {
        return convert(address, &wanted, before);
    }
    spilled(address, map).unwrap_or_else(|| {
        before.splice(&[("address", address)], &format!("%value = fir.load %address : {given}")).result()
    })
}

/// flang spills a descriptor in order to map it, but not an absent one. This finds the descriptor itself.
fn spilled(address: Value, map: Op) -> Option<Value> {
    let spills = address.users().filter(|op| op.is("fir.store") && op.operand(1) == address);
    let earlier = spills.filter_map(|spill| {
        let statement = [spill].into_iter().chain(spill.ancestors().take(1)).find(|op| op.precedes(map))?;
        Some((statement, spill))
    });
    earlier.reduce(|one, other| if one.0.precedes(other.0) { other } else { one }).map(|(_, spill)| spill.operand(0))
}

/// The optional pointer or allocatable whose descriptor flang copies to `address` if it is present.
fn optional_pointer(address: Value, map: Op) -> Option<Value> {
    let load = spilled(address, map)?.definition().filter(|op| op.is("fir.load"))?;
    let variable = load.operand(0);
    variable.definition()?.has_flag("fortran_attrs", "optional").then_some(variable)
}

pub fn convert(address: Value, wanted: &str, before: Op) -> Value {
    let given = address.ty();
    let cast = match given.ends_with(", volatile>") == wanted.ends_with(", volatile>") {
        _ if given == wanted => return address,
        _ if given.starts_with("!fir.box<") && pointee(wanted).is_some() => "fir.box_addr",
        true => "fir.convert",
        false => "fir.volatile_cast",
    };
    before.splice(&[("address", address)], &format!("%cast = {cast} %address : ({given}) -> {wanted}")).result()
}
