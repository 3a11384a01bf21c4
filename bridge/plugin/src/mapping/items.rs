//! Reads flang's map entries as the items that the runtime knows.

pub use fxla_ir::MapFlags as Flags;
use itertools::Itertools;

use super::{is_firstprivate, optional_pointer, pointee, spilled, types};
use crate::mlir::{Op, Value};
use crate::origin;

// The operand groups of `omp.map.info`.
const BASE_ADDRESS: usize = 1;
const MEMBERS: usize = 2;
const BOUNDS: usize = 3;

#[derive(Clone)]
pub enum Storage {
    /// An address, a descriptor, a descriptor's address, or a character's address and length.
    Variable(Value),
    /// What the `c_ptr` at this address points to.
    Pointee(Value),
    /// A component of each of the parent's elements.
    Component { of: String, field: String, ty: String },
}

pub struct Item {
    pub storage: Storage,
    pub name: String,
    pub flags: Flags,
    pub parent: Option<usize>,
    /// An `omp.map.bounds` for each dimension, or none for the whole variable.
    pub bounds: Vec<Op>,
    /// The operand of the directive that it comes from.
    pub entry: Option<Value>,
}

impl Item {
    pub fn whole(variable: Value, name: &str, flags: Flags) -> Self {
        let (storage, name) = (Storage::Variable(variable), name.into());
        Self { storage, name, flags, parent: None, bounds: Vec::new(), entry: Some(variable) }
    }

    pub fn ty(&self) -> String {
        match &self.storage {
            Storage::Variable(variable) => variable.ty(),
            Storage::Pointee(_) => "!fir.ref<i8>".into(),
            Storage::Component { ty, .. } => format!("!fir.ref<{ty}>"),
        }
    }
}

/// The items of one directive. Members come after their parent.
#[derive(Default)]
pub struct Items(pub Vec<Item>);

impl Items {
    /// The position of the item for one of the directive's operands.
    pub fn position(&self, entry: Value) -> Option<usize> {
        self.0.iter().position(|item| item.entry == Some(entry))
    }

    /// Adds the operands of a `map`, `to` or `from` clause.
    pub fn add_maps(&mut self, entries: &[Value], directive: Op) {
        // Those without a name carry extents, lengths and the originals of private variables.
        let is_variable = |map: &Op| map.string("name").is_some_and(|name| !name.is_empty());
        for map in outermost(entries).filter(is_variable).filter(|map| !is_firstprivate(map.result())) {
            self.add_family(map, None, &flags, directive);
        }
    }

    /// Adds the operands of a clause that asks for device addresses, or gives them.
    pub fn add_addresses(&mut self, entries: &[Value], flags: Flags, are_pointers: bool) {
        for map in outermost(entries) {
            let variable = variable(map);
            let mut item = Item::whole(variable, map.string("name").unwrap_or_default(), flags);
            if types::is_c_pointer(&variable.ty()) && (are_pointers || map.has_flag("map_type", "is_device_ptr")) {
                item.storage = Storage::Pointee(variable);
            } else {
                item.bounds = bounds(members(map).into_iter().find(|member| is_data(*member)).unwrap_or(map));
            }
            self.0.push(Item { entry: Some(map.result()), ..item });
        }
    }

    /// Adds a variable and those of its members that are named.
    fn add_family(&mut self, head: Op, mut parent: Option<usize>, flags: &dyn Fn(Op) -> Flags, directive: Op) {
        let family = [(head, Vec::new())].into_iter().chain(members(head).into_iter().zip(paths(head))).collect_vec();
        let data = family.iter().filter(|(map, _)| is_data(*map)).sorted_by_key(|(_, path)| path.len()).collect_vec();
        for (map, path) in &data {
            let same_variable = family.iter().filter(|(other, _)| other.operand(0) == map.operand(0));
            let name =
                same_variable.clone().find_map(|(other, _)| other.string("name").filter(|name| !name.is_empty()));
            let has_members = data.iter().any(|(_, other)| other.len() > path.len() && other.starts_with(path));
            let is_head = map.operand(0) == head.operand(0);
            let is_partial = has_members && (!is_head || head.attribute("partial_map").is_some_and(|is| is == "true"));
            let mut item = Item::whole(variable(*map), name.unwrap_or("a component"), flags(*map));
            item.flags.set(Flags::PARTIAL, is_partial);
            // For OpenMP 6.0, flang reads `map(delete: x)` as `map(delete, from: x)`.
            if item.flags.contains(Flags::DELETE) && !crate::is_copied_back_and_deleted(&item.name) {
                item.flags -= Flags::FROM;
            }
            let position = self.0.len();
            self.0.push(Item { parent, bounds: bounds(*map), entry: is_head.then(|| head.result()), ..item });
            if is_head {
                parent = Some(position);
            }
            let mapper = same_variable.into_iter().find_map(|(other, _)| other.string("mapper_id"));
            // flang does not say whether an allocatable structure was named beside its members.
            let is_whole = !(is_partial || has_members && types::is_described(&map.operand(0).ty()));
            if is_whole && !mapper.is_some_and(|mapper| self.apply_mapper(mapper, position, directive)) {
                self.add_components(position);
            }
        }
    }

