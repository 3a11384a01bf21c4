//! Elements and sections of arrays in HLFIR, and the checks on their subscripts.

use fxla_fir::operands::DESIGNATE_SUBSCRIPTS;
use fxla_ir::{Binary, Compare, Op, Range, Storage, Store, Type, Unary, Value};
use itertools::Itertools;

use super::Memory;
use crate::fir::{Node, Ssa, quoted, shape_operand};
use crate::mode::Mode;
use crate::refusal::{Outcome, refuse, unknown_operation};
use crate::symbolic::{Shape, Symbol, View, is_beyond, linear, point, ranges};

/// A section that the current assignment uses.
pub struct Section {
    /// Whether the section reaches outside its array.
    is_outside: Value,
    name: String,
}

impl Memory<'_> {
    /// An integer as a subscript, in a form that shows how it depends on loop indices.
    pub fn subscript(&mut self, value: Ssa) -> Outcome<Value> {
        let integer = self.scalar(value)?;
        Ok(linear::widen(self.graph(), integer))
    }

    pub(super) fn designate(&mut self, node: Node) -> Outcome<Symbol> {
        let base = self.place(node.operand(0))?;
        let shape = self.optional_shape(shape_operand(node))?;
        let mut view = self.subscripted(node, base)?;
        if node.has_attribute("complex_part") {
            let part = if node.has_flag("complex_part", "true") { Unary::Im } else { Unary::Re };
            view = self.complex_part(view, part)?;
        }
        view.with_shape(self.graph(), &Shape { extents: Vec::new(), ..shape }).map(Symbol::View)
    }

    /// What the subscripts of an `hlfir.designate` pick from `base`.
    pub(super) fn subscripted(&mut self, node: Node, base: View) -> Outcome<View> {
        if node.operand_group(DESIGNATE_SUBSCRIPTS).is_empty() {
            return Ok(base);
        }
        let name = quoted(node.result());
        let indices: Vec<Value> =
            node.operand_group(DESIGNATE_SUBSCRIPTS).into_iter().map(|index| self.subscript(index)).try_collect()?;
        let triplets = node.words("is_triplet").into_iter().filter_map(|word| word.parse::<bool>().ok()).collect_vec();
        let shape = shape_operand(node).filter(|_| triplets.contains(&true));
        let extents = self.optional_shape(shape)?.extents;
        let graph = self.graph();
        let over = ranges(graph, &extents);
        let mut indices = indices.into_iter();
        let mut positions = point(graph, &over).into_iter();
        let subscripts = triplets.iter().zip(&base.lower).map(|(&triplet, &lower)| {
            let first = linear::sub(graph, indices.next()?, lower);
            if !triplet {
                return Some(first);
            }
            let distance = graph.mul(positions.next()?, indices.nth(1)?);
            Some(linear::add(graph, first, distance))
        });
        let Some(subscripts) = subscripts.collect::<Option<Vec<_>>>().filter(|all| all.len() == triplets.len()) else {
            return refuse(format!("the subscripts of {name} do not fit its shape"));
        };
        for ((&subscript, range), _) in subscripts.iter().zip(&base.over).zip(triplets).filter(|(_, triplet)| !triplet)
        {
            self.check_subscript(node.operand(0), &base, range, subscript, &name);
        }
        if self.builder.mode == Mode::Translate && !over.is_empty() && self.around.depth <= self.around.storing_depth {
            let is_outside = self.is_outside(&over, &subscripts, &base.over);
            self.sections.push(Section { is_outside, name });
        }
        base.pick(self.graph(), over, &subscripts)
    }

    /// The real or imaginary part of `view`. A local array is read at once, since only a whole element can be named.
    fn complex_part(&mut self, view: View, part: Unary) -> Outcome<View> {
        let view = self.read_local_array(view)?;
        Ok(View { element: self.graph().unary(part, view.element), variable: false, ..view })
    }

    /// An element of an array value.
    pub(super) fn apply(&mut self, node: Node) -> Outcome<Symbol> {
        let view = self.view(node.operand(0))?;
        let indices = self.indices(&node.operand_group(1))?;
        let subscripts: Vec<Value> =
            indices.into_iter().map(|index| self.graph().with(index, Binary::Sub, 1)).collect();
        view.at(self.graph(), &subscripts).map(Symbol::Scalar)
    }

    /// An array's element at subscripts that count from zero, as flang writes for `lbound` and `ieee_value`.
    pub(super) fn coordinate(&mut self, node: Node) -> Outcome<Symbol> {
        if let Some(class) = self.module.ieee_class(node.operand(0)) {
            return Ok(Symbol::Scalar(self.graph().number(Type::I8, class)));
        }
        let array = self.view(node.operand(0))?;
        let subscripts = self.indices(&node.operands()[1..])?;
        if array.over.is_empty() {
            return refuse(unknown_operation(node.name()));
        }
        array.pick(self.graph(), Vec::new(), &subscripts).map(Symbol::View)
    }

    /// Faults on a subscript that is outside the range `along` of `array`, unless the runtime checks the access. The
    /// runtime sees no access to a local array or an expression, since neither reaches memory.
    pub(super) fn check_subscript(&mut self, array: Ssa, view: &View, along: &Range, subscript: Value, name: &str) {
        let graph = &self.builder.kernel.graph;
        let varies = |value: Value| !graph.free(value).is_empty();
        let gathers = |value: Value| varies(value) && matches!(graph.op(value), Op::Load(..));
        let is_checked_here = match *graph.op(view.element) {
            // Checking an affine subscript would keep its loop from becoming an array expression.
            _ if self.part_of_local(view).is_some() => !varies(subscript) || !linear::is_affine(graph, subscript),
            Op::Load(array, ..)
                if !matches!(self.builder.kernel.array(array).storage, Storage::Temporary | Storage::Argument(_)) =>
            {
                false
            }
            _ => graph.reachable_through([subscript], varies).into_iter().any(gathers),
        };
        if is_checked_here {
            let is_open = view.over.last() == Some(along) && self.module.is_sequence_dummy(array);
            let extent = if is_open { self.graph().int(-1) } else { along.extent };
            let outside = is_beyond(self.graph(), subscript, extent);
            self.builder.fault(outside, format!("a subscript of {name} is out of range"));
        }
    }

    /// Whether a section has a first or a last element outside its array.
    fn is_outside(&mut self, over: &[Range], subscripts: &[Value], bounds: &[Range]) -> Value {
        let graph = self.graph();
        let zero = graph.int(0);
        let mut outside = graph.bool(false);
        let first = over.iter().map(|range| (range.var, zero)).collect_vec();
        let last = over.iter().map(|range| (range.var, graph.with(range.extent, Binary::Sub, 1))).collect_vec();
        for ((&subscript, bound), corner) in subscripts.iter().zip(bounds).cartesian_product([&first, &last]) {
            let at = graph.substitute(subscript, corner);
            let beyond = is_beyond(graph, at, bound.extent);
            outside = graph.or(outside, beyond);
        }
        let points = graph.volume(over);
        let filled = graph.compare(Compare::Gt, points, zero);
        graph.and(filled, outside)
    }

    /// Faults on the sections taken for `store`, and tells whether it did. A translated module clamps an access that
    /// the program may skip, instead of checking it, so such a store needs its sections checked beforehand.
    pub fn fault_on_sections(&mut self, store: &Store) -> bool {
        let sections = std::mem::take(&mut self.sections);
        let graph = &self.builder.kernel.graph;
        // `reshape` divides positions, which hides their range from binding too.
        let chooses = |value: Value| match graph.op(value) {
            _ if graph.free(value).is_empty() => false,
            Op::Binary(Binary::Div | Binary::Rem, ..) => graph.ty(value).is_integer(),
            op => matches!(op, Op::Select(..)),
        };
        if sections.is_empty() || store.mask.is_none() && !graph.reachable(store.values()).into_iter().any(chooses) {
            return false;
        }
        for Section { is_outside, name } in sections.into_iter().unique_by(|section| section.is_outside) {
            self.builder.fault(is_outside, format!("a section of {name} is out of range"));
        }
        true
    }
}
