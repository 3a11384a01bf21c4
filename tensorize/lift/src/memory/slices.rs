//! Elements and sections of arrays in regions that are already in FIR form, which has slices in place of designators.

use fxla_ir::{Binary, Value};
use itertools::Itertools;

use super::Memory;
use crate::fir::{Node, Ssa, quoted, shape_operand};
use crate::refusal::{Outcome, refuse};
use crate::symbolic::{Symbol, View, linear, ranges};

/// `first:last:step`, or one subscript.
struct Triplet {
    first: Value,
    last_and_step: Option<(Value, Value)>,
}

impl Memory<'_> {
    /// An operation's array, with the bounds that its shape operand gives.
    fn shaped(&mut self, node: Node) -> Outcome<View> {
        let view = self.view(node.operand(0))?;
        let shape = self.optional_shape(shape_operand(node))?;
        view.with_shape(self.graph(), &shape)
    }

    fn triplets(&mut self, slice: Ssa) -> Outcome<Vec<Triplet>> {
        let Some(node) =
            slice.defined_by("fir.slice").filter(|node| node.operand_group(0).len() == node.operands().len())
        else {
            return refuse("it takes a section of a component in FIR form");
        };
        let triplet = |(first, last, step): (Ssa, Ssa, Ssa)| {
            let is_range = last.defined_by("fir.undefined").is_none();
            let last_and_step = if is_range { Some((self.subscript(last)?, self.subscript(step)?)) } else { None };
            Ok(Triplet { first: self.subscript(first)?, last_and_step })
        };
        node.operands().into_iter().tuples().map(triplet).collect()
    }

    /// `fir.embox` or `fir.rebox` with a slice.
    pub(super) fn sliced(&mut self, node: Node, slice: Ssa) -> Outcome<Symbol> {
        let base = self.shaped(node)?;
        let triplets = self.triplets(slice)?;
        let graph = self.graph();
        let mut over = Vec::new();
        let mut subscripts = Vec::new();
        for (Triplet { first, last_and_step }, &lower) in triplets.into_iter().zip(&base.lower) {
            let mut subscript = linear::sub(graph, first, lower);
            if let Some((last, step)) = last_and_step {
                let count = linear::trips(graph, first, last, step);
                let extent = graph.with(count, Binary::Max, 0);
                over.extend(ranges(graph, &[extent]));
                let position = graph.index(over[over.len() - 1].var);
                let offset = graph.mul(position, step);
                subscript = linear::add(graph, subscript, offset);
            }
            subscripts.push(subscript);
        }
        base.pick(graph, over, &subscripts).map(Symbol::View)
    }

    /// `fir.array_coor`, whose indices count from the lower bounds even in a slice.
    pub(super) fn element_address(&mut self, node: Node) -> Outcome<Symbol> {
        let base = self.shaped(node)?;
        let triplets = node.optional_operand(2).map_or(Ok(Vec::new()), |slice| self.triplets(slice))?;
        let mut subscripts = Vec::new();
        for (dim, (index, (&lower, range))) in
            node.operand_group(3).into_iter().zip(base.lower.iter().zip(&base.over)).enumerate()
        {
            let index = self.subscript(index)?;
            let graph = self.graph();
            let mut subscript = linear::sub(graph, index, lower);
            if let Some(&Triplet { first, last_and_step: Some((_, step)) }) = triplets.get(dim) {
                let start = linear::sub(graph, first, lower);
                let offset = graph.mul(subscript, step);
                subscript = linear::add(graph, start, offset);
            }
            self.check_subscript(node.operand(0), &base, range, subscript, &quoted(node.operand(0)));
            subscripts.push(subscript);
        }
        base.pick(self.graph(), Vec::new(), &subscripts).map(Symbol::View)
    }
}