    /// A structure's allocatable components are mapped with it.
    fn add_components(&mut self, parent: usize) {
        let ty = self.0[parent].ty();
        let of = types::contents(&ty).1;
        for (field, ty) in types::owning_components(of) {
            let Item { name, flags, .. } = &self.0[parent];
            self.0.push(Item {
                storage: Storage::Component { of: of.into(), field: field.into(), ty: ty.into() },
                name: format!("{name}%{}", field.rsplit('.').next().unwrap_or(field)),
                flags: (*flags - Flags::PRESENT) | Flags::IN_EACH_ELEMENT,
                parent: Some(parent),
                bounds: Vec::new(),
                entry: None,
            });
            self.add_components(self.0.len() - 1);
        }
    }

    /// Maps a scalar structure as the program's `declare mapper` says. False if that does not apply.
    fn apply_mapper(&mut self, name: &str, position: usize, directive: Op) -> bool {
        let Item { storage: Storage::Variable(variable), flags: outer, .. } = self.0[position] else { return false };
        let module = directive.ancestors().last().expect("a directive is in a module");
        let mapper = module.body().operations().into_iter().find(|op| op.string("sym_name") == Some(name));
        let is_optional = variable.definition().is_some_and(|op| op.has_flag("fortran_attrs", "optional"));
        // flang's own mappers say what `add_components` does.
        let is_written = |mapper: &Op| !mapper.walk().iter().any(|op| op.has_flag("map_type", "implicit"));
        let fits = |mapper: &Op| mapper.body().arguments()[0].ty() == variable.ty() && !is_optional;
        let is_applying = |mapper: &Op| mapper.walk().iter().any(|op| op.string("mapper_id") == Some(name));
        let Some(mapper) = mapper.filter(is_written).filter(fits).filter(|op| !is_applying(op)) else { return false };

        let copy = directive.insert_copy_of(mapper);
        copy.body().arguments()[0].replace_with(variable);
        let (lists, code): (Vec<_>, Vec<_>) =
            copy.body().operations().into_iter().partition(|op| op.is("omp.declare_mapper.info"));
        let entries = lists.into_iter().flat_map(Op::operands).collect_vec();
        code.into_iter().for_each(|op| op.move_before(directive));
        copy.erase();
        self.0[position].flags |= Flags::PARTIAL;
        let decayed = |map: Op| (outer - (Flags::TO | Flags::FROM)) | (flags(map) & (outer | Flags::ALWAYS));
        outermost(&entries).for_each(|map| self.add_family(map, Some(position), &decayed, directive));
        true
    }
}

/// flang lists members beside their parents.
fn outermost(entries: &[Value]) -> impl Iterator<Item = Op> {
    let maps = entries.iter().filter_map(|entry| entry.definition()).filter(|op| op.is("omp.map.info"));
    maps.filter(|map| !map.result().users().any(|user| user.is("omp.map.info")))
}

fn members(map: Op) -> Vec<Op> {
    map.operand_group(MEMBERS).into_iter().filter_map(Value::definition).collect()
}

/// For each member, the positions of the components that lead to it.
fn paths(map: Op) -> Vec<Vec<String>> {
    let text = map.attribute("members_index").unwrap_or_default();
    let path = |text: &str| text.split(',').map(|step| step.trim().to_owned()).collect();
    text.split('[').filter_map(|part| Some(path(part.split_once(']')?.0))).collect()
}

fn bounds(map: Op) -> Vec<Op> {
    map.operand_group(BOUNDS).into_iter().filter_map(Value::definition).collect()
}

/// A described variable has one map for its descriptor and one for its data.
fn is_data(map: Op) -> bool {
    !map.operand_group(BASE_ADDRESS).is_empty() || !types::is_described(&map.operand(0).ty())
}

/// The variable as the program has it: flang may have taken a descriptor apart, or spilled it.
fn variable(map: Op) -> Value {
    let made_by = |value: Value, name| value.definition().filter(|op| op.is(name)).map(|op| op.operand(0));
    let given = map.operand(0);
    let descriptor = made_by(given, "fir.load").and_then(|field| made_by(field, "fir.box_offset"));
    let address = descriptor.or_else(|| made_by(given, "fir.box_addr")).unwrap_or(given);
    let is_slot = address.definition().is_some_and(|op| !origin::is_declaration(op))
        && pointee(&address.ty()).is_some_and(types::is_descriptor);
    let spilled = spilled(address, map).filter(|value| types::is_descriptor(&value.ty()));
    optional_pointer(address, map).or(spilled).filter(|_| is_slot).unwrap_or(address)
}

fn flags(map: Op) -> Flags {
    let has = |flag| map.has_flag("map_type", flag);
    let names = [
        ("to", Flags::TO),
        ("from", Flags::FROM),
        ("del", Flags::DELETE),
        ("always", Flags::ALWAYS),
        ("present", Flags::PRESENT),
        ("implicit", Flags::IMPLICIT),
    ];
    let mut flags: Flags = names.into_iter().filter(|(name, _)| has(name)).map(|(_, flag)| flag).collect();
    // flang gives no direction to characters and `declare target` variables.
    if has("implicit") && !has("storage") && !flags.intersects(Flags::TO | Flags::FROM) {
        flags |= Flags::TO | Flags::FROM;
    }
    flags
}
