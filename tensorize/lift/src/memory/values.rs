//! Binds SSA values to symbols, and reads them as scalars, arrays or shapes.

use fxla_ir::{ArrayId, Op, Type, Value};
use rustc_hash::FxHashSet;

use super::Memory;
use crate::fir::{Ssa, quoted};
use crate::refusal::{Outcome, refuse};
use crate::symbolic::{Shape, Symbol, View, linear};

/// A symbol, and how many stores the kernel had made when the symbol was computed.
#[derive(Clone)]
pub struct Dated {
    pub symbol: Symbol,
    pub(super) stores: usize,
}

impl Memory<'_> {
    pub fn dated(&self, symbol: Symbol) -> Dated {
        Dated { symbol, stores: self.builder.written().len() }
    }

    pub fn bind(&mut self, value: Ssa, symbol: Symbol) {
        self.values.insert(value, self.dated(symbol));
    }

    /// The symbol that the statement has bound to `value`, even if a store has made it stale.
    pub fn bound(&self, value: Ssa) -> Option<&Symbol> {
        self.values.get(&value).map(|dated| &dated.symbol)
    }

    /// Declares that the stores so far have left the symbol of `value` valid.
    pub fn refresh(&mut self, value: Ssa) {
        self.bind(value, self.values[&value].symbol.clone());
    }

    pub fn unbind(&mut self, value: Ssa) {
        self.values.remove(&value);
    }

    /// The symbol of any value, from inside the statement or from before it.
    pub fn symbol(&mut self, value: Ssa) -> Outcome<Symbol> {
        match self.values.get(&value) {
            Some(dated) => self.still_valid(dated),
            None if self.is_inside(value) => refuse("it uses a value that the lifter did not compute"),
            None => self.import(value),
        }
    }

    /// Refuses a symbol that has gone stale. A kernel evaluates a load anew in each store that uses the load, so a
    /// symbol lasts only until the memory that it read changes.
    pub(super) fn still_valid(&self, dated: &Dated) -> Outcome<Symbol> {
        let since = &self.builder.written()[dated.stores..];
        if !since.is_empty() {
            let graph = &self.builder.kernel.graph;
            let arrays: FxHashSet<ArrayId> = since.iter().map(|written| written.array).collect();
            let is_variable = |array: &ArrayId| self.builder.kernel.array(*array).storage.is_variable();
            let overwritten = |ty: Type| arrays.iter().any(|&array| self.may_hold(array, ty));
            let any_allocation = since.iter().any(|written| written.reallocates);
            let is_from_nest = self.around.nest.as_ref().is_some_and(|nest| dated.stores >= nest.first_store);
            let changed = |value: &Value| match graph.op(*value) {
                Op::Load(array, ..) if is_from_nest && self.is_steady(*array) => false,
                Op::Load(array, ty, _) => arrays.contains(array) || is_variable(array) && overwritten(*ty),
                Op::Extent(..) | Op::Lower(..) | Op::Present(_) => any_allocation,
                _ => false,
            };
            if graph.reachable(dated.symbol.values(graph)).iter().any(changed) {
                return refuse("it keeps a value across an assignment that may change it");
            }
        }
        Ok(dated.symbol.clone())
    }

    /// A scalar value, or what a scalar variable holds now.
    pub fn scalar(&mut self, value: Ssa) -> Outcome<Value> {
        match self.view(value)? {
            view if view.over.is_empty() => Ok(view.element),
            _ => refuse(format!("{} is an array where a scalar was expected", quoted(value))),
        }
    }

    /// An integer as an `i64`, the type of subscripts.
    pub fn index(&mut self, value: Ssa) -> Outcome<Value> {
        let integer = self.scalar(value)?;
        let index = self.graph().convert(Type::I64, integer);
        Ok(linear::in_terms_of(&mut self.builder.kernel.graph, &self.around.counters, index).unwrap_or(index))
    }

    pub fn indices(&mut self, values: &[Ssa]) -> Outcome<Vec<Value>> {
        values.iter().map(|&value| self.index(value)).collect()
    }

    /// Any variable or value, of any rank.
    pub fn view(&mut self, value: Ssa) -> Outcome<View> {
        let place = self.place(value)?;
        self.read_local_array(place)
    }

    /// As [`Self::view`], but a part of a local array is only named, and not yet read.
    pub(super) fn place(&mut self, value: Ssa) -> Outcome<View> {
        let symbol = match self.symbol(value)? {
            Symbol::Local(local) => self.read_local(local)?,
            symbol => symbol,
        };
        match symbol {
            Symbol::Scalar(scalar) => Ok(View::value(self.graph(), Vec::new(), scalar)),
            Symbol::View(view) | Symbol::Allocatable(view) => Ok(view),
            _ => {
                self.module.element_type(value)?;
                refuse(format!("{} is used in a way that kernels cannot express", quoted(value)))
            }
        }
    }

    /// An optional argument, or `None` if it is certainly absent.
    pub fn given(&mut self, argument: Option<Ssa>) -> Outcome<Option<View>> {
        match argument {
            Some(argument) if self.symbol(argument)? != Symbol::Absent => self.view(argument).map(Some),
            _ => Ok(None),
        }
    }

    /// The value that a variable or an expression has now.
    pub fn snapshot(&mut self, value: Ssa) -> Outcome<Symbol> {
        let view = self.view(value)?;
        Ok(Symbol::array(self.graph(), view.over, view.element))
    }

    pub fn shape(&mut self, value: Ssa) -> Outcome<Shape> {
        match self.symbol(value)? {
            Symbol::Shape(shape) => Ok(shape),
            _ => refuse("an array's shape is not known where it is used"),
        }
    }

    /// The shape that an optional operand gives. Without the operand, a shape with no bounds.
    pub fn optional_shape(&mut self, value: Option<Ssa>) -> Outcome<Shape> {
        value.map_or(Ok(Shape::default()), |shape| self.shape(shape))
    }
}
