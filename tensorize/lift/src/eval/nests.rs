//! Parallel loop nests whose bodies store, and the addressing of regions that are already in FIR form.

use fxla_ir::{Binary, Unary, Value};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::roots::shape_operand;
use super::space::Changes;
use super::symbol::{Shape, Symbol, View, ranges};
use super::{Evaluator, Outcome, linear, refuse};
use crate::host::Trip;
use crate::mlir::{Node, Ssa};
use crate::names::quoted;
use crate::statements::is_temporary_slot;

/// `first:last:step`, or one subscript.
struct Triplet {
    first: Value,
    last_and_step: Option<(Value, Value)>,
}

impl<'m> Evaluator<'_, 'm> {
    pub(super) fn is_parallel_loop(&self, node: Node<'m>) -> bool {
        let is_plain = node.results().is_empty() && node.operands().len() == 3;
        self.depth == 0 && is_plain && node.attribute("unordered").is_some() && !self.stores_in(node).is_empty()
    }

    pub(super) fn parallel_loop(&mut self, node: Node<'m>) -> Outcome<Vec<Symbol>> {
        let bounds = [node.operand(0), node.operand(1), node.operand(2)];
        self.parallel_nest(node, 0, &[(node.arguments(0)[0], bounds)])?;
        Ok(Vec::new())
    }

    /// Lifts a region of `node` as the body of loops whose iterations are independent. Each loop, outermost first,
    /// is its index and its first value, last value and step.
    pub(super) fn parallel_nest(
        &mut self,
        node: Node<'m>,
        region: usize,
        loops: &[(Ssa<'m>, [Ssa<'m>; 3])],
    ) -> Outcome<()> {
        let stores = self.stores_in(node);
        let changes = if stores.len() > 1 { self.all_changes(&stores) } else { Changes::default() };
        self.scoped(|this| {
            for &(index, [first, last, step]) in loops {
                this.enter_loop(index, Trip { first, last, step: Some(step), recipe: Vec::new() }, &changes)?;
            }
            this.storing_body(node, region)
        })
    }

    /// The operations in `node` that store to memory, as opposed to the statement's own scalars.
    fn stores_in(&self, node: Node<'m>) -> Vec<Node<'m>> {
        let is_local = |address: Ssa<'m>| {
            let declared = address.definition().filter(|node| node.name().ends_with("fir.declare"));
            let slot = declared.map_or(address, |node| node.operand(0));
            let is_own = is_temporary_slot(slot) || slot.defined_by("fir.alloca").is_some() && self.is_inside(slot);
            is_own && self.type_of(address).rank() == 0
        };
        let stores = |node: &Node<'m>| match node.name() {
            "fir.store" | "hlfir.assign" => !is_local(node.operand(1)),
            name => name == "hlfir.region_assign",
        };
        node.walk().into_iter().filter(stores).collect()
    }

    fn all_changes(&self, stores: &[Node<'m>]) -> Changes {
        stores.iter().map(|&store| self.changed_by(store)).collect()
    }

    fn storing_body(&mut self, node: Node<'m>, region: usize) -> Outcome<()> {
        if node.blocks(region).count() > 1 {
            return refuse("it jumps from one place to another");
        }
        let body = node.body(region).collect_vec();
        let stores = body.iter().map(|&inner| self.stores_in(inner)).collect_vec();
        let changes = self.all_changes(&stores.concat());
        // How many stores may have run by each value's last use.
        let (mut done, mut last_use) = (0, FxHashMap::default());
        for (inner, own) in body.iter().zip(&stores) {
            let seen = done + own.len().saturating_sub(1);
            last_use.extend(inner.walk().into_iter().flat_map(Node::operands).map(|value| (value, seen)));
            done += own.len();
        }

        let before = self.locals.clone();
        let mut done = 0;
        for (&inner, own) in body.iter().zip(&stores).take(body.len().saturating_sub(1)) {
            done += own.len();
            match inner.name() {
                _ if own.is_empty() => self.execute_in_space(inner)?,
                "fir.do_loop" if !self.is_parallel_loop(inner) => return refuse("a sequential loop in it stores"),
                "fir.if" if inner.results().is_empty() => self.storing_branch(inner, own)?,
                _ => self.execute(inner)?,
            }
            for value in inner.results().into_iter().filter(|value| last_use.get(value) > Some(&done)) {
                if let Ok(Symbol::Scalar(now)) = self.symbol(value) {
                    let kept = self.hold(&[], now, &changes);
                    self.bind(value, Symbol::Scalar(kept));
                    self.space.held.push(value);
                }
            }
        }
        for (now, before) in self.locals.iter_mut().zip(before.into_iter().chain(std::iter::repeat(None))) {
            match (&now, before) {
                (_, None) => *now = None,
                (Some(now), Some(before)) if now.symbol == before.symbol => {}
                _ => return refuse("its iterations depend on each other"),
            }
        }
        Ok(())
    }

    fn storing_branch(&mut self, node: Node<'m>, stores: &[Node<'m>]) -> Outcome<()> {
        let changes = if stores.len() > 1 { self.all_changes(stores) } else { Changes::default() };
        let condition = self.scalar(node.operand(0))?;
        let condition = self.hold(&[], condition, &changes);
        let opposite = self.graph().unary(Unary::Not, condition);
        [condition, opposite].into_iter().enumerate().try_for_each(|(region, taken)| {
            self.scoped(|this| {
                this.narrow(taken);
                this.storing_body(node, region)
            })
        })
    }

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
            self.check_vector_subscript(subscript, range.extent, &quoted(node.operand(0)));
            subscripts.push(subscript);
        }
        base.pick(self.graph(), Vec::new(), &subscripts).map(Symbol::View)
    }
}
