//! The kinds of thing that an SSA value can stand for.

use fxla_ir::{Binary, Compare, Graph, Op, Range, Unary, Value};

use super::indices::point;
use super::view::{Shape, View};
use crate::refusal::{Outcome, refuse};

/// What the lifter knows about an SSA value.
#[derive(Clone, PartialEq)]
pub enum Symbol {
    Scalar(Value),
    /// An array value, or the address or descriptor of any variable.
    View(View),
    /// The address of an allocatable's or a pointer's descriptor. The view is of the whole variable.
    Allocatable(View),
    Shape(Shape),
    /// The address of a *local*: a variable that only this statement sees, and that needs no memory. Indexes
    /// `Memory::locals`.
    Local(usize),
    /// An address as an integer, which can only be compared with zero. The value tells whether the address is not null.
    NotNull(Value),
    /// A missing argument, or a null address.
    Absent,
    /// Something that only the host can take apart, such as a variable of derived type.
    Host,
    /// A value that the lifter has lost track of, such as an address read as another type. Every use is refused.
    Unknown,
}

impl Symbol {
    /// An array value, or a scalar if there are no ranges.
    pub fn array(graph: &mut Graph, over: Vec<Range>, element: Value) -> Self {
        if over.is_empty() { Self::Scalar(element) } else { Self::View(View::value(graph, over, element)) }
    }

    /// The expressions that the program evaluated when it made the symbol. A variable's contents are not among them.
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

/// `a` where `condition` holds, and `b` elsewhere.
pub fn either(graph: &mut Graph, condition: Value, a: Symbol, b: Symbol) -> Outcome<Symbol> {
    Ok(match (a, b) {
        (a, b) if a == b => a,
        (Symbol::Scalar(a), Symbol::Scalar(b)) => {
            Symbol::Scalar(extremum(graph, condition, a, b).unwrap_or_else(|| graph.select(condition, a, b)))
        }
        (Symbol::View(a), Symbol::View(b))
            if !a.variable && !b.variable && a.extents() == b.extents() && a.lower == b.lower =>
        {
            let here = point(graph, &a.over);
            let otherwise = b.at(graph, &here)?;
            let element = graph.select(condition, a.element, otherwise);
            let present = graph.select(condition, a.present, b.present);
            Symbol::View(View { element, present, ..a })
        }
        (Symbol::View(view), Symbol::Absent) => {
            Symbol::View(View { present: graph.and(condition, view.present), ..view })
        }
        (Symbol::Absent, view @ Symbol::View(_)) => {
            let opposite = graph.unary(Unary::Not, condition);
            return either(graph, opposite, view, Symbol::Absent);
        }
        _ => return refuse("it chooses between variables while it runs"),
    })
}

/// The integer `max` or `min` that a selection spells out, if it does. flang writes every extent as such a selection.
fn extremum(graph: &mut Graph, condition: Value, a: Value, b: Value) -> Option<Value> {
    let &Op::Compare(order, left, right) = graph.op(condition) else { return None };
    let op = match order {
        _ if (left, right) != (a, b) || !graph.ty(a).is_integer() => return None,
        Compare::Gt | Compare::Ge => Binary::Max,
        Compare::Lt | Compare::Le => Binary::Min,
        Compare::Eq | Compare::Ne => return None,
    };
    let clamped_already = op == Binary::Max && matches!(graph.op(a), Op::Extent(..)) && graph.as_int(b) == Some(0);
    Some(if clamped_already { a } else { graph.binary(op, a, b) })
}
