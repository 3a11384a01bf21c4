//! Leaves only the operations that XLA computes as Fortran does.

use itertools::Itertools;

use super::complex;
use crate::math::{self, Flavour};
use crate::{Array, ArrayId, Binary, Compare, Graph, Kernel, Op, Range, Reducer, Scalar, Type, Value};

/// Afterwards every load has its array's type, and a complex value is a constant or `Complex` of two reals.
pub(crate) fn lower(kernel: &mut Kernel, over: &[Range], roots: &mut [&mut Value], flavour: Flavour) {
    let Kernel { graph, arrays, contract, .. } = kernel;
    let ranges = graph.ranges_in(over, roots.iter().map(|root| **root));
    roots.iter_mut().for_each(|root| **root = math::expand(graph, **root, flavour));
    let mut imaginary = Vec::new();
    graph.rewrite_all(roots, |graph, old, op| match op {
        Op::Load(array, ty, address) => load(graph, arrays, array, ty, address[0]),
        Op::Var(var, ty) if ty.is_complex() => complex::split_variable(graph, var, ty, &mut imaginary),
        Op::Loop(l) => complex::split_loop(graph, *l, &mut imaginary),
        Op::Exit(of, position) => {
            let Op::Loop(was) = graph.op(graph.op(old).inputs()[0]) else {
                unreachable!("the verifier ties each exit to a loop")
            };
            let was = was.first.iter().map(|first| graph.ty(*first)).collect_vec();
            complex::split_exit(graph, of, position, &was)
        }
        op => complex::expand(graph, op, &ranges),
    });
    // Complex arithmetic has real products of its own by now.
    if !*contract {
        graph.rewrite_all(roots, |graph, old, op| {
            let value = graph.insert(op.clone());
            let is_product = matches!(op, Op::Binary(Binary::Mul, ..)) && graph.ty(old).is_real();
            if is_product { opaque(graph, value) } else { value }
        });
    }
    graph.rewrite_all(roots, |graph, _, op| match op {
        Op::Binary(op @ (Binary::Min | Binary::Max), a, b) if graph.ty(a).is_real() => {
            // Two vector instructions, and a third that mends a NaN in `a`.
            let is_better = graph.compare(if op == Binary::Min { Compare::Lt } else { Compare::Gt }, b, a);
            let (better, is_nan) = (graph.select(is_better, b, a), graph.compare(Compare::Ne, a, a));
            graph.select(is_nan, b, better)
        }
        // XLA drops an added zero, which would keep the sign of -0.
        Op::Binary(Binary::Add, a, b) if graph.ty(a).is_real() => {
            let zero = graph.number(graph.ty(a), 0);
            let [a, b] = [a, b].map(|x| if x == zero { opaque(graph, x) } else { x });
            graph.add(a, b)
        }
        op => graph.insert(op),
    });
}

/// The same number, in a form that no compiler can see through.
pub(crate) fn opaque(graph: &mut Graph, x: Value) -> Value {
    let (ty, zero) = (graph.ty(x), graph.insert(Op::Operand(0)));
    let (bits, zero) = (graph.bitcast(Type::integer(ty.bytes()), x), graph.convert(Type::integer(ty.bytes()), zero));
    let same = graph.xor(bits, zero);
    graph.bitcast(ty, same)
}

/// Turns minima and maxima of reals into those of integers, for a device that reduces whole arrays.
pub(crate) fn key_extrema(graph: &mut Graph, roots: &mut [&mut Value]) {
    graph.rewrite_all(roots, |graph, _, op| match op {
        Op::Reduce(reducer, over, x) if is_extremum(graph, reducer, x) => {
            let keys = to_key(graph, reducer, x);
            let best = graph.reduce(reducer, &over, keys);
            from_key(graph, graph.ty(x), best)
        }
        op => graph.insert(op),
    });
}

