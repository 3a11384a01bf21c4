//! The items that the runtime gets for a directive: one for each item that the user wrote, plus the enclosing
//! structures and the components that are mapped along with that item.

use fxla_abi::MapFlags;
use fxla_fir::operands::DECLARE_SHAPE;
use fxla_fir::{Op, Value, types};
use itertools::Itertools;

use super::mappers::Mappers;
use crate::constructs::clauses::ClauseItem;
use crate::constructs::paths::{Bounds, Component, Step};

/// Where an item's data is.
#[derive(Clone)]
pub enum Storage {
    /// An address, a descriptor, or a descriptor's address.
    Variable(Value),
    /// What the `c_ptr` at this address points to.
    Pointee(Value),
    /// A component of each of the parent's elements.
    Component(Component),
    /// The function that lists what a `declare mapper` maps of each of the parent's elements.
    Mapper(String),
}

/// One entry in the list that the runtime gets.
#[derive(Clone)]
pub struct Item {
    pub storage: Storage,
    /// The name in messages, such as `grid%u`.
    pub name: String,
    pub flags: MapFlags,
    /// The position of the enclosing structure's item.
    pub parent: Option<usize>,
    /// Empty for the whole variable.
    pub bounds: Vec<Bounds>,
}

impl Item {
    pub fn whole(variable: Value, name: &str, flags: MapFlags) -> Self {
        Self { storage: Storage::Variable(variable), name: name.into(), flags, parent: None, bounds: Vec::new() }
    }

    pub fn ty(&self) -> String {
        match &self.storage {
            Storage::Variable(variable) => variable.ty(),
            Storage::Pointee(_) | Storage::Mapper(_) => "!fir.ref<i8>".into(),
            Storage::Component(component) => format!("!fir.ref<{}>", component.ty),
        }
    }

    fn variable(&self) -> Option<Value> {
        match self.storage {
            Storage::Variable(variable) | Storage::Pointee(variable) => Some(variable),
            _ => None,
        }
    }

    fn is_assumed_size(&self) -> bool {
        let shape = self
            .variable()
            .and_then(|variable| variable.definition()?.operand_group(DECLARE_SHAPE).pop()?.definition());
        shape
            .and_then(|shape| shape.operands().pop()?.definition())
            .is_some_and(|last| last.is("fir.assumed_size_extent"))
    }
}

/// What a list of items is built from.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub named: &'a [ClauseItem],
    pub mappers: &'a Mappers,
    /// The directive, or the mapper, that has the items.
    pub place: Op,
}

/// A variable and the names of the components that lead on from it, without subscripts.
#[derive(Clone)]
pub struct FieldPath {
    pub variable: Value,
    pub fields: Vec<String>,
}

impl FieldPath {
    pub fn then(&self, component: &Component) -> Self {
        Self { variable: self.variable, fields: self.fields.iter().chain([&component.field]).cloned().collect() }
    }

    /// The clauses' items that name this path or a component of it, each with the number of components that the item
    /// adds to the path.
    pub fn named<'a>(&self, context: Context<'a>) -> impl Iterator<Item = (&'a ClauseItem, usize)> {
        context.named.iter().filter(|named| named.path.variable == self.variable).filter_map(|named| {
            let fields = named.path.fields();
            let further = fields.len().checked_sub(self.fields.len())?;
            fields.iter().zip(&self.fields).all(|(a, b)| a == b).then_some((named, further))
        })
    }
}

/// The items of one directive. Members come after their parent.
#[derive(Default)]
pub struct Items(pub Vec<Item>);

impl Items {
    pub fn push(&mut self, item: Item) -> usize {
        self.0.push(item);
        self.0.len() - 1
    }

    /// The position of the item that gives a variable's address on the device.
    pub fn position(&self, variable: Value) -> Option<usize> {
        let gives_address =
            |item: &Item| item.flags.intersects(MapFlags::WANTS_DEVICE_ADDRESS | MapFlags::HAS_DEVICE_ADDRESS);
        let own = self.0.iter().positions(|item| item.variable() == Some(variable));
        own.min_by_key(|position| !gives_address(&self.0[*position]))
    }

    /// Tells the runtime that the region changes no part of the variable whose item is at `position`.
    pub fn mark_unchanged(&mut self, position: usize) {
        let variable = self.0[position].variable();
        let mut is_part = Vec::new();
        for item in &mut self.0 {
            is_part.push(item.parent.map_or(item.variable() == variable, |parent| is_part[parent]));
            if is_part[is_part.len() - 1] && item.flags.contains(MapFlags::TO) {
                item.flags |= MapFlags::UNCHANGED;
            }
        }
    }

