//! Roots: the kernel's variables. A root is a whole variable, or any value that the host computes before a launch.

use std::cell::RefCell;

use fxla_fir::names::designator;
use fxla_fir::origin::is_declaration;
use fxla_fir::types::{Element, Form};
use fxla_ir::{ArrayId, Op, Storage, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Memory;
use super::identities::{Identities, Identity};
use crate::fir::{Node, Provenance, Ssa, can_repeat, is_assigned, is_optional, quoted, shape_operand};
use crate::host::Root;
use crate::mode::Mode;
use crate::refusal::{Outcome, Refusal, refuse};
use crate::symbolic::{Shape, Symbol, View};

/// The most elements of a constant array that goes into a kernel. A longer one stays in the program's memory.
const LONGEST_TABLE: usize = 1024;

/// The roots of one kernel.
#[derive(Default)]
pub struct Roots {
    pub by_array: FxHashMap<ArrayId, Root>,
    pub identities: Identities,
    by_identity: FxHashMap<usize, ArrayId>,
    /// How many roots have each name.
    names: FxHashMap<String, usize>,
    /// The scalars that declared extents may name, because nothing changes them.
    pub unchanging: FxHashSet<ArrayId>,
    /// The operations in loops that may crash the host if it runs them when the loops have no trips.
    pub risky: FxHashSet<Node>,
    pub provenances: RefCell<FxHashMap<ArrayId, Provenance>>,
}

impl Memory<'_> {
    /// Whether only the host can evaluate the operation.
    pub(super) fn is_for_host(&mut self, node: Node) -> Outcome<bool> {
        Ok(match node.name() {
            "fir.address_of" => true,
            // A store to one part of a complex number must not touch the other.
            "hlfir.designate" if node.has_attribute("complex_part") && is_assigned(node.result()) => true,
            "fir.is_present" => matches!(self.symbol(node.operand(0))?, Symbol::Host | Symbol::Allocatable(_)),
            name if name.starts_with("arith.") => false,
            _ => can_repeat(node) && self.symbol(node.operand(0))? == Symbol::Host,
        })
    }

    /// The symbol for a value that the host computes before the launch.
    pub(super) fn ask_host(&mut self, value: Ssa) -> Outcome<Symbol> {
        let ty = self.module.type_of(value);
        let converted = value.defined_by("fir.convert").is_some() && ty.form != Form::Value;
        if converted || ty.element.stored().is_err() && ty.element != Element::Unsupported("volatile") {
            return Ok(Symbol::Host);
        }
        let element = self.module.element_type(value)?;
        if let Some(table) = self.table(value)? {
            return Ok(Symbol::View(table));
        }
        if ty.form == Form::Value && ty.rank() > 0 {
            return refuse("it uses an array value that an earlier statement computed");
        }
        let root = self.root(value, if element == Type::Bool { Type::I8 } else { element });
        let array = match (root, value.defined_by("hlfir.designate")) {
            (Err(_), Some(_)) if ty.form != Form::DescriptorAddress && self.is_inside(value) => {
                return self.component(value, element);
            }
            (root, _) => root?,
        };
        let mut view = self.builder.whole(array);
        match ty.form {
            Form::Value => return Ok(Symbol::Scalar(self.graph().convert(element, view.element))),
            Form::DescriptorAddress => {
                view.present = self.graph().insert(Op::Present(array));
                return Ok(Symbol::Allocatable(view));
            }
            Form::Address | Form::Descriptor => {}
        }
        for (range, fixed) in view.over.iter_mut().zip(&ty.extents) {
            range.extent = fixed.map_or(range.extent, |n| self.builder.kernel.graph.int(n));
        }
        let described = value.definition().filter(|node| is_declaration(*node) || node.is("hlfir.designate"));
        if ty.form == Form::Address || described.is_some() {
            let lower = match described.and_then(shape_operand) {
                Some(shape) if shape.defined_by("fir.shape").is_none() => self.shape(shape)?.lower,
                _ => Vec::new(),
            };
            view = view.with_shape(self.graph(), &Shape { lower, extents: Vec::new() })?;
        }
        if self.roots.by_array[&array].optional || ty.form == Form::Descriptor && described.is_none() {
            view.present = self.graph().insert(Op::Present(array));
        }
        Ok(Symbol::View(view))
    }

    /// The contents of a constant array, if `address` is the address of one that is short enough to go into the kernel.
    pub(super) fn table(&mut self, address: Ssa) -> Outcome<Option<View>> {
        let ty = self.module.type_of(address);
        let (Some(global), Ok(element)) = (self.module.constant(address), ty.element.stored()) else { return Ok(None) };
        let identity = self.identity(address);
        if let Some(&array) = self.roots.by_identity.get(&identity) {
            return Ok(Some(self.builder.whole(array)));
        }
        let size: i64 = ty.extents.iter().map(|extent| extent.unwrap_or(0)).product();
        if size == 0 || size as usize > LONGEST_TABLE && self.builder.mode == Mode::Run {
            return Ok(None);
        }
        let Some(contents) = global.numbers("initVal", element).filter(|all| all.len() == size as usize) else {
            return Ok(None);
        };
        let extents: Vec<Value> = ty.extents.iter().flatten().map(|&extent| self.graph().int(extent)).collect();
        let name = designator(address).unwrap_or_else(|| "a constant".to_owned());
        let array = self.builder.kernel.add_array(&name, element, extents, Storage::Table(contents));
        self.roots.by_identity.insert(identity, array);
        Ok(Some(self.builder.whole(array)))
    }

    /// The kernel's array for `value`, which is added unless an identical value has one.
    fn root(&mut self, value: Ssa, element: Type) -> Outcome<ArrayId> {
        let definition = value.definition();
        let shape = definition.and_then(shape_operand);
        let recipe = self.recipe([value].into_iter().chain(shape).collect())?;
        let mut root = Root::new(value, self.module.type_of(value), recipe);
        let identity = self.identity(value);
        let identity = self.confine(&mut root, identity)?;
        if let Some(&array) = self.roots.by_identity.get(&identity) {
            return Ok(array);
        }
        let declaration = value.defined_by("hlfir.declare");
        // A declaration's second result is the plain address, which saves native code from building a descriptor.
        let value = declaration.map_or(value, |node| node.results()[1]);
        let ty = self.module.type_of(value);
        if ty.form == Form::Address && shape.is_none() && ty.extents.contains(&None) {
            return refuse(format!("the shape of {} is not known", quoted(value)));
        }
        let name = self.name(value);
        let array = self.add_variable(&name, element, ty.rank(), value);
        if self.builder.mode == Mode::Translate {
            for (dim, fixed) in ty.extents.iter().enumerate().filter_map(|(dim, fixed)| Some((dim, (*fixed)?))) {
                self.builder.kernel.arrays[array.0 as usize].extents[dim] = self.graph().int(fixed);
            }
        }
        let optional = is_optional(value);
        self.roots
            .by_array
            .insert(array, Root { value, ty, shape, optional, actuals: self.around.actuals.clone(), ..root });
        self.roots.by_identity.insert(identity, array);
        Ok(array)
    }

    /// Adds an array for a variable. `whole` is the variable, or the array of structures of which it is a component.
    fn add_variable(&mut self, name: &str, element: Type, rank: usize, whole: Ssa) -> ArrayId {
        let array = self.builder.kernel.add_variable(name, element, rank as u8);
        if self.builder.mode == Mode::Run && self.module.is_sequence_dummy(whole) {
            self.builder.kernel.arrays[array.0 as usize].storage = Storage::Dummy;
        }
        array
    }

    /// The kernel's array for a root that has a path. The designator `part` gives the array its name.
    pub(super) fn component_root(&mut self, part: Ssa, mut root: Root, element: Type, rank: usize) -> Outcome<ArrayId> {
        let identity = Identity::Components(self.identity(root.value), root.path.clone());
        let identity = self.roots.identities.number(identity);
        let identity = self.confine(&mut root, identity)?;
        if let Some(&array) = self.roots.by_identity.get(&identity) {
            return Ok(array);
        }
        let name = self.name(part);
        let array = self.add_variable(&name, element, rank, root.value);
        self.roots.by_array.insert(array, root);
        self.roots.by_identity.insert(identity, array);
        Ok(array)
    }

    /// Has the host allocate the scalar `target` before the launch. Refuses if anything up to the assignment asks
    /// whether a scalar is allocated, since the early allocation would change the answer.
    pub fn allocate_scalar(&mut self, name: &str, target: &View, value: &View) -> Outcome<()> {
        let graph = &self.builder.kernel.graph;
        let roots = &mut self.roots.by_array;
        let is_scalar = |root: &Root| root.ty.form == Form::DescriptorAddress && root.ty.rank() == 0;
        let asks =
            |value: Value| matches!(graph.op(value), Op::Present(array) if roots.get(array).is_some_and(is_scalar));
        let earlier = self.builder.kernel.statements.iter().flat_map(|statement| statement.action.values());
        let asks_now = graph.reachable([value.element]).into_iter().any(asks);
        let asked = graph.reachable(earlier).into_iter().any(asks);
        let root = if let Op::Load(array, ..) = graph.op(target.element) { roots.get_mut(array) } else { None };
        let Some(root) = root.filter(|_| !asks_now && self.around.depth == 0) else {
            return refuse(format!("it may allocate the scalar {name}"));
        };
        if asked {
            return Err(Refusal::AfterEarlierStores);
        }
        root.allocates = true;
        Ok(())
    }

    /// The user's name for a root. A translated kernel takes its variables by name, so there each name is made unique,
    /// and the value that a scalar had before the region gets another name than the scalar.
    fn name(&mut self, value: Ssa) -> String {
        let name = designator(value).unwrap_or_else(|| "value".to_owned());
        if self.builder.mode == Mode::Run {
            return name;
        }
        let name = if self.module.type_of(value).form == Form::Value { format!("{name}.before") } else { name };
        let count = self.roots.names.entry(name.clone()).or_default();
        *count += 1;
        if *count == 1 { name } else { format!("{name}.{count}") }
    }
}
