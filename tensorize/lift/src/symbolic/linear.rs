//! Sums of subscripts in a normal form, in which the lower bounds that flang adds and later subtracts cancel.

use std::collections::BTreeMap;

use fxla_ir::{Binary, Graph, Op, Type, Value};

/// A sum with more parts than this is data, not a subscript.
const MOST_PARTS: usize = 64;

pub fn add(graph: &mut Graph, a: Value, b: Value) -> Value {
    sum(graph, vec![(a, 1), (b, 1)])
}

pub fn sub(graph: &mut Graph, a: Value, b: Value) -> Value {
    sum(graph, vec![(a, 1), (b, -1)])
}

/// The number of values from `first` to `last` by `step`. Negative for some empty ranges.
pub fn trips(graph: &mut Graph, first: Value, last: Value, step: Value) -> Value {
    let reach = sum(graph, vec![(last, 1), (first, -1), (step, 1)]);
    graph.div(reach, step)
}

/// Whether `value` is a constant plus multiples of variables.
pub fn is_affine(graph: &Graph, value: Value) -> bool {
    let is_fixed = |value: Value| graph.free(value).is_empty();
    graph.reachable_through([value], |part| !is_fixed(part)).into_iter().all(|part| match *graph.op(part) {
        Op::Var(..) | Op::Binary(Binary::Add | Binary::Sub, ..) => true,
        Op::Binary(Binary::Mul, a, b) => is_fixed(a) || is_fixed(b),
        _ => is_fixed(part),
    })
}

/// An integer as an `i64`. Arithmetic on loop indices is redone in `i64`, since Fortran forbids it to overflow.
pub fn widen(graph: &mut Graph, integer: Value) -> Value {
    let mut budget = MOST_PARTS;
    widen_within(graph, integer, &mut budget)
}

fn widen_within(graph: &mut Graph, integer: Value, budget: &mut usize) -> Value {
    let is_followed = *budget > 0 && !graph.free(integer).is_empty();
    *budget = budget.saturating_sub(1);
    match *graph.op(integer) {
        Op::Convert(ty, inner) if is_followed && ty.bytes() >= 4 && graph.ty(inner).is_integer() => {
            widen_within(graph, inner, budget)
        }
        Op::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul), a, b) if is_followed => {
            let (a, b) = (widen_within(graph, a, budget), widen_within(graph, b, budget));
            graph.binary(op, a, b)
        }
        _ => graph.convert(Type::I64, integer),
    }
}

/// `value` in `i64` arithmetic on `counters`, if it adds to or scales one of them in the source's narrower integers.
pub fn in_terms_of(graph: &mut Graph, counters: &[Value], value: Value) -> Option<Value> {
    const DEEPEST: usize = 6;
    counters.first()?;
    in_terms_within(graph, counters, value, DEEPEST)
}

fn in_terms_within(graph: &mut Graph, counters: &[Value], value: Value, depth: usize) -> Option<Value> {
    if counters.contains(&value) {
        return Some(value);
    }
    let depth = depth.checked_sub(1)?;
    match *graph.op(value) {
        Op::Convert(Type::I32 | Type::I64, inner) => in_terms_within(graph, counters, inner, depth),
        Op::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul), a, b) => {
            let [wide_a, wide_b] = [a, b].map(|operand| in_terms_within(graph, counters, operand, depth));
            wide_a.or(wide_b)?;
            let [a, b] =
                [(wide_a, a), (wide_b, b)].map(|(wide, v)| wide.unwrap_or_else(|| graph.convert(Type::I64, v)));
            Some(graph.binary(op, a, b))
        }
        _ => None,
    }
}

/// The sum of `i64` values times their factors.
fn sum(graph: &mut Graph, mut pending: Vec<(Value, i64)>) -> Value {
    let mut terms: BTreeMap<Value, i64> = BTreeMap::new();
    let mut offset = 0_i64;
    let mut parts = 0;
    while let Some((value, factor)) = pending.pop() {
        parts += 1;
        match *graph.op(value) {
            Op::Const(n) => offset = offset.wrapping_add(n.as_i64().wrapping_mul(factor)),
            Op::Binary(Binary::Add, a, b) if parts < MOST_PARTS => pending.extend([(a, factor), (b, factor)]),
            Op::Binary(Binary::Sub, a, b) if parts < MOST_PARTS => {
                pending.extend([(a, factor), (b, factor.wrapping_neg())])
            }
            Op::Binary(Binary::Mul, a, b) if graph.as_int(b).is_some() => {
                pending.extend(graph.as_int(b).map(|n| (a, factor.wrapping_mul(n))));
            }
            _ => {
                let total = terms.entry(value).or_default();
                *total = total.wrapping_add(factor);
            }
        }
    }
    let (added, taken): (Vec<_>, Vec<_>) = terms.into_iter().partition(|&(_, factor)| factor >= 0);
    let mut total = graph.int(0);
    for (value, factor) in added {
        let term = graph.with(value, Binary::Mul, factor);
        total = graph.add(total, term);
    }
    for (value, factor) in taken {
        let term = graph.with(value, Binary::Mul, factor.wrapping_neg());
        total = graph.sub(total, term);
    }
    graph.with(total, Binary::Add, offset)
}
