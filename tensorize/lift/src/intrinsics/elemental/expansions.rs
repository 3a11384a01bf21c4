//! Elemental intrinsics that are written in terms of the kernel's own operations.

use fxla_ir::{Binary, Compare, Function, Graph, Reducer, Type, Unary, Value};

use super::model::huge;
use crate::symbolic::complex;

/// `(a + bi) / (c + di)`.
pub fn complex_quotient(graph: &mut Graph, [a, b, c, d]: [Value; 4]) -> Value {
    let operands = [complex(graph, a, b), complex(graph, c, d)];
    graph.math(Function::Divide, &operands)
}

/// `abs` of a complex number.
pub fn modulus(graph: &mut Graph, z: Value) -> Value {
    let parts = graph.parts(z);
    graph.math(Function::Hypot, &parts)
}

/// `sign` of reals.
pub fn copy_sign(graph: &mut Graph, size: Value, sign: Value) -> Value {
    let ty = graph.ty(size);
    let word = Type::integer(ty.bytes());
    let [size, sign] = [size, sign].map(|x| graph.bitcast(word, x));
    let top_bit = graph.constant(Reducer::Max.identity(word));
    let other_bits = graph.constant(Reducer::Min.identity(word));
    let size = graph.and(size, other_bits);
    let sign = graph.and(sign, top_bit);
    let bits = graph.or(size, sign);
    graph.bitcast(ty, bits)
}

/// `aint`.
pub fn toward_zero(graph: &mut Graph, x: Value) -> Value {
    let (down, up) = (graph.unary(Unary::Floor, x), graph.unary(Unary::Ceil, x));
    let zero = graph.number(graph.ty(x), 0);
    let negative = graph.compare(Compare::Lt, x, zero);
    graph.select(negative, up, down)
}

/// `nint`. C rounds to a `long`, of which a narrower kind keeps the low bits.
pub fn nearest_integer(graph: &mut Graph, ty: Type, x: Value) -> Value {
    let rounded = graph.unary(Unary::Round, x);
    let long = graph.convert(Type::I64, rounded);
    graph.convert(ty, long)
}

/// `trailz`.
pub fn trailing_zeros(graph: &mut Graph, n: Value) -> Value {
    let below = graph.with(n, Binary::Sub, 1);
    let inverse = graph.unary(Unary::Not, n);
    let trailing = graph.and(below, inverse);
    graph.unary(Unary::PopCount, trailing)
}

/// `mod` of reals, or `modulo` if `floored`, with the signs of zero that flang's runtime gives.
pub fn remainder(graph: &mut Graph, a: Value, p: Value, floored: bool) -> Value {
    let ty = graph.ty(a);
    let (zero, minus_zero) = (graph.real(ty, 0.0), graph.real(ty, -0.0));
    let mut result = graph.binary(Binary::Rem, a, p);
    let mut of_zero = minus_zero;
    let size = graph.unary(Unary::Abs, p);
    if floored {
        let (a_negative, p_negative) = (graph.compare(Compare::Lt, a, zero), graph.compare(Compare::Lt, p, zero));
        let opposed = graph.xor(a_negative, p_negative);
        let exact = graph.compare(Compare::Eq, result, zero);
        let negated = graph.unary(Unary::Neg, result);
        let shifted = graph.add(result, p);
        let adjusted = graph.select(exact, negated, shifted);
        let finite_result = graph.select(opposed, adjusted, result);
        let infinity = graph.real(ty, f64::INFINITY);
        let nan = graph.real(ty, f64::NAN);
        let infinite = graph.compare(Compare::Eq, size, infinity);
        result = graph.select(infinite, nan, finite_result);
        of_zero = graph.select(p_negative, minus_zero, zero);
    }
    // flang's runtime divides whole numbers as integers, where a zero has no sign to keep.
    let floor = graph.unary(Unary::Floor, p);
    let largest = graph.real(ty, i64::MAX as f64);
    let tests = [(Compare::Eq, a, zero), (Compare::Eq, floor, p), (Compare::Le, size, largest)];
    let as_integers = tests.into_iter().fold(graph.bool(true), |all, (order, left, right)| {
        let holds = graph.compare(order, left, right);
        graph.and(all, holds)
    });
    graph.select(as_integers, of_zero, result)
}

/// `exp(x²) erfc(x)`, or its asymptotic series where `erfc` nears underflow.
pub fn erfc_scaled(graph: &mut Graph, x: Value) -> Value {
    const SERIES_FROM: f64 = 20.0;
    const SERIES_TERMS: i64 = 8;
    const HUGE_BELOW: f64 = -26.628;
    let ty = graph.ty(x);
    let x = graph.convert(Type::F64, x);
    // x² is split as head² + tail (x + head). The first term is exact, so `exp` has no rounding error to magnify.
    let head = graph.convert(Type::F32, x);
    let head = graph.convert(Type::F64, head);
    let tail = graph.sub(x, head);
    let sum = graph.add(x, head);
    let [large, small] = [(head, head), (tail, sum)].map(|(a, b)| {
        let product = graph.mul(a, b);
        graph.math(Function::Exp, &[product])
    });
    let erfc = graph.math(Function::Erfc, &[x]);
    let near = graph.mul(small, erfc);
    let near = graph.mul(large, near);

    let one = graph.real(Type::F64, 1.0);
    let square = graph.mul(x, x);
    let minus_half = graph.real(Type::F64, -0.5);
    let ratio = graph.div(minus_half, square);
    let series = (1..=SERIES_TERMS).rfold(one, |later, k| {
        let factor = graph.with(ratio, Binary::Mul, 2 * k - 1);
        let term = graph.mul(factor, later);
        graph.add(one, term)
    });
    let scale = graph.real(Type::F64, std::f64::consts::FRAC_2_SQRT_PI / 2.0);
    let far = graph.mul(scale, series);
    let far = graph.div(far, x);

    let [from, below, huge] = [SERIES_FROM, HUGE_BELOW, huge(ty)].map(|number| graph.real(Type::F64, number));
    let is_far = graph.compare(Compare::Gt, x, from);
    let overflows = graph.compare(Compare::Lt, x, below);
    let result = graph.select(is_far, far, near);
    let result = graph.select(overflows, huge, result);
    graph.convert(ty, result)
}
