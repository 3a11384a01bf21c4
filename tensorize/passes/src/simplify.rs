//! The pass `simplify`, which uses the constants of a flat kernel to drop trivial ranges, unroll short reductions and
//! decide comparisons.

use itertools::Itertools;

use fxla_ir::analysis::{Interval, Intervals, Polynomial, Product};
use fxla_ir::{ArrayId, Binary, Compare, FlatKernel, Graph, Op, Range, Reducer, Store, Type, Value, Var};

/// A reduction over at most this many points is written out, so that it vectorises along with its neighbours.
const MAX_UNROLLED: i64 = 4;
/// A longer reduction is written out if its work is at most this, and its loads are contiguous or interleaved along an
/// enclosing range of at least [`MIN_VECTORISED`] points.
const MAX_UNROLLED_WEIGHT: f64 = 600.0;
const MIN_VECTORISED: i64 = 256;
/// LLVM loads whole vectors, and shuffles them, for interleaved elements up to this far apart.
const MAX_INTERLEAVED: i64 = 8;

/// Simplifies each store by itself.
pub fn simplify(kernel: &mut FlatKernel) {
    kernel.rewrite_stores(|kernel, line, mut store| {
        let graph = &mut kernel.graph;
        if store.routine(graph).is_none() {
            straighten(graph, &mut store);
        }
        let outer = store.over.clone();
        graph.rewrite_all(&mut store.values_mut(), |graph, _, op| match op {
            Op::Reduce(reducer, over, body) => narrow_positions(graph, reducer, &over, body, &outer),
            // A prefix that depends on an outer position is rare enough to be a masked sum.
            Op::Prefix { over, body, count } if graph.free(body).iter().any(|var| *var != over.var) => {
                let index = graph.index(over.var);
                let zero = graph.number(graph.ty(body), 0);
                let is_counted = graph.compare(Compare::Lt, index, count);
                let term = graph.select(is_counted, body, zero);
                graph.reduce(Reducer::Sum, &[over], term)
            }
            op => graph.insert(op),
        });
        let known = graph.ranges_in(&store.over, store.values()).into_iter();
        let known = known
            .filter_map(|range| Some((range.var, Interval::new(0, graph.as_int(range.extent)? - 1))))
            .collect_vec();
        decide_comparisons(graph, &mut store.values_mut(), &known);
        graph.rewrite_all(&mut store.values_mut(), |graph, _, op| {
            narrow(graph, &op).unwrap_or_else(|| graph.insert(op))
        });
        kernel.push(line, store);
    });
}

/// Drops ranges of one point, and makes the store walk forwards through memory.
fn straighten(graph: &mut Graph, store: &mut Store) {
    let address = Polynomial::of(graph, store.subscripts[0]);
    let mut bindings = Vec::new();
    store.over.retain(|range| {
        let is_single = graph.as_int(range.extent) == Some(1);
        if is_single {
            bindings.push((range.var, graph.int(0)));
        } else if address.strides(graph, &[range.var]).is_some_and(|(stride, _)| stride[0] < 0) {
            let last = graph.with(range.extent, Binary::Sub, 1);
            let index = graph.index(range.var);
            bindings.push((range.var, graph.sub(last, index)));
        }
        !is_single
    });
    store.values_mut().into_iter().for_each(|value| *value = graph.substitute(*value, &bindings));
}

/// Rewrites a comparison, minimum or maximum of `i64(x) + c` and a constant to work on the `i32` `x` itself, since
/// twice as many of those fit a vector.
fn narrow(graph: &mut Graph, op: &Op) -> Option<Value> {
    let (Op::Compare(_, a, b) | Op::Binary(Binary::Min | Binary::Max, a, b)) = *op else { return None };
    let (wide, offset) = match *graph.op(a) {
        Op::Binary(Binary::Add, wide, offset) => (wide, graph.as_int(offset)?),
        _ => (a, 0),
    };
    let &Op::Convert(Type::I64, x) = graph.op(wide) else { return None };
    let offset = i32::try_from(offset).ok()?;
    let limit = i32::try_from(graph.as_int(b)?).ok()?;
    let limit = graph.number(Type::I32, limit.checked_sub(offset).filter(|_| graph.ty(x) == Type::I32)?.into());
    Some(match *op {
        Op::Binary(op, ..) => {
            let narrow = graph.binary(op, x, limit);
            let wide = graph.convert(Type::I64, narrow);
            graph.with(wide, Binary::Add, offset.into())
        }
        Op::Compare(op, ..) => graph.compare(op, x, limit),
        _ => return None,
    })
}

