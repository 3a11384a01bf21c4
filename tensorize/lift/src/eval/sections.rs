//! Subscripts and sections.

use fxla_ir::{Binary, Compare, Graph, Op, Range, Store, Value};
use itertools::Itertools;

use super::roots::shape_operand;
use super::symbol::{View, point, ranges};
use super::{Evaluator, Outcome, linear, refuse};
use crate::Mode;
use crate::mlir::{Node, Ssa};
use crate::names::quoted;

/// A section that the assignment in hand uses.
pub struct Section {
    is_outside: Value,
    name: String,
}

impl<'m> Evaluator<'_, 'm> {
    /// An integer as a subscript, in a form that shows how it depends on loop indices.
    pub(super) fn subscript(&mut self, value: Ssa<'m>) -> Outcome<Value> {
        let integer = self.scalar(value)?;
        Ok(linear::widen(self.graph(), integer))
    }

    /// What the subscripts of an `hlfir.designate` pick from `base`.
    pub(super) fn subscripted(&mut self, node: Node<'m>, base: View) -> Outcome<View> {
        if node.group(2).is_empty() {
            return Ok(base);
        }
        let name = quoted(node.result(0));
        let indices: Vec<Value> = node.group(2).into_iter().map(|index| self.subscript(index)).try_collect()?;
        let triplets = node.words("is_triplet").into_iter().filter_map(|word| word.parse::<bool>().ok()).collect_vec();
        let shape = shape_operand(node).filter(|_| triplets.contains(&true));
        let extents = shape.map_or(Ok(Vec::new()), |shape| self.shape(shape).map(|shape| shape.extents))?;
        let graph = self.graph();
        let over = ranges(graph, &extents);
        let (mut indices, mut positions) = (indices.into_iter(), point(graph, &over).into_iter());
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
        if self.lifter.mode == Mode::Translate && !over.is_empty() && self.depth <= self.space.depth {
            let is_outside = self.is_outside(&over, &subscripts, &base.over);
            self.sections.push(Section { is_outside, name });
        }
        base.pick(self.graph(), over, &subscripts)
    }

    /// Whether a section has a first or a last element outside its array.
    fn is_outside(&mut self, over: &[Range], subscripts: &[Value], bounds: &[Range]) -> Value {
        let graph = self.graph();
        let (zero, mut outside) = (graph.int(0), graph.bool(false));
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

    /// A translated module clamps an access that the program may skip, so its sections are checked beforehand.
    pub(super) fn check_sections(&mut self, store: &Store) {
        let sections = std::mem::take(&mut self.sections);
        let graph = &self.kernel.graph;
        // `reshape` divides positions, which hides their range from binding too.
        let chooses = |value: Value| match graph.op(value) {
            _ if graph.free(value).is_empty() => false,
            Op::Binary(Binary::Div | Binary::Rem, ..) => graph.ty(value).is_integer(),
            op => matches!(op, Op::Select(..)),
        };
        if sections.is_empty() || store.mask.is_none() && !graph.reachable(store.values()).into_iter().any(chooses) {
            return;
        }
        for Section { is_outside, name } in sections.into_iter().unique_by(|section| section.is_outside) {
            self.fault(is_outside, format!("a section of {name} is out of range"));
        }
        self.settle_faults();
    }
}

/// Whether a subscript that counts from zero is out of range. An assumed size has a negative extent, and no end.
pub fn is_beyond(graph: &mut Graph, subscript: Value, extent: Value) -> Value {
    let zero = graph.int(0);
    let (below, above) = (graph.compare(Compare::Lt, subscript, zero), graph.compare(Compare::Ge, subscript, extent));
    let bounded = graph.compare(Compare::Ge, extent, zero);
    let above = graph.and(above, bounded);
    graph.or(below, above)
}
