//! OpenMP's data environment: each device directive becomes a call of the runtime, which the program skips once it
//! knows that the device shares its memory.

pub mod body;
pub mod calls;
pub mod globals;
pub mod implicit;
pub mod items;
pub mod mappers;
pub mod paths;
pub mod types;

use self::calls::{Call, Kind};
use self::items::{Context, Item, Storage};
use self::mappers::Mappers;
use crate::constructs::clauses::Clauses;
use crate::constructs::edit;
use crate::constructs::notes::Directive;
use crate::mlir::{Op, Value, pointee};
use crate::origin;
use crate::runtime::Runtime;

/// The call for what a directive's clauses name.
pub fn call(directive: &Directive, clauses: &Clauses, mappers: &Mappers) -> Result<Call, String> {
    let mut call = Call { device: clauses.device, condition: clauses.condition, ..Call::default() };
    let context = Context { named: &clauses.maps, mappers, place: directive.construct };
    call.items.add_all(context).map_err(|cause| directive.error(cause))?;
    for (named, is_pointer) in &clauses.addresses {
        let variable = named.path.variable;
        let storage = if *is_pointer { Storage::Pointee(variable) } else { Storage::Variable(variable) };
        let bounds = named.path.steps[0].bounds.clone();
        call.items.push(Item { storage, bounds, ..Item::whole(variable, named.path.name, named.flags) });
    }
    Ok(call)
}

pub fn lower_data_directive(
    directive: &Directive,
    clauses: &Clauses,
    mappers: &Mappers,
    runtime: &mut Runtime,
) -> Result<(), String> {
    let (call, op) = (call(directive, clauses, mappers)?, directive.construct);
    let kinds = [("enter", Kind::Enter), ("exit", Kind::Exit), ("update", Kind::Update)];
    if let Some((_, kind)) = kinds.into_iter().find(|(word, _)| directive.has(word)) {
        call.begin(kind, &[], runtime, op);
        op.erase();
        return Ok(());
    }

    let variables = clauses.addresses.iter().map(|(named, _)| named.path.variable);
    let passed: Vec<_> = variables.filter_map(|variable| Some((call.items.position(variable)?, variable))).collect();
    let (construct, addresses) = call.begin(Kind::Data, &passed, runtime, op);
    for ((_, variable), address) in passed.into_iter().zip(addresses) {
        let on_host = variable.owner();
        let on_device = origin::redeclare(on_host, address, op, |value| value);
        on_host.results().into_iter().zip(on_device.results()).for_each(|(old, new)| old.replace_inside(op, new));
    }
    calls::end(construct, op);
    edit::dissolve(op);
    Ok(())
}

/// Takes out the casts with which `fxla translate` makes flang's misprinted target regions readable.
pub fn restore_descriptor_arguments(module: Op) {
    for cast in module.find_all("builtin.unrealized_conversion_cast") {
        if let [argument] = cast.operands()[..]
            && argument.definition().is_none()
            && cast.ancestors().next().is_some_and(|parent| parent.is("omp.target"))
        {
            melior::ir::ValueLike::set_type(&argument.0, melior::ir::ValueLike::r#type(&cast.result().0));
            cast.result().replace_with(argument);
            cast.erase();
        }
    }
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