/// Inserts a reduction, by way of [`unroll`]. A search for the least position that passes a test is done in 32 bits, if
/// all the positions fit.
fn narrow_positions(graph: &mut Graph, reducer: Reducer, over: &[Range], body: Value, outer: &[Range]) -> Value {
    let known = over
        .iter()
        .filter_map(|range| Some((range.var, Interval::new(0, graph.as_int(range.extent)? - 1))))
        .collect_vec();
    if let Op::Select(passes, position, none) = *graph.op(body)
        && (reducer, graph.as_int(none)) == (Reducer::Min, Some(i64::MAX))
        && Intervals::of(graph, &known, &[], position).within(Interval::new(i32::MIN.into(), i64::from(i32::MAX) - 1))
    {
        let position = graph.convert(Type::I32, position);
        let narrow_none = graph.number(Type::I32, i32::MAX.into());
        let key = graph.select(passes, position, narrow_none);
        let least = unroll(graph, reducer, over, key, outer);
        let is_found = graph.compare(Compare::Ne, least, narrow_none);
        let least = graph.convert(Type::I64, least);
        return graph.select(is_found, least, none);
    }
    unroll(graph, reducer, over, body, outer)
}

/// Whether `count` copies of `body` make a better vector loop over `outer` than a loop over `range` does.
fn is_worth_unrolling(graph: &Graph, range: Range, count: i64, body: Value, outer: &[Range]) -> bool {
    let moving = || graph.reachable([body]).into_iter().filter(|value| graph.uses(*value, range.var));
    let Some(long) =
        outer.iter().find(|range| graph.as_int(range.extent).is_none_or(|extent| extent >= MIN_VECTORISED))
    else {
        return count <= MAX_UNROLLED;
    };
    let streams = |(.., address): (Value, ArrayId, Value)| {
        let stride = Polynomial::of(graph, address).strides(graph, &[long.var]).map(|(stride, _)| stride[0].abs());
        stride.is_some_and(|stride| stride <= 2 || stride == count && count <= MAX_INTERLEAVED)
    };
    let weight = || count as f64 * moving().map(|value| graph.weight(value)).sum::<f64>();
    count <= MAX_UNROLLED
        || weight() <= MAX_UNROLLED_WEIGHT && graph.loads([body]).into_iter().all(streams) && graph.uses(body, long.var)
}

/// Inserts a reduction without its ranges of one point, and written out term by term if it is short.
fn unroll(graph: &mut Graph, reducer: Reducer, over: &[Range], body: Value, outer: &[Range]) -> Value {
    let (single, over): (Vec<Range>, Vec<Range>) = over.iter().partition(|range| graph.as_int(range.extent) == Some(1));
    let zero = graph.int(0);
    let body = graph.substitute(body, &single.iter().map(|range| (range.var, zero)).collect_vec());
    let whole = graph.reduce(reducer, &over, body);
    let terms = match over[..] {
        [] => vec![body],
        [range]
            if !graph.has_control([body])
                && (Product::of(graph, whole, outer).is_none() || graph.as_int(range.extent) <= Some(MAX_UNROLLED)) =>
        {
            match graph.as_int(range.extent).filter(|n| is_worth_unrolling(graph, range, *n, body, outer)) {
                Some(count) => (0..count).map(|position| graph.at(body, range.var, position)).collect(),
                None => return whole,
            }
        }
        _ => return whole,
    };
    let identity = graph.constant(reducer.identity(graph.ty(body)));
    // Zero is added even to one term, since that turns -0 into 0.
    let first = (reducer == Reducer::Sum).then_some(identity);
    first
        .into_iter()
        .chain(terms)
        .reduce(|total, term| graph.binary(reducer.combiner(), total, term))
        .unwrap_or(identity)
}

/// Folds each integer comparison, minimum and maximum that comes out one way for all values of `vars`.
pub fn decide_comparisons(graph: &mut Graph, roots: &mut [&mut Value], vars: &[(Var, Interval)]) {
    graph.rewrite_all(roots, |graph, _, op| {
        let decide = |op, a, b| Intervals::of(graph, vars, &[], a).decides(op, Intervals::of(graph, vars, &[], b));
        let decided = match op {
            Op::Compare(op, a, b) if graph.ty(a).is_integer() => decide(op, a, b).map(|truth| graph.bool(truth)),
            Op::Binary(op @ (Binary::Min | Binary::Max), a, b) if graph.ty(a).is_integer() => {
                let ordered =
                    [(a, b), (b, a)].into_iter().find(|&(low, high)| decide(Compare::Le, low, high) == Some(true));
                ordered.map(|(low, high)| if op == Binary::Min { low } else { high })
            }
            _ => None,
        };
        decided.unwrap_or_else(|| graph.insert(op))
    });
}