    /// An item for a component of each element of the item at `parent`.
    pub fn component(&self, parent: usize, component: &Component, flags: MapFlags) -> Item {
        // A private component's name starts with its type's.
        let field = component.field.rsplit('.').next().unwrap_or_default();
        Item {
            storage: Storage::Component(component.clone()),
            name: format!("{}%{field}", self.0[parent].name),
            flags: flags | MapFlags::IN_EACH_ELEMENT,
            parent: Some(parent),
            bounds: Vec::new(),
        }
    }

    /// Adds the items for everything that the clauses name.
    pub fn add_all(&mut self, context: Context) -> Result<(), String> {
        context.named.iter().try_for_each(|named| self.add_named(named, context))
    }

    fn add_named(&mut self, ClauseItem { path, flags, mapper }: &ClauseItem, context: Context) -> Result<(), String> {
        let mut key = FieldPath { variable: path.variable, fields: Vec::new() };
        let mut position = None;
        for (depth, Step { component, bounds }) in path.steps.iter().enumerate() {
            let mut item = match component.as_ref().zip(position) {
                Some((component, parent)) => {
                    key = key.then(component);
                    self.component(parent, component, MapFlags::PARTIAL)
                }
                None => Item::whole(path.variable, path.name, MapFlags::PARTIAL),
            };
            // All the parts of one array must lie in one copy of it.
            let is_last = depth + 1 == path.steps.len();
            if !bounds.is_empty() && (!is_last || key.named(context).count() > 1) && !item.is_assumed_size() {
                self.push(item.clone());
            }
            if is_last {
                item.flags = (item.flags - MapFlags::PARTIAL) | *flags;
            }
            position = Some(self.push(Item { bounds: bounds.clone(), ..item }));
        }
        let position = position.expect("a path has a step");
        match mapper {
            Some(name) => {
                let function = context.mappers.find(&self.0[position].ty(), Some(name), context.place);
                self.add_mapper(position, function.ok_or(format!("no mapper '{name}' applies to '{}'", path.name))?);
            }
            // Inside a mapper, the mapper's own variable means the structure's plain storage, and must not invoke the
            // mapper again.
            None if context.mappers.is_variable(path.variable) && path.steps.len() == 1 => {
                self.add_components(position, &key, context);
            }
            None => self.add_contents(position, &key, context),
        }
        Ok(())
    }

    /// Adds the items that come with a structure: its type's default mapper, or else its allocatable components.
    pub fn add_contents(&mut self, position: usize, key: &FieldPath, context: Context) {
        match context.mappers.find(&self.0[position].ty(), None, context.place) {
            Some(function) => self.add_mapper(position, function),
            None => self.add_components(position, key, context),
        }
    }

    fn add_mapper(&mut self, parent: usize, function: &str) {
        self.0[parent].flags |= MapFlags::PARTIAL;
        let storage = Storage::Mapper(function.into());
        let name = self.0[parent].name.clone();
        self.push(Item { storage, name, flags: MapFlags::MAPPER, parent: Some(parent), bounds: Vec::new() });
    }

    fn add_components(&mut self, parent: usize, key: &FieldPath, context: Context) {
        let flags = self.0[parent].flags - MapFlags::PRESENT;
        let enclosing = std::iter::successors(Some(&self.0[parent]), |item| Some(&self.0[item.parent?]));
        let enclosing = enclosing.map(|item| types::type_name(&item.ty()).to_owned()).collect_vec();
        // A recursive type is followed only one level down.
        if enclosing[1..].contains(&enclosing[0]) {
            return;
        }
        for component in Component::all(&self.0[parent].ty(), context.place) {
            let key = key.then(&component);
            // A clause that names the component of every element says how it is mapped.
            let is_everywhere =
                |named: &ClauseItem| named.path.steps.iter().rev().skip(1).all(|step| step.bounds.is_empty());
            let has_own_clause = key.named(context).any(|(named, further)| further == 0 && is_everywhere(named));
            if !has_own_clause && has_contents(&component.ty, context) {
                let position = self.push(self.component(parent, &component, flags));
                self.add_contents(position, &key, context);
            }
        }
    }
}

/// Whether a component of this type has storage outside the structure that must be mapped with the structure.
fn has_contents(ty: &str, context: Context) -> bool {
    if types::is_descriptor(ty) {
        return types::is_allocatable(ty);
    }
    context.mappers.find(ty, None, context.place).is_some()
        || Component::all(ty, context.place).iter().any(|component| has_contents(&component.ty, context))
}
