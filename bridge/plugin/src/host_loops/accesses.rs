//! Finds the array elements that a loop reads and writes, in terms that can be evaluated ahead of the loop.

use fxla_fir::names::unmangle;
use fxla_fir::operands::{DESIGNATE_COMPONENT_SHAPE, DESIGNATE_SUBSCRIPTS};
use fxla_fir::origin::{self, Base};
use fxla_fir::{Op, Value, types};
use itertools::Itertools;

use super::Nest;
use super::subscripts::{self, Subscript};

/// A read or write of some elements of one array.
#[derive(PartialEq)]
pub struct Access {
    pub array: Path,
    /// One for each dimension. `None`, or a missing entry, means that any subscript may be used.
    pub subscripts: Vec<Option<Subscript>>,
    pub reads: bool,
    pub writes: bool,
}

/// The way from a variable that is known before the loop to one of its parts.
#[derive(PartialEq)]
pub struct Path {
    pub root: Value,
    pub steps: Vec<Step>,
}

/// One step of a [`Path`]. `ty` is the type of the address that the step gives.
#[derive(PartialEq)]
pub enum Step {
    /// From the address of an allocatable's or a pointer's descriptor to the descriptor.
    Load,
    Component {
        name: &'static str,
        ty: String,
    },
    Element {
        subscripts: Vec<Subscript>,
        ty: String,
    },
}

impl Path {
    fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    pub fn name(&self) -> String {
        let definitions = std::iter::successors(self.root.definition(), |op| op.operands().first()?.definition());
        let variable = definitions.filter_map(|op| op.string("uniq_name")).next().map_or("an array", unmangle);
        let component = |step: &Step| if let Step::Component { name, .. } = step { Some(*name) } else { None };
        [variable].into_iter().chain(self.steps.iter().filter_map(component)).join("%")
    }
}

/// A loop's distinct accesses to arrays that may be mapped, in the order of the text.
pub fn find(nest: &Nest) -> Vec<Access> {
    let is_inquiry = |op: &Op| op.name().starts_with("fir.box_") || op.is("fir.is_present");
    let uses_data = |op: &Op| match op.is("fir.load") {
        true => !types::is_descriptor(&op.result().ty()),
        false => !origin::is_view(*op) && !is_inquiry(op) && op.blocks(0).is_empty(),
    };
    let mut found = Vec::new();
    for op in nest.op.walk().into_iter().filter(uses_data) {
        let is_store = op.is("hlfir.assign") || op.is("fir.store");
        // A pure function changes no argument. `where` and `forall` yield both sides of their assignments.
        let may_write = op.is("fir.call") && op.results().is_empty() || op.is("hlfir.yield");
        for (position, operand) in op.operands().into_iter().enumerate() {
            let Some((array, subscripts)) = elements(nest, operand) else { continue };
            let is_target = is_store && position == 1;
            let access = Access { array, subscripts, reads: !is_target, writes: is_target || may_write };
            if !found.contains(&access) && may_be_mapped(access.array.root) {
                found.push(access);
            }
        }
    }
    found
}

/// False for a named constant, and for a local array whose address never escapes. No directive can name that array, and
/// reporting its address would keep it out of registers.
fn may_be_mapped(root: Value) -> bool {
    let stays_put = |op: Op| op.is("fir.load") || op.is("fir.box_dims") || op.name().starts_with("hlfir.");
    let is_local = |base: Value| base.definition().is_some_and(|op| op.is("fir.alloca") || op.is("fir.allocmem"));
    let is_private = match origin::trace(root).base {
        Base::Value(base) => {
            is_local(base)
                && !base.ty().contains("!fir.box<")
                && origin::accesses(vec![base]).into_iter().all(|(op, _)| stays_put(op))
        }
        Base::Global(_) => false,
    };
    !is_private && !root.definition().is_some_and(|op| op.declares("parameter"))
}

