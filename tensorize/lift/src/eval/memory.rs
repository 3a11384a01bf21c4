//! Addresses, descriptors, sections, loads and stores.

use fxla_ir::{Op, Storage, Store, Unary};
use itertools::Itertools;

use super::roots::shape_operand;
use super::symbol::{Shape, Symbol, View, point, ranges};
use super::{Dated, Evaluator, Outcome, refuse};
use crate::mlir::{Node, Ssa};
use crate::names::quoted;
use crate::types::{Element, Form};

impl<'m> Evaluator<'_, 'm> {
    pub(super) fn allocate(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        let ty = self.type_of(node.result(0));
        if ty.rank() == 0 || ty.form == Form::DescriptorAddress {
            self.locals.push(None);
            return Ok(Symbol::Local(self.locals.len() - 1));
        }
        let element = self.element_type(node.result(0))?;
        let mut given = self.indices(&node.group(1))?.into_iter();
        let graph = &mut self.kernel.graph;
        let extents = ty.extents.iter().map(|fixed| fixed.map(|n| graph.int(n)).or_else(|| given.next()));
        let Some(extents) = extents.collect::<Option<Vec<_>>>().filter(|_| self.depth == 0) else {
            return refuse("it needs a temporary array for each element");
        };
        let array = self.kernel.add_array("a temporary", element, extents, Storage::Temporary);
        self.whole(array).map(Symbol::View)
    }

    pub(super) fn read_local(&self, local: usize) -> Outcome<Symbol> {
        match &self.locals[local] {
            Some(Dated { symbol: Symbol::Unknown, .. }) => refuse("it reads what an earlier loop left in a variable"),
            Some(dated) => self.still_valid(dated),
            None => refuse("it reads a temporary that it has not set"),
        }
    }

    /// Gives a local its value after a loop. One that is not known differs from one not set, which a branch may ignore.
    pub(super) fn leave_in(&mut self, local: usize, value: Option<Symbol>) {
        self.locals[local] = Some(self.dated(value.unwrap_or(Symbol::Unknown)));
    }

    /// A null address, or a number whose parts are yet to be filled in.
    pub(super) fn blank(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        let ty = self.type_of(node.result(0));
        if ty.form != Form::Value {
            return Ok(Symbol::Absent);
        }
        let element = self.element_type(node.result(0))?;
        if ty.rank() > 0 {
            return refuse("it builds an array value in place");
        }
        Ok(Symbol::Scalar(self.graph().number(element, 0)))
    }

    pub(super) fn make_shape(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        let values = self.indices(&node.operands())?;
        let (lower, extents) = match node.name() {
            "fir.shape" => (Vec::new(), values),
            "fir.shift" => (values, Vec::new()),
            _ => values.into_iter().tuples().unzip(),
        };
        Ok(Symbol::Shape(Shape { lower, extents }))
    }

    pub(super) fn declare(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        match self.symbol(node.operand(0))? {
            Symbol::View(view) => {
                let shape = shape_operand(node).map_or(Ok(Shape::default()), |shape| self.shape(shape))?;
                view.with_shape(self.graph(), &shape).map(Symbol::View)
            }
            other => Ok(other),
        }
    }

    pub(super) fn embox(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        match node.optional(2) {
            Some(slice) => self.sliced(node, slice),
            None => self.declare(node),
        }
    }

    /// A value given an address, as an argument needs.
    pub(super) fn associate(&mut self, node: Node<'m>) -> Outcome<Vec<Symbol>> {
        let mut view = View { variable: false, ..self.view(node.operand(0))? };
        if let Some(shape) = node.optional(1) {
            let shape = Shape { extents: Vec::new(), ..self.shape(shape)? };
            view = view.with_shape(self.graph(), &shape)?;
        }
        Ok(vec![Symbol::View(view); 2])
    }

    /// Gives the lower bound and the extent. The stride has no meaning in a kernel, so using it is refused.
    pub(super) fn box_dims(&mut self, node: Node<'m>) -> Outcome<Vec<Symbol>> {
        let (view, dim) = (self.view(node.operand(0))?, self.index(node.operand(1))?);
        if view.over.is_empty() || node.result(2).users().next().is_some() {
            return refuse(format!("it depends on how {} lies in memory", quoted(node.operand(0))));
        }
        Ok([view.lower.clone(), view.extents()].map(|all| Symbol::Scalar(self.choose(dim, &all))).into())
    }

    pub(super) fn is_present(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        Ok(Symbol::Scalar(match self.symbol(node.operand(0))? {
            Symbol::Absent => self.graph().bool(false),
            Symbol::Local(_) => self.graph().bool(true),
            _ => self.view(node.operand(0))?.present,
        }))
    }

    pub(super) fn load(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        match self.symbol(node.operand(0))? {
            Symbol::Local(local) => self.read_local(local),
            Symbol::Allocatable(view) => Ok(Symbol::View(view)),
            _ => self.scalar(node.operand(0)).map(Symbol::Scalar),
        }
    }

    pub(super) fn convert(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        let (source, result) = (node.operand(0), node.result(0));
        let (from, to) = (self.type_of(source), self.type_of(result));
        let same_form = from.form == to.form;
        match self.symbol(source)? {
            Symbol::Scalar(value) if to.form == Form::Value => {
                let ty = self.element_type(result)?;
                self.cast(value, from.element, to.element, ty).map(Symbol::Scalar)
            }
            Symbol::View(view) if from.form == Form::Address && to.form == Form::Value => {
                Ok(Symbol::NotNull(view.present))
            }
            Symbol::Absent if same_form => Ok(Symbol::Absent),
            symbol if same_form && (from.element == to.element || to.element == Element::Untyped) => Ok(symbol),
            // Whatever uses this says best why the statement stays native.
            _ => Ok(Symbol::Unknown),
        }
    }

    pub(super) fn designate(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        let base = self.place(node.operand(0))?;
        let shape = shape_operand(node).map_or(Ok(Shape::default()), |shape| self.shape(shape))?;
        let mut view = self.subscripted(node, base)?;
        if node.attribute("complex_part").is_some() {
            let part = if node.has_flag("complex_part", "true") { Unary::Im } else { Unary::Re };
            view = self.complex_part(view, part)?;
        }
        view.with_shape(self.graph(), &Shape { extents: Vec::new(), ..shape }).map(Symbol::View)
    }

    pub(super) fn assign(&mut self, source: Ssa<'m>, target: Ssa<'m>, reallocate: bool) -> Outcome<Vec<Symbol>> {
        let name = quoted(target);
        let (from, to) = (self.type_of(source), self.type_of(target));
        let place = self.symbol(target)?;
        if to.form == Form::DescriptorAddress && !reallocate {
            let Symbol::Local(local) = place else { return refuse(format!("it changes what {name} refers to")) };
            let descriptor = self.symbol(source)?;
            self.locals[local] = Some(self.dated(descriptor));
            return Ok(Vec::new());
        }
        if to.element == Element::Derived && !reallocate {
            return self.assign_structure(source, target).map(|()| Vec::new());
        }
        let mut value = self.view(source)?;
        if from.element != to.element {
            value.element = self.cast(value.element, from.element, to.element, self.element_type(target)?)?;
        }
        match place {
            Symbol::Local(local) if to.form == Form::Address => {
                self.locals[local] = Some(self.dated(Symbol::Scalar(value.element)))
            }
            Symbol::Allocatable(view) if view.over.is_empty() => {
                self.allocate_scalar(&name, &view, &value)?;
                self.store(&name, &view, &value, false)?;
            }
            Symbol::Allocatable(view) => self.store(&name, &view, &value, reallocate && !value.over.is_empty())?,
            _ => {
                let view = self.view(target)?;
                self.store(&name, &view, &value, false)?;
            }
        }
        Ok(Vec::new())
    }

    pub(super) fn store(&mut self, name: &str, target: &View, value: &View, reallocate: bool) -> Outcome<()> {
        if self.depth > 0 {
            return refuse(format!("{name} is assigned inside a branch or a loop"));
        }
        let graph = &mut self.kernel.graph;
        let over = ranges(graph, &if reallocate { value.extents() } else { target.extents() });
        let here = point(graph, &over);
        let (element, stored) = (target.at(graph, &here)?, value.at(graph, &here)?);
        let mut store = match graph.op(element) {
            Op::Load(array, _, subscripts) if target.variable => Store::new(over, *array, subscripts.clone(), stored),
            _ => return refuse(format!("it assigns to {name}, which is not a variable in the kernel")),
        };
        store.reallocate = reallocate.then(|| value.lbound(graph));
        self.store_in_space(name, store)
    }
}
