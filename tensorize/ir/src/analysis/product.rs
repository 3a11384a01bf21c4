//! Recognises matrix products, however the source spelled them.

use crate::{Binary, Graph, Op, Range, Reducer, Value};

/// Below this many multiplications, loops that fuse with their neighbours beat a library.
const MIN_VOLUME: i64 = 16 * 16 * 16;

/// `Σ left(row, inner) · right(inner, column)`.
#[derive(Clone, Copy)]
pub struct Product {
    pub rows: Range,
    pub columns: Range,
    pub inner: Range,
    pub left: Value,
    pub right: Value,
}

impl Product {
    /// Recognises `value` as a product that is worth a library call. Its rows and columns are among the enclosing
    /// ranges `around`.
    pub fn of(graph: &Graph, value: Value, around: &[Range]) -> Option<Self> {
        let Op::Reduce(Reducer::Sum, over, body) = graph.op(value) else { return None };
        let (&[inner], &Op::Binary(Binary::Mul, left, right)) = (&over[..], graph.op(*body)) else { return None };
        let outer = |factor| match *graph.free(factor) {
            [a, b] if graph.uses(factor, inner.var) => {
                around.iter().copied().find(|range| range.var == if a == inner.var { b } else { a })
            }
            _ => None,
        };
        let (rows, columns) = (outer(left)?, outer(right)?);
        let extents = [rows, columns, inner].map(|range| graph.as_int(range.extent).unwrap_or(MIN_VOLUME));
        let is_large = extents.into_iter().fold(1, i64::saturating_mul) >= MIN_VOLUME;
        (rows != columns && is_large && graph.ty(value).part().is_real()).then_some(Self {
            rows,
            columns,
            inner,
            left,
            right,
        })
    }
}
