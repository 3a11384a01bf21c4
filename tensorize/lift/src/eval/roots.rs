//! The kernel's variables: whole variables, and whatever the host must evaluate to reach one.

use std::cell::RefCell;

use fxla_ir::{ArrayId, Op, Scalar, Storage, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::components::is_assigned;
use super::outside::origin;
use super::overlap::Provenance;
use super::symbol::{Shape, Symbol, View, point, ranges};
use super::{Evaluator, Outcome, Refusal, refuse};
use crate::Mode;
use crate::host::{Part, Root};
use crate::mlir::{Node, Ssa};
use crate::names::{designator, quoted};
use crate::types::{Element, Form};

/// A longer constant array stays in the program's memory, and out of the kernel's encoding.
const LONGEST_TABLE: usize = 1024;

/// Equal for two values that the host computes in the same way.
#[derive(PartialEq, Eq, Hash)]
enum Identity<'m> {
    Value(Ssa<'m>),
    /// The same components of every element of an array.
    Components(usize, Vec<Part<'m>>),
    /// A value that exists only if loops with these bounds run.
    InLoops(usize, Vec<Ssa<'m>>),
    Result {
        operation: &'m str,
        attributes: Vec<usize>,
        operands: Vec<usize>,
        position: usize,
        ty: String,
    },
}

#[derive(Default)]
pub struct Roots<'m> {
    pub by_array: FxHashMap<ArrayId, Root<'m>>,
    identities: FxHashMap<Identity<'m>, usize>,
    pub known_identities: FxHashMap<Ssa<'m>, usize>,
    names: FxHashMap<String, usize>,
    by_identity: FxHashMap<usize, ArrayId>,
    /// Scalars that declared extents may name, because nothing changes them.
    pub unchanging: FxHashSet<ArrayId>,
    /// Operations in loops that may crash the host if it runs them when the loops do not.
    pub risky: FxHashSet<Node<'m>>,
    pub provenances: RefCell<FxHashMap<ArrayId, Provenance<'m>>>,
}

impl<'m> Roots<'m> {
    fn number(&mut self, identity: Identity<'m>) -> usize {
        let next = self.identities.len();
        *self.identities.entry(identity).or_insert(next)
    }
}

/// Whether the operation picks from the list of its host's variables that a contained procedure is given.
pub fn finds_host_variable(node: Node) -> bool {
    node.name() == "fir.coordinate_of" && node.operand(0).ty().to_string().starts_with("!fir.ref<tuple<")
}

/// Whether the host may run the operation once more, and earlier.
fn can_repeat(node: Node) -> bool {
    node.name().starts_with("arith.")
        || finds_host_variable(node)
        || matches!(
            node.name(),
            "hlfir.declare"
                | "hlfir.designate"
                | "hlfir.no_reassoc"
                | "fir.address_of"
                | "fir.box_addr"
                | "fir.box_dims"
                | "fir.convert"
                | "fir.embox"
                | "fir.rebox"
                | "fir.is_present"
                | "fir.load"
                | "fir.shape"
                | "fir.shape_shift"
                | "fir.shift"
        )
}

impl<'m> Evaluator<'_, 'm> {
    /// Whether only the host can evaluate the operation.
    pub(super) fn is_for_host(&mut self, node: Node<'m>) -> Outcome<bool> {
        Ok(match node.name() {
            "fir.address_of" => true,
            // A store to one part of a complex number must not touch the other.
            "hlfir.designate" if node.attribute("complex_part").is_some() && is_assigned(node.result(0)) => true,
            "fir.is_present" => matches!(self.symbol(node.operand(0))?, Symbol::Host | Symbol::Allocatable(_)),
            name if name.starts_with("arith.") => false,
            _ => can_repeat(node) && self.symbol(node.operand(0))? == Symbol::Host,
        })
    }

    /// The symbol for a value that the host computes before the launch.
    pub(super) fn ask_host(&mut self, value: Ssa<'m>) -> Outcome<Symbol> {
        let ty = self.type_of(value);
        let converted = value.defined_by("fir.convert").is_some() && ty.form != Form::Value;
        if converted || ty.element.stored().is_err() && ty.element != Element::Unsupported("volatile") {
            return Ok(Symbol::Host);
        }
        let element = self.element_type(value)?;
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
        let mut view = self.whole(array)?;
        match ty.form {
            Form::Value => return Ok(Symbol::Scalar(self.graph().convert(element, view.element))),
            Form::DescriptorAddress => {
                view.present = self.graph().insert(Op::Present(array));
                return Ok(Symbol::Allocatable(view));
            }
            Form::Address | Form::Descriptor => {}
        }
        for (range, fixed) in view.over.iter_mut().zip(&ty.extents) {
            range.extent = fixed.map_or(range.extent, |n| self.kernel.graph.int(n));
        }
        let described = value
            .definition()
            .filter(|node| matches!(node.name(), "hlfir.declare" | "fir.declare" | "hlfir.designate"));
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

    /// All of an array. A variable has the bounds in its descriptor.
    pub(super) fn whole(&mut self, array: ArrayId) -> Outcome<View> {
        let extents = self.kernel.array(array).extents.clone();
        let over = ranges(self.graph(), &extents);
        let subscripts = point(self.graph(), &over);
        let element = self.kernel.load(array, subscripts);
        let mut view = View { variable: true, ..View::value(self.graph(), over, element) };
        if self.kernel.array(array).storage.is_variable() {
            view.lower = (0..extents.len() as u8).map(|dim| self.graph().insert(Op::Lower(array, dim))).collect();
        }
        Ok(view)
    }

    /// The contents of a constant array, if `address` is that of one.
    pub(super) fn table(&mut self, address: Ssa<'m>) -> Outcome<Option<View>> {
        let symbol = address.defined_by("fir.address_of").and_then(|node| node.text("symbol"));
        let global = symbol.and_then(|symbol| self.lifter.symbol(symbol)).filter(|g| g.attribute("constant").is_some());
        let ty = self.type_of(address);
        let (Some(global), Ok(element)) = (global, ty.element.stored()) else { return Ok(None) };
        let identity = self.identity(address);
        if let Some(&array) = self.roots.by_identity.get(&identity) {
            return self.whole(array).map(Some);
        }
        let size: i64 = ty.extents.iter().map(|extent| extent.unwrap_or(0)).product();
        if size == 0 || size as usize > LONGEST_TABLE && self.lifter.mode == Mode::Run {
            return Ok(None);
        }
        let size_of = |ty| {
            self.lifter.types.parse(ty).element.stored().ok().filter(|&ty| ty != Type::Bool).map_or(0, Type::bytes)
        };
        let Some(contents) = global.dense("initVal", element.bytes(), size_of).filter(|all| all.len() == size as usize)
        else {
            return Ok(None);
        };
        let contents = contents.into_iter().map(|bytes| Scalar::from_bytes(element, bytes)).collect();
        let extents: Vec<Value> = ty.extents.iter().flatten().map(|&extent| self.graph().int(extent)).collect();
        let name = designator(address).unwrap_or_else(|| "a constant".to_owned());
        let array = self.kernel.add_array(&name, element, extents, Storage::Table(contents));
        self.roots.by_identity.insert(identity, array);
        self.whole(array).map(Some)
    }

    fn root(&mut self, value: Ssa<'m>, element: Type) -> Outcome<ArrayId> {
        let definition = value.definition();
        let shape = definition.and_then(shape_operand);
        let recipe = self.recipe([value].into_iter().chain(shape).collect())?;
        let (mut root, identity) = (Root::new(value, self.type_of(value), recipe), self.identity(value));
        let identity = self.confine(&mut root, identity)?;
        if let Some(&array) = self.roots.by_identity.get(&identity) {
            return Ok(array);
        }
        let declaration = value.defined_by("hlfir.declare");
        // A declaration's second result is the plain address, for which the fast path builds no descriptor.
        let value = declaration.map_or(value, |node| node.result(1));
        let ty = self.type_of(value);
        if ty.form == Form::Address && shape.is_none() && ty.extents.contains(&None) {
            return refuse(format!("the shape of {} is not known", quoted(value)));
        }
        let name = self.name(value);
        let array = self.add_variable(&name, element, ty.rank(), value);
        if self.lifter.mode == Mode::Translate {
            for (dim, fixed) in ty.extents.iter().enumerate().filter_map(|(dim, fixed)| Some((dim, (*fixed)?))) {
                self.kernel.arrays[array.0 as usize].extents[dim] = self.graph().int(fixed);
            }
        }
        let optional = definition.is_some_and(|node| node.has_flag("fortran_attrs", "optional"));
        self.roots
            .by_array
            .insert(array, Root { value, ty, shape, optional, actuals: self.inlining.actuals.clone(), ..root });
        self.roots.by_identity.insert(identity, array);
        Ok(array)
    }

    /// `whole` is the variable, or the array of structures that it is a component of.
    fn add_variable(&mut self, name: &str, element: Type, rank: usize, whole: Ssa<'m>) -> ArrayId {
        let array = self.kernel.add_variable(name, element, rank as u8);
        if self.lifter.mode == Mode::Run && self.lifter.is_sequence_dummy(whole) {
            self.kernel.arrays[array.0 as usize].storage = Storage::Dummy;
        }
        array
    }

    /// Gives a root the loops that must run for the host to evaluate it, and tells it apart by them.
    fn confine(&mut self, root: &mut Root<'m>, identity: usize) -> Outcome<usize> {
        if !root.recipe.iter().any(|node| self.roots.risky.contains(node)) {
            return Ok(identity);
        }
        for mut trip in self.space.trips.clone() {
            trip.recipe = self.recipe([trip.first, trip.last].into_iter().chain(trip.step).collect())?;
            if trip.recipe.iter().any(|node| self.roots.risky.contains(node)) {
                return refuse(format!("where {} lies is not known before the statement runs", quoted(root.value)));
            }
            root.loops.push(trip);
        }
        let bounds = root.loops.iter().flat_map(|trip| [trip.first, trip.last].into_iter().chain(trip.step));
        Ok(self.roots.number(Identity::InLoops(identity, bounds.collect())))
    }

    /// The variable for a root that has a path, of which `part` is some part.
    pub(super) fn component_root(
        &mut self,
        part: Ssa<'m>,
        mut root: Root<'m>,
        element: Type,
        rank: usize,
    ) -> Outcome<ArrayId> {
        let identity = Identity::Components(self.identity(root.value), root.path.clone());
        let identity = self.roots.number(identity);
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

    /// Has the host allocate a scalar before the launch, if nothing up to its assignment could tell.
    pub(super) fn allocate_scalar(&mut self, name: &str, target: &View, value: &View) -> Outcome<()> {
        let (graph, roots) = (&self.kernel.graph, &mut self.roots.by_array);
        let is_scalar = |root: &Root| root.ty.form == Form::DescriptorAddress && root.ty.rank() == 0;
        let asks =
            |value: Value| matches!(graph.op(value), Op::Present(array) if roots.get(array).is_some_and(is_scalar));
        let earlier = self.kernel.statements.iter().flat_map(|statement| statement.action.values());
        let (asks_now, asked) =
            (graph.reachable([value.element]).into_iter().any(asks), graph.reachable(earlier).into_iter().any(asks));
        let root = if let Op::Load(array, ..) = graph.op(target.element) { roots.get_mut(array) } else { None };
        let Some(root) = root.filter(|_| !asks_now && self.depth == 0) else {
            return refuse(format!("it may allocate the scalar {name}"));
        };
        if asked {
            return Err(Refusal::AfterEarlierStores);
        }
        root.allocates = true;
        Ok(())
    }

    /// The statement's operations that compute `wanted`, each after those that it uses.
    pub(super) fn recipe(&self, wanted: Vec<Ssa<'m>>) -> Outcome<Vec<Node<'m>>> {
        let name = quoted(wanted[0]);
        let (mut recipe, mut seen) = (Vec::new(), FxHashSet::default());
        let mut pending: Vec<(Ssa, bool)> = wanted.into_iter().map(|value| (value, false)).collect();
        while let Some((value, operands_done)) = pending.pop() {
            let value = self.actual(value);
            // A temporary's slot lies outside the statement, but the kernel keeps its contents elsewhere.
            if !self.values.contains_key(&value) && !self.is_inside(value) {
                continue;
            }
            let safe = |node: &Node| self.inside.get(node) == Some(&true) || node.operands().is_empty();
            let Some(node) = value.definition().filter(|&node| can_repeat(node)).filter(safe) else {
                return refuse(format!("where {name} lies is not known before the statement runs"));
            };
            if operands_done {
                recipe.push(node);
            } else if seen.insert(node) {
                if node.name() == "fir.load" && self.may_have_changed(node.result(0)) {
                    return Err(Refusal::AfterEarlierStores);
                }
                pending.push((value, true));
                pending.extend(node.operands().into_iter().map(|operand| (operand, false)));
            }
        }
        Ok(recipe)
    }

    /// Whether the kernel's stores so far may have changed a loaded number or descriptor.
    fn may_have_changed(&self, loaded: Ssa<'m>) -> bool {
        let ty = self.type_of(loaded);
        self.written.iter().any(|written| {
            let overlaps = ty.element.stored().is_ok_and(|element| self.may_hold(written.array, element));
            overlaps && (ty.form == Form::Value || written.reallocates)
        })
    }

    /// Whether a store to `array` may change another variable of this type.
    pub(super) fn may_hold(&self, array: ArrayId, ty: Type) -> bool {
        self.roots.by_array.get(&array).is_some_and(|root| {
            matches!(root.path.last(), Some(Part::Words(_))) || self.kernel.array(array).element.part() == ty.part()
        })
    }

    fn identity(&mut self, value: Ssa<'m>) -> usize {
        let value = self.actual(value);
        if let Some(&known) = self.roots.known_identities.get(&value) {
            return known;
        }
        let identity = match value.definition() {
            Some(node) if self.is_inside(value) || node.name() == "fir.address_of" => Identity::Result {
                operation: node.name(),
                attributes: node.attribute_addresses(),
                operands: node.operands().into_iter().map(|operand| self.identity(operand)).collect(),
                position: value.position(),
                ty: value.ty().to_string(),
            },
            // A `target` region declares its variables again.
            Some(node) if node.name() == "hlfir.declare" => {
                let mapped = Some(origin(node.operand(0))).filter(|&mapped| mapped != node.operand(0));
                Identity::Value(mapped.and_then(|mapped| mapped.defined_by("hlfir.declare")).unwrap_or(node).result(0))
            }
            _ => Identity::Value(value),
        };
        let number = self.roots.number(identity);
        self.roots.known_identities.insert(value, number);
        number
    }

    /// The user's name for a root. Translated kernels take their variables by name, so there each is unique, and the
    /// value that a scalar had before the region is told apart from the scalar.
    fn name(&mut self, value: Ssa<'m>) -> String {
        let name = designator(value).unwrap_or_else(|| "value".to_owned());
        if self.lifter.mode == Mode::Run {
            return name;
        }
        let name = if self.type_of(value).form == Form::Value { format!("{name}.before") } else { name };
        let count = self.roots.names.entry(name.clone()).or_default();
        *count += 1;
        if *count == 1 { name } else { format!("{name}.{count}") }
    }
}

/// The operand that gives the bounds of the operation's result.
pub fn shape_operand(node: Node) -> Option<Ssa> {
    match node.name() {
        "hlfir.declare" | "fir.declare" | "fir.embox" | "fir.rebox" | "fir.array_coor" => node.optional(1),
        "hlfir.designate" => node.optional(4),
        _ => None,
    }
}
