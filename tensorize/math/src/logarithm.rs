//! Logarithms and inverse hyperbolic functions.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG10_E};

use crate::number::{Number, Operand, two_to};
use crate::pair::Pair;
use crate::tables;
use fxla_ir::Function;

/// `k` and `f` such that a positive, normal `x` is `2^k (1 + f)`, with `1 + f` within `sqrt(2)` of 1.
fn split_normal(x: Number) -> (Number, Number) {
    let width = x.fraction_bits();
    let lowest = FRAC_1_SQRT_2.like(x).bits();
    let moved = x.bits() + (1.0.like(x).bits() - lowest);
    let exponent = ((moved >> width) | x.rounder().like(x).bits()).real();
    let fraction = ((moved & ((1i64 << width) - 1)) + lowest).real();
    (exponent - (x.rounder() + x.exponent_bias() as f64), fraction - 1.0)
}

/// As [`split_normal`], for any positive, finite `x`.
fn split(x: Number) -> (Number, Number) {
    let width = x.fraction_bits();
    let subnormal = x.lt(two_to(1 - x.exponent_bias()));
    let (k, f) = split_normal(x.unless(subnormal, x * two_to(width)));
    (k.unless(subnormal, k - width), f)
}

/// Corrects `log`, a logarithm of `x`, where `x` is not positive and finite.
pub fn with_limits<'a>(log: Number<'a>, x: Number<'a>) -> Number<'a> {
    x.lt(f64::INFINITY).select(log, x).unless(x.lt(0.0), f64::NAN).unless(x.eq(0.0), f64::NEG_INFINITY)
}

/// `log(1 + f)` as `2 atanh(s)`, arranged so that the rounding of `s` barely counts.
fn by_atanh<'a>(f: Number<'a>, coefficients: &[f64]) -> Number<'a> {
    let s = f / (2.0 + f);
    f - s * (f - s.square() * s.square().polynomial(coefficients))
}

pub fn log(x: Number) -> Number {
    if x.has_library() {
        return x.library(Function::Log, &[]);
    }
    let (k, f) = split(x);
    let rest = if x.is_single() { f + f.square() * f.polynomial(tables::LOG_DIRECT) } else { by_atanh(f, tables::LOG) };
    with_limits(k * LN_2 + rest, x)
}

/// The logarithm of a positive, normal double, to 36 bits.
pub fn short_log(x: Number) -> Number {
    let (k, f) = split_normal(x);
    k * LN_2 + by_atanh(f, tables::LOG_SHORT)
}

/// The logarithm of a positive, finite double, to 63 bits.
pub fn long_log(x: Number) -> Pair {
    let (k, f) = split(x);
    let inverse = 1.0 / (2.0 + f);
    // s = f / (2 + f) = high + low, where `high` is so short that its cube times 11 more bits is exact.
    let high = (f * inverse).leading(14);
    let parts = Pair::from(f);
    let low = (f - 2.0 * high - high * parts.head - high * parts.tail) * inverse;
    let s = high + low;
    let z = s.square();
    let cube = high.square() * high;
    let cubic = cube * tables::TWO_THIRDS[1] + low * (2.0 + (z + high * (s + high)) * (2.0 / 3.0));
    let rest = s * z.square() * z.polynomial(tables::LOG_LONG) + cubic;
    let ln_2 = tables::LN_2.double;
    let series = Pair::ordered_sum(2.0 * high, cube * tables::TWO_THIRDS[0]);
    Pair::ordered_sum(k * ln_2[0], series.head).plus_small(k * ln_2[1] + series.tail).plus_small(rest)
}

/// Accurate enough that powers of ten give whole numbers, since programs count digits with `log10`.
pub fn log10(x: Number) -> Number {
    let log = if x.is_single() {
        x.in_double(|x| short_log(x) * LOG10_E)
    } else {
        long_log(x).shortened().short_product(Pair::constant(tables::LOG10_E, x)).rounded()
    };
    with_limits(log, x)
}

/// The logarithm of a normalised pair.
pub fn log_of_pair(x: Pair) -> Number {
    log(x.head) + (x.tail / x.head).unless(x.head.is_infinite() | x.head.eq(0.0), 0.0)
}

pub fn log1p(x: Number) -> Number {
    log_of_pair(one_plus(x))
}

fn one_plus(x: Number) -> Pair {
    Pair::ordered_sum(1.0.like(x), x)
}

/// `log(1 + excess)`, or `log(2 x)` for an `x` so large that they agree.
fn log1p_or_doubled<'a>(excess: Number<'a>, x: Number<'a>) -> Number<'a> {
    let large = x.gt(x.large());
    let sum = one_plus(excess);
    log(sum.head.unless(large, x)) + (sum.tail / sum.head).unless(large, LN_2)
}

pub fn asinh(x: Number) -> Number {
    let a = x.abs();
    log1p_or_doubled(a + a.square() / (1.0 + (1.0 + a.square()).sqrt()), a).times_sign(x)
}

pub fn acosh(x: Number) -> Number {
    let t = x - 1.0;
    log1p_or_doubled(t + (t.square() + (t + t)).sqrt(), x).unless(x.lt(1.0), f64::NAN)
}

pub fn atanh(x: Number) -> Number {
    let a = x.abs();
    (0.5 * log1p(2.0 * (a + a.square() / (1.0 - a)))).times_sign(x).unless(a.gt(1.0), f64::NAN)
}