pub(crate) fn is_extremum(graph: &Graph, reducer: Reducer, x: Value) -> bool {
    matches!(reducer, Reducer::Min | Reducer::Max) && graph.ty(x).is_real()
}

/// One step of a reduction, in lowered operations.
pub(crate) fn combine(graph: &mut Graph, reducer: Reducer, total: Value, x: Value) -> Value {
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

/// An integer that is ordered as the real is, with a NaN as the reducer's identity. XLA's own minimum and maximum of
/// reals neither pass over a NaN nor vectorise.
pub(crate) fn to_key(graph: &mut Graph, reducer: Reducer, x: Value) -> Value {
    let bits = graph.bitcast(Type::integer(graph.ty(x).bytes()), x);
    let key = if matches!(graph.op(x), Op::Unary(crate::Unary::Abs, _)) { bits } else { flip_negative(graph, bits) };
    let (is_number, identity) = (graph.compare(Compare::Eq, x, x), graph.constant(reducer.identity(graph.ty(key))));
    graph.select(is_number, key, identity)
}

/// Both identities come back as a NaN.
pub(crate) fn from_key(graph: &mut Graph, ty: Type, key: Value) -> Value {
    let bits = flip_negative(graph, key);
    graph.bitcast(ty, bits)
}

fn flip_negative(graph: &mut Graph, bits: Value) -> Value {
    let (zero, magnitude) = (graph.number(graph.ty(bits), 0), graph.constant(Reducer::Min.identity(graph.ty(bits))));
    let (is_negative, flipped) = (graph.compare(Compare::Lt, bits, zero), graph.xor(bits, magnitude));
    graph.select(is_negative, flipped, bits)
}

fn load(graph: &mut Graph, arrays: &[Array], array: ArrayId, ty: Type, address: Value) -> Value {
    let unit = arrays[array.0 as usize].element;
    let width = (ty.part().bytes() / unit.bytes()) as i64;
    if ty.is_complex() {
        let [re, im] = [0, width].map(|offset| {
            let address = graph.with(address, Binary::Add, offset);
            load(graph, arrays, array, ty.part(), address)
        });
        return graph.binary(Binary::Complex, re, im);
    }
    let word = Type::integer(ty.bytes());
    let bits = (0..width).fold(graph.number(word, 0), |bits, position| {
        let address = graph.with(address, Binary::Add, position);
        let piece = graph.insert(Op::Load(array, unit, vec![address]));
        let piece = reinterpret(graph, Type::integer(unit.bytes()), piece);
        let (piece, mask) = (graph.convert(word, piece), Scalar::from_bits(word, u128::MAX >> (128 - unit.bits())));
        let piece = graph.with(piece, Binary::And, mask.as_i64());
        let piece =
            if position == 0 { piece } else { graph.with(piece, Binary::ShiftLeft, position * i64::from(unit.bits())) };
        graph.or(bits, piece)
    });
    reinterpret(graph, ty, bits)
}

/// Between types of one size.
fn reinterpret(graph: &mut Graph, ty: Type, value: Value) -> Value {
    if ty == Type::Bool || graph.ty(value) == Type::Bool { graph.convert(ty, value) } else { graph.bitcast(ty, value) }
}

/// A lowered value as the units that it takes up in memory, in order.
pub(crate) fn units_of(graph: &mut Graph, value: Value, unit: Type) -> Vec<Value> {
    let ty = graph.ty(value);
    if ty.is_complex() {
        return graph.parts(value).into_iter().flat_map(|part| units_of(graph, part, unit)).collect();
    }
    let bits = reinterpret(graph, Type::integer(ty.bytes()), value);
    let piece = |shift: u32| {
        let shifted = if shift == 0 { bits } else { graph.with(bits, Binary::ShiftRightLogical, shift.into()) };
        let piece = graph.convert(Type::integer(unit.bytes()), shifted);
        reinterpret(graph, unit, piece)
    };
    (0..ty.bits()).step_by(unit.bits() as usize).map(piece).collect()
}
