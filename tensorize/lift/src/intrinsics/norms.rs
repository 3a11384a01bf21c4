//! `norm2`, without the overflow and underflow of a plain sum of squares.

use fxla_ir::{Compare, Graph, Op, Range, Reducer, Type, Unary, Value};

use super::context::Context;
use super::reductions::{Walk, walk_along};
use crate::fir::Ssa;
use crate::refusal::Outcome;
use crate::symbolic::View;

pub fn norm2(cx: &mut dyn Context, array: Ssa, dim: Option<Ssa>) -> Outcome<View> {
    let array = cx.view(array)?;
    let Walk { kept, reduced, subscripts } = walk_along(cx, &array, dim)?;
    let graph = cx.graph();
    let element = array.at(graph, &subscripts)?;
    let norm = euclidean_norm(graph, &reduced, element);
    Ok(View::value(graph, kept, norm))
}

/// The root of the plain sum of squares, unless the sum is so small or large that squares may have left the range.
fn euclidean_norm(graph: &mut Graph, over: &[Range], x: Value) -> Value {
    let wide = graph.convert(Type::F64, x);
    let square = graph.mul(wide, wide);
    let sum = graph.reduce(Reducer::Sum, over, square);
    // The square of a single-precision number never underflows.
    let least = if graph.ty(x) == Type::F32 { 0.0 } else { 2_f64.powi(-900) };
    let [least, infinity] = [least, f64::INFINITY].map(|limit| graph.real(Type::F64, limit));
    let is_large_enough = graph.compare(Compare::Ge, sum, least);
    let is_finite = graph.compare(Compare::Lt, sum, infinity);
    let is_safe = graph.and(is_large_enough, is_finite);
    let is_unsafe = graph.unary(Unary::Not, is_safe);
    let root = graph.unary(Unary::Sqrt, sum);
    let scaled = scaled_norm(graph, over, x);
    let plain = graph.convert(graph.ty(x), root);
    graph.insert(Op::Rarely(is_unsafe, scaled, plain))
}

/// Blue's method: large, middling and small elements have a sum each, scaled so that no square leaves the range.
fn scaled_norm(graph: &mut Graph, over: &[Range], x: Value) -> Value {
    let ty = graph.ty(x);
    let x = graph.convert(Type::F64, x);
    let [high, low, up, down, greatest] = [480, -480, 600, -600, 1023].map(|n| graph.real(Type::F64, 2_f64.powi(n)));
    let [zero, one, infinity, nan] = [0.0, 1.0, f64::INFINITY, f64::NAN].map(|number| graph.real(Type::F64, number));
    let size = graph.unary(Unary::Abs, x);
    let is_infinite = graph.compare(Compare::Eq, size, infinity);
    // The square of a single-precision number is always middling.
    let (is_large, is_small) = match ty {
        Type::F32 => (is_infinite, graph.bool(false)),
        _ => (graph.compare(Compare::Gt, size, high), graph.compare(Compare::Lt, size, low)),
    };
    let is_extreme = graph.or(is_large, is_small);
    let is_middling = graph.unary(Unary::Not, is_extreme);
    let [large, middling, small] = [(is_large, down), (is_middling, one), (is_small, up)].map(|(belongs, scale)| {
        let part = graph.select(belongs, size, zero);
        let scaled = if scale == one { part } else { graph.mul(part, scale) };
        graph.mul(scaled, scaled)
    });
    // flang's runtime gives infinity for one infinite element and NaN for more. Each counts as 2^1023 here, so two
    // overflow the sum.
    let large = graph.select(is_infinite, greatest, large);
    let [large, middling, small] = [large, middling, small]
        .map(|square| if square == zero { zero } else { graph.reduce(Reducer::Sum, over, square) });

    let [from_large, from_middling, from_small] = [(large, middling, up), (middling, small, one), (small, zero, down)]
        .map(|(sum, lesser, scale)| {
            let lesser = graph.mul(lesser, down);
            let lesser = graph.mul(lesser, down);
            let total = graph.add(sum, lesser);
            let root = graph.unary(Unary::Sqrt, total);
            graph.mul(root, scale)
        });
    let cases = [
        (Compare::Ne, middling, zero, from_middling),
        (Compare::Gt, large, zero, from_large),
        (Compare::Eq, large, infinity, nan),
    ];
    let norm = cases.into_iter().fold(from_small, |otherwise, (order, sum, bound, norm)| {
        let holds = graph.compare(order, sum, bound);
        graph.select(holds, norm, otherwise)
    });
    graph.convert(ty, norm)
}
