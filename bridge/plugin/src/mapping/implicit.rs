//! Maps the variables that a target region uses and no clause names. A structure is mapped component by component,
//! because a clause or an earlier directive may have mapped some components already.

use fxla_abi::MapFlags;
use fxla_fir::{Op, Value, names, origin, types};

use super::items::{Context, FieldPath, Item, Items};
use crate::constructs::paths::Component;

/// Adds the items for one variable. `outer` declares the variable on the host, and `inner` in the region.
pub fn add(items: &mut Items, (outer, inner): (Op, Op), flags: MapFlags, context: Context) {
    let variable = origin::variable(outer);
    let key = FieldPath { variable, fields: Vec::new() };
    add_part(items, Item::whole(variable, names::variable_name(outer), flags), &key, Some(inner.results()), context);
}

/// Adds the items for a variable or component. `addresses` are the values through which the region reaches that part,
/// or `None` if the region uses an enclosing structure as a whole.
fn add_part(items: &mut Items, item: Item, key: &FieldPath, addresses: Option<Vec<Value>>, context: Context) {
    if key.named(context).any(|(_, further)| further == 0) {
        return;
    }
    let ty = item.ty();
    let components = Component::all(&ty, context.place);
    let designators = addresses.and_then(component_designators);
    let is_one_plain_structure = types::contents(&ty).0.is_empty()
        && !components.is_empty()
        && context.mappers.find(&ty, None, context.place).is_none();
    if key.named(context).next().is_none() && !(is_one_plain_structure && designators.is_some()) {
        let position = items.push(item);
        return items.add_contents(position, key, context);
    }

    let flags = item.flags;
    let parent = items.push(Item { flags: (flags & MapFlags::IN_EACH_ELEMENT) | MapFlags::PARTIAL, ..item });
    for component in components {
        let is_own = |designator: &&Op| designator.string("component") == Some(&component.field);
        let addresses: Option<Vec<_>> =
            designators.as_ref().map(|all| all.iter().filter(is_own).map(|op| op.result()).collect());
        let is_pointer = types::is_descriptor(&component.ty) && !types::is_allocatable(&component.ty);
        if addresses.as_ref().map_or(!is_pointer, |addresses| !addresses.is_empty()) && types::is_data(&component.ty) {
            add_part(items, items.component(parent, &component, flags), &key.then(&component), addresses, context);
        }
    }
}

/// The operations that pick components of the structure at these addresses. `None` if the structure is also used as a
/// whole.
fn component_designators(mut pending: Vec<Value>) -> Option<Vec<Op>> {
    let mut found = Vec::new();
    while let Some(address) = pending.pop() {
        for user in address.users() {
            let loads_data = user.is("fir.load") && !types::is_descriptor(&user.result().ty());
            if user.is("hlfir.designate") && user.string("component").is_some() {
                found.push(user);
            } else if origin::is_view(user) && !loads_data && !user.is("fir.convert") && !user.is("fir.coordinate_of") {
                pending.extend(user.results());
            } else if !super::body::INQUIRIES.contains(&user.name()) {
                return None;
            }
        }
    }
    Some(found)
}
