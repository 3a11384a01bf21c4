//! Arrays as expressions: a view gives the element at any subscripts, so no array value is ever built.

use fxla_ir::{Compare, Graph, Range, Value};

use super::indices::{offset, point, ranges, subscripts_at, volume};
use crate::refusal::{Outcome, refuse};

/// An array's bounds. Either list is empty if the operation that made the shape does not give it.
#[derive(Clone, Default, PartialEq)]
pub struct Shape {
    pub lower: Vec<Value>,
    pub extents: Vec<Value>,
}

/// An array or a scalar, as the expression for its element. Taking a section or an element is substitution.
#[derive(Clone, PartialEq)]
pub struct View {
    /// One range for each dimension. Its variable is the subscript in `element`, and counts from zero.
    pub over: Vec<Range>,
    pub lower: Vec<Value>,
    pub element: Value,
    /// Whether the view names memory. Then `element` is a load, which happens when the view is used.
    pub variable: bool,
    /// False for an absent argument or an unallocated array.
    pub present: Value,
}

impl View {
    /// The value of an expression, whose lower bounds are one.
    pub fn value(graph: &mut Graph, over: Vec<Range>, element: Value) -> Self {
        Self { lower: vec![graph.int(1); over.len()], over, element, variable: false, present: graph.bool(true) }
    }

    pub fn extents(&self) -> Vec<Value> {
        self.over.iter().map(|range| range.extent).collect()
    }

    /// The lower bounds as `lbound` gives them, which is one for an empty dimension.
    pub fn lbound(&self, graph: &mut Graph) -> Vec<Value> {
        let (zero, one) = (graph.int(0), graph.int(1));
        let bound = |(range, &lower): (&Range, &Value)| {
            let empty = graph.compare(Compare::Eq, range.extent, zero);
            graph.select(empty, one, lower)
        };
        self.over.iter().zip(&self.lower).map(bound).collect()
    }

    /// The element at subscripts that count from zero. A scalar has the same element everywhere.
    pub fn at(&self, graph: &mut Graph, subscripts: &[Value]) -> Outcome<Value> {
        if !self.over.is_empty() && self.over.len() != subscripts.len() {
            return refuse("an array is used with another rank than it has");
        }
        let bindings: Vec<_> = self.over.iter().map(|range| range.var).zip(subscripts.iter().copied()).collect();
        Ok(graph.substitute(self.element, &bindings))
    }

    /// The elements that `subscripts` pick at each point of `over`.
    pub fn pick(&self, graph: &mut Graph, over: Vec<Range>, subscripts: &[Value]) -> Outcome<Self> {
        let element = self.at(graph, subscripts)?;
        Ok(Self { variable: self.variable, ..Self::value(graph, over, element) })
    }

    /// The same sequence of elements with other bounds.
    pub fn with_shape(&self, graph: &mut Graph, shape: &Shape) -> Outcome<Self> {
        let mut view = if shape.extents.is_empty() { self.clone() } else { self.reshaped(graph, &shape.extents)? };
        view.lower = if shape.lower.is_empty() { vec![graph.int(1); view.over.len()] } else { shape.lower.clone() };
        Ok(Self { present: self.present, ..view })
    }

    /// The elements in order, as a value of rank one. A scalar is one element.
    pub fn flattened(&self, graph: &mut Graph) -> Outcome<Self> {
        let extents = self.extents();
        let length = if let [extent] = extents[..] { extent } else { volume(graph, &extents) };
        let over = ranges(graph, &[length]);
        let position = graph.index(over[0].var);
        let subscripts = subscripts_at(graph, position, &extents);
        let element = self.at(graph, &subscripts)?;
        Ok(Self::value(graph, over, element))
    }

    /// `value`, or `default` if the view is of an absent argument.
    pub fn or_else(&self, graph: &mut Graph, value: Value, default: i64) -> Value {
        let default = graph.number(graph.ty(value), default);
        graph.select(self.present, value, default)
    }

    fn reshaped(&self, graph: &mut Graph, extents: &[Value]) -> Outcome<Self> {
        let Some((_, leading)) = self.over.split_last() else {
            return refuse("an array element stands for the elements that follow it");
        };
        let over = ranges(graph, extents);
        let mut subscripts = point(graph, &over);
        if !leading.iter().map(|range| &range.extent).eq(&extents[..extents.len() - 1]) {
            let position = offset(graph, &subscripts, extents);
            subscripts = subscripts_at(graph, position, &self.extents());
        }
        self.pick(graph, over, &subscripts)
    }
}

/// The array of these extents whose element at each point `element` gives.
pub fn tabulate(
    graph: &mut Graph,
    extents: &[Value],
    element: impl FnOnce(&mut Graph, Vec<Value>) -> Outcome<Value>,
) -> Outcome<View> {
    let over = ranges(graph, extents);
    let here = point(graph, &over);
    let element = element(graph, here)?;
    Ok(View::value(graph, over, element))
}
