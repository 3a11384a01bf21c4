//! Minima and maxima of reals, in operations that ignore a NaN and that vectorise.

use fxla_ir::{Compare, FlatKernel, Graph, Op, Reducer, Type, Unary, Value};

/// The pass `key_extrema`, for a device that reduces whole arrays. It turns reductions to a real minimum or maximum
/// into reductions of integer keys.
pub fn key_extrema(kernel: &mut FlatKernel) {
    kernel.rewrite_plain_stores(|kernel, line, mut store| {
        key_all(&mut kernel.graph, &mut store.values_mut());
        kernel.push(line, store);
    });
}

fn key_all(graph: &mut Graph, roots: &mut [&mut Value]) {
    graph.rewrite_all(roots, |graph, _, op| match op {
        Op::Reduce(reducer, over, x) if is_extremum(graph, reducer, x) => {
            let keys = to_key(graph, reducer, x);
            let best = graph.reduce(reducer, &over, keys);
            from_key(graph, graph.ty(x), best)
        }
        op => graph.insert(op),
    });
}

/// Whether a reduction of `x` finds the minimum or the maximum of reals.
pub fn is_extremum(graph: &Graph, reducer: Reducer, x: Value) -> bool {
    matches!(reducer, Reducer::Min | Reducer::Max) && graph.ty(x).is_real()
}

/// One step of a reduction, in expanded operations.
pub fn combine(graph: &mut Graph, reducer: Reducer, total: Value, x: Value) -> Value {
    if !is_extremum(graph, reducer, x) {
        return graph.binary(reducer.combiner(), total, x);
    }
    // The last select is one instruction, which takes `x` if the total is a NaN. Choosing the old total last would
    // instead become a masked store, which is slow on some processors.
    let is_number = graph.compare(Compare::Eq, x, x);
    let x = graph.select(is_number, x, total);
    let is_kept = graph.compare(if reducer == Reducer::Min { Compare::Lt } else { Compare::Gt }, total, x);
    graph.select(is_kept, total, x)
}

/// An integer key that is ordered as the real `x` is. A NaN becomes the reducer's identity. XLA's own minimum and
/// maximum of reals neither ignore a NaN nor vectorise.
pub fn to_key(graph: &mut Graph, reducer: Reducer, x: Value) -> Value {
    let bits = graph.bitcast(Type::integer(graph.ty(x).bytes()), x);
    let key = if matches!(graph.op(x), Op::Unary(Unary::Abs, _)) { bits } else { flip_negative(graph, bits) };
    let is_number = graph.compare(Compare::Eq, x, x);
    let identity = graph.constant(reducer.identity(graph.ty(key)));
    graph.select(is_number, key, identity)
}

/// Undoes [`to_key`]. The identity of either reducer becomes a NaN.
pub fn from_key(graph: &mut Graph, ty: Type, key: Value) -> Value {
    let bits = flip_negative(graph, key);
    graph.bitcast(ty, bits)
}

fn flip_negative(graph: &mut Graph, bits: Value) -> Value {
    let zero = graph.number(graph.ty(bits), 0);
    let magnitude = graph.constant(Reducer::Min.identity(graph.ty(bits)));
    let is_negative = graph.compare(Compare::Lt, bits, zero);
    let flipped = graph.xor(bits, magnitude);
    graph.select(is_negative, flipped, bits)
}
