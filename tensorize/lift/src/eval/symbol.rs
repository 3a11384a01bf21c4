//! What the evaluator knows about an SSA value.

use fxla_ir::{Binary, Compare, Graph, Op, Range, Value};

use super::{Outcome, linear, refuse};

#[derive(Clone, PartialEq)]
pub enum Symbol {
    Scalar(Value),
    /// An array value, or the address or descriptor of anything.
    View(View),
    /// The address of an allocatable's or a pointer's descriptor, and all that it describes.
    Allocatable(View),
    Shape(Shape),
    /// The address of one of the statement's own variables.
    Local(usize),
    /// An address as an integer, which is good only for comparing with zero. Holds whether it is not null.
    NotNull(Value),
    /// A missing argument, or a null address.
    Absent,
    /// Something that only the host can take apart, such as a variable of derived type.
    Host,
    /// An address read as another type, or what a loop left in a local that was not followed. Every use is refused.
    Unknown,
}

/// Bounds; either list is empty where the operation that made it gives none.
#[derive(Clone, Default, PartialEq)]
pub struct Shape {
    pub lower: Vec<Value>,
    pub extents: Vec<Value>,
}

/// An array or a scalar, as the expression for its element. Taking a section or an element is substitution.
#[derive(Clone, PartialEq)]
pub struct View {
    pub over: Vec<Range>,
    pub lower: Vec<Value>,
    pub element: Value,
    /// Whether this names memory, in which case `element` is a load that happens when the view is used.
    pub variable: bool,
    /// False for an absent argument or an unallocated array.
    pub present: Value,
}

/// Ranges over new variables.
pub fn ranges(graph: &mut Graph, extents: &[Value]) -> Vec<Range> {
    extents.iter().map(|&extent| graph.range(extent)).collect()
}

/// The values of the ranges' variables.
pub fn point(graph: &mut Graph, over: &[Range]) -> Vec<Value> {
    over.iter().map(|range| graph.index(range.var)).collect()
}

/// The number of elements in an array of these extents.
pub fn volume(graph: &mut Graph, extents: &[Value]) -> Value {
    extents.iter().fold(graph.int(1), |volume, &extent| {
        let extent = graph.with(extent, Binary::Max, 0);
        graph.mul(volume, extent)
    })
}

/// An element's position in array element order.
pub fn offset(graph: &mut Graph, subscripts: &[Value], extents: &[Value]) -> Value {
    subscripts.iter().zip(extents).rfold(graph.int(0), |outer, (&subscript, &extent)| {
        let start = graph.mul(outer, extent);
        linear::add(graph, start, subscript)
    })
}

/// The inverse of [`offset`].
pub fn subscripts_at(graph: &mut Graph, mut offset: Value, extents: &[Value]) -> Vec<Value> {
    let Some((_, leading)) = extents.split_last() else { return Vec::new() };
    let mut subscripts = Vec::new();
    for &extent in leading {
        let extent = graph.with(extent, Binary::Max, 1);
        subscripts.push(graph.rem(offset, extent));
        offset = graph.div(offset, extent);
    }
    subscripts.push(offset);
    subscripts
}

impl View {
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

    /// `value`, or a default if this is an absent argument.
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

impl Symbol {
    /// An array value, or a scalar if there are no ranges.
    pub fn array(graph: &mut Graph, over: Vec<Range>, element: Value) -> Self {
        if over.is_empty() { Self::Scalar(element) } else { Self::View(View::value(graph, over, element)) }
    }

    /// The expressions that count as evaluated when the symbol was made.
    pub fn values(&self, graph: &Graph) -> Vec<Value> {
        match self {
            Self::Scalar(value) | Self::NotNull(value) => vec![*value],
            Self::View(view) => {
                let element = match graph.op(view.element) {
                    Op::Load(_, _, subscripts) if view.variable => subscripts.clone(),
                    _ => vec![view.element],
                };
                [element, view.extents(), view.lower.clone(), vec![view.present]].concat()
            }
            Self::Shape(shape) => [&shape.lower[..], &shape.extents].concat(),
            Self::Allocatable(_) | Self::Local(_) | Self::Absent | Self::Host | Self::Unknown => Vec::new(),
        }
    }
}
