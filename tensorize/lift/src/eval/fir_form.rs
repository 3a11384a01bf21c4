//! The addressing of regions that are already in FIR form.

use fxla_ir::{Binary, Value};
use itertools::Itertools;

use super::roots::shape_operand;
use super::symbol::{Shape, Symbol, View, ranges};
use super::{Evaluator, Outcome, linear, refuse};
use crate::mlir::{Node, Ssa};
use crate::names::quoted;

/// `first:last:step`, or one subscript.
struct Triplet {
    first: Value,
    last_and_step: Option<(Value, Value)>,
}

impl<'m> Evaluator<'_, 'm> {
    /// The library's assignment, to the descriptor that its first argument points at.
    pub(super) fn library_assign(&mut self, node: Node<'m>) -> Outcome<Vec<Symbol>> {
        let reallocate = matches!(self.symbol(node.operand(0))?, Symbol::Allocatable(_));
        let (target, value) = (self.view(node.operand(0))?, self.view(node.operand(1))?);
        if self.kernel.graph.ty(target.element) != self.kernel.graph.ty(value.element) {
            return refuse("it asks the library to assign a value of another type");
        }
        self.store(&quoted(node.operand(0)), &target, &value, reallocate && !value.over.is_empty())?;
        Ok(Vec::new())
    }

    /// An operation's array, with the bounds that its shape operand gives.
    fn shaped(&mut self, node: Node<'m>) -> Outcome<View> {
        let view = self.view(node.operand(0))?;
        let shape = shape_operand(node).map_or(Ok(Shape::default()), |shape| self.shape(shape))?;
        view.with_shape(self.graph(), &shape)
    }

    fn triplets(&mut self, slice: Ssa<'m>) -> Outcome<Vec<Triplet>> {
        let Some(node) = slice.defined_by("fir.slice").filter(|node| node.group(0).len() == node.operands().len())
        else {
            return refuse("it takes a section of a component in FIR form");
        };
        let triplet = |(first, last, step): (Ssa<'m>, Ssa<'m>, Ssa<'m>)| {
            let is_range = last.defined_by("fir.undefined").is_none();
            let last_and_step = if is_range { Some((self.subscript(last)?, self.subscript(step)?)) } else { None };
            Ok(Triplet { first: self.subscript(first)?, last_and_step })
        };
        node.operands().into_iter().tuples().map(triplet).collect()
    }

    /// `fir.embox` or `fir.rebox` with a slice.
    pub(super) fn sliced(&mut self, node: Node<'m>, slice: Ssa<'m>) -> Outcome<Symbol> {
        let (base, triplets) = (self.shaped(node)?, self.triplets(slice)?);
        let graph = self.graph();
        let (mut over, mut subscripts) = (Vec::new(), Vec::new());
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
    pub(super) fn element_address(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        let base = self.shaped(node)?;
        let triplets = node.optional(2).map_or(Ok(Vec::new()), |slice| self.triplets(slice))?;
        let mut subscripts = Vec::new();
        for (dim, (index, (&lower, range))) in
            node.group(3).into_iter().zip(base.lower.iter().zip(&base.over)).enumerate()
        {
            let index = self.subscript(index)?;
            let graph = self.graph();
            let mut subscript = linear::sub(graph, index, lower);
            if let Some(&Triplet { first, last_and_step: Some((_, step)) }) = triplets.get(dim) {
                let (start, offset) = (linear::sub(graph, first, lower), graph.mul(subscript, step));
                subscript = linear::add(graph, start, offset);
            }
            self.check_subscript(node.operand(0), &base, range, subscript, &quoted(node.operand(0)));
            subscripts.push(subscript);
        }
        base.pick(self.graph(), Vec::new(), &subscripts).map(Symbol::View)
    }
}