/// The array that an address lies in, and its subscripts.
fn elements(nest: &Nest, address: Value) -> Option<(Path, Vec<Option<Subscript>>)> {
    if is_array(&address.ty())
        && let Some(array) = path(nest, address)
    {
        return Some((array, Vec::new()));
    }
    let op = address.definition().filter(|op| nest.holds(*op) && origin::is_view(*op) && !op.is("fir.load"))?;
    let is_subscripted = op.is("hlfir.designate") && !op.operand_group(DESIGNATE_SUBSCRIPTS).is_empty();
    let subscripted =
        || Some((subscripted_array(nest, op)?, subscripts::of(nest, op, &op.operand_group(DESIGNATE_SUBSCRIPTS))));
    is_subscripted.then(subscripted).flatten().or_else(|| elements(nest, op.operand(0)))
}

fn subscripted_array(nest: &Nest, designate: Op) -> Option<Path> {
    let base = designate.operand(0);
    let Some(name) = designate.string("component") else { return path(nest, base).filter(|_| is_array(&base.ty())) };
    // A component of fixed shape, whose lower bounds are one.
    let shape =
        designate.operand_group(DESIGNATE_COMPONENT_SHAPE).pop()?.definition().filter(|op| op.is("fir.shape"))?;
    let extents: Option<Vec<i64>> = shape.operands().into_iter().map(subscripts::constant).collect();
    let result = designate.result().ty();
    let ty = format!("!fir.ref<!fir.array<{}x{}>>", extents?.iter().join("x"), types::contents(&result).1);
    component(nest, base, name, ty)
}

fn component(nest: &Nest, base: Value, name: &'static str, ty: String) -> Option<Path> {
    let whole = base.ty();
    // A parent component is designated by its type's name, which is no field.
    let is_field = [',', '{'].iter().any(|before| whole.contains(&format!("{before}{name}:")));
    let is_plain = types::data(&whole).starts_with("!fir.type<") && is_field && ty.starts_with("!fir.ref<");
    Some(path(nest, base).filter(|_| is_plain)?.then(Step::Component { name, ty }))
}

fn path(nest: &Nest, value: Value) -> Option<Path> {
    let ty = value.ty();
    if ty.ends_with("volatile>") || !types::is_descriptor(&ty) && !types::is_address(&ty) {
        return None;
    } else if !nest.defines(value) {
        return Some(Path { root: value, steps: Vec::new() });
    }
    let op = value.definition()?;
    let from = *op.operands().first()?;
    if op.is("fir.load") && types::is_descriptor(&ty) {
        return Some(path(nest, from)?.then(Step::Load));
    } else if op.is("fir.box_addr") && !types::data(&ty).starts_with("!fir.array<") {
        return path(nest, from);
    } else if !op.is("hlfir.designate") {
        return None;
    }
    let indices = op.operand_group(DESIGNATE_SUBSCRIPTS);
    if indices.is_empty() {
        return component(nest, from, op.string("component")?, ty);
    }
    // An element that a condition guards may not exist.
    let is_certain = !op.ancestors().take_while(|outer| *outer != nest.op).any(|outer| outer.is("fir.if"));
    let subscripts: Vec<_> = subscripts::of(nest, op, &indices).into_iter().collect::<Option<_>>()?;
    let array = subscripted_array(nest, op).filter(|_| is_certain && subscripts.iter().all(Subscript::is_invariant))?;
    ty.starts_with("!fir.ref<!fir.type<").then(|| array.then(Step::Element { subscripts, ty }))
}

/// Whether a value of this type is an array whose shape and element size can be found from the value alone.
fn is_array(ty: &str) -> bool {
    let (extents, element) = types::split_shape(types::data(ty));
    let has_unknown_size = extents.contains(&None) || element.ends_with(",?>");
    !extents.is_empty() && (types::is_descriptor(ty) || types::is_address(ty) && !has_unknown_size)
}
