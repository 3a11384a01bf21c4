//! OpenMP's data environment: each device directive becomes a call of the runtime with a list of items. The program
//! skips the call once it knows that the device shares the host's memory.

pub mod body;
pub mod calls;
mod code;
mod entries;
pub mod globals;
pub mod implicit;
pub mod items;
pub mod mappers;

use fxla_fir::emit;

use self::calls::{Call, DirectiveKind};
use self::items::{Context, Item, Storage};
use self::mappers::Mappers;
use crate::constructs::clauses::Clauses;
use crate::constructs::notes::Directive;
use crate::omp::edit;
use crate::runtime::Runtime;

/// The call of the runtime for the items that a directive's clauses name.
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

/// Replaces `target data`, `target enter data`, `target exit data` or `target update` with calls of the runtime.
pub fn lower_data_directive(
    directive: &Directive,
    clauses: &Clauses,
    mappers: &Mappers,
    runtime: &mut Runtime,
) -> Result<(), String> {
    let call = call(directive, clauses, mappers)?;
    let op = directive.construct;
    let kinds = [("enter", DirectiveKind::Enter), ("exit", DirectiveKind::Exit), ("update", DirectiveKind::Update)];
    if let Some((_, kind)) = kinds.into_iter().find(|(word, _)| directive.has(word)) {
        call.begin(kind, &[], runtime, op);
        op.erase();
        return Ok(());
    }

    let variables = clauses.addresses.iter().map(|(named, _)| named.path.variable);
    let passed: Vec<_> = variables.filter_map(|variable| Some((call.items.position(variable)?, variable))).collect();
    let (construct, addresses) = call.begin(DirectiveKind::Data, &passed, runtime, op);
    for ((_, variable), address) in passed.into_iter().zip(addresses) {
        let on_host = variable.owner();
        let on_device = emit::redeclare(on_host, address, op, |value| value);
        on_host.results().into_iter().zip(on_device.results()).for_each(|(old, new)| old.replace_inside(op, new));
    }
    calls::end(construct, op);
    edit::dissolve(op);
    Ok(())
}
