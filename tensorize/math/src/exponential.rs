//! The exponential, powers and hyperbolic functions.

use std::f64::consts::LOG2_E;

use crate::number::{Number, Operand};
use crate::pair::Pair;
use crate::{logarithm, tables};
use fxla_ir::{Function, Type};

/// An exponential before its final scaling: `2^k (1 + excess)`, where `k` may reach nearly twice the range of
/// exponents.
#[derive(Clone, Copy)]
pub struct Exponential<'a> {
    pub excess: Number<'a>,
    /// An integer whose low bits hold `k` plus twice the exponent bias.
    power: Number<'a>,
}

impl<'a> Exponential<'a> {
    /// The largest magnitude that [`Self::of`] takes, which is far past overflow and underflow.
    pub fn limit(x: Number<'a>) -> f64 {
        x.by_precision(170.0, 1400.0)
    }

    /// `e^x`, for `x` within the limit.
    pub fn of(x: Number<'a>) -> Self {
        let (k, power) = Self::nearest_power(x);
        let ln_2 = x.table(&tables::LN_2);
        let r = x - k * ln_2[0] - k * ln_2[1];
        Self { excess: r + r.square() * r.polynomial(x.table(&tables::EXP)), power }
    }

    /// `e^x`, for any `x`.
    pub fn of_any(x: Number<'a>) -> Self {
        Self::of(Self::clamp(x))
    }

    /// `e^x`, for `x` within the limit. It is accurate enough to give exactly any result that is a machine number.
    pub fn of_pair(x: Pair<'a>) -> Self {
        let (k, power) = Self::nearest_power(x.rounded());
        let ln_2 = k.table(&tables::LN_2);
        let (head, tail) = (x.head - k * ln_2[0], x.tail - k * ln_2[1]);
        let r = head + tail;
        Self { excess: head + (tail + r.square() * r.polynomial(r.table(&tables::EXP))), power }
    }

    /// As [`Self::of_pair`], for any `x`. Past the limit `x` may be a NaN, so `estimate`, a rough value of `x`, is used
    /// there.
    pub fn of_any_pair(x: Pair<'a>, estimate: Number<'a>) -> Self {
        let inside = estimate.abs().lt(Self::limit(estimate));
        Self::of_pair(Pair { head: inside.select(x.head, Self::clamp(estimate)), tail: inside.select(x.tail, 0.0) })
    }

    fn clamp(x: Number<'a>) -> Number<'a> {
        x.at_most(Self::limit(x)).at_least(-Self::limit(x))
    }

    fn nearest_power(x: Number<'a>) -> (Number<'a>, Number<'a>) {
        let rounder = x.rounder() + 2.0 * x.exponent_bias() as f64;
        let shifted = x * LOG2_E + rounder;
        (shifted - rounder, shifted.bits())
    }

    pub fn halved(self) -> Self {
        Self { power: self.power - 1, ..self }
    }

    /// Two normal numbers whose product is `2^k`.
    pub fn factors(self) -> [Number<'a>; 2] {
        let half = self.power >> 1;
        [half, self.power - half].map(|exponent| (exponent << half.fraction_bits()).real())
    }

    /// `2^k x`, rounded once, for `x` near 1.
    pub fn scale(self, x: Number<'a>) -> Number<'a> {
        let [first, second] = self.factors();
        x * first * second
    }

    pub fn value(self) -> Number<'a> {
        self.scale(1.0 + self.excess)
    }

    /// The value less 1, where `2^k` is a normal number.
    fn less_one(self) -> Number<'a> {
        let scale = ((self.power - self.power.exponent_bias()) << self.power.fraction_bits()).real();
        scale * self.excess + (scale - 1.0)
    }
}

pub fn exp(x: Number) -> Number {
    if x.has_library() { x.library(Function::Exp, &[]) } else { Exponential::of_any(x).value() }
}

fn half_exp(magnitude: Number) -> Number {
    Exponential::of(magnitude.at_most(Exponential::limit(magnitude))).halved().value()
}

pub fn sinh(x: Number) -> Number {
    let a = x.abs();
    let half = half_exp(a);
    (half - 0.25 / half).unless(a.lt(1.0), a.odd_series(&tables::SINH)).times_sign(x)
}

pub fn cosh(x: Number) -> Number {
    let half = half_exp(x.abs());
    half + 0.25 / half
}

pub fn tanh(x: Number) -> Number {
    let a = x.abs().at_most(20.0);
    let grown = Exponential::of(a + a).less_one();
    (grown / (grown + 2.0)).times_sign(x)
}

pub fn pow<'a>(x: Number<'a>, y: Number<'a>) -> Number<'a> {
    let root = || x.sqrt().abs().unless(x.is_infinite(), f64::INFINITY);
    match y.as_const() {
        Some(0.0) => 1.0.like(x),
        Some(1.0) => x,
        Some(2.0) => x.square(),
        Some(-1.0) => 1.0 / x,
        Some(0.5) => root(),
        Some(-0.5) => 1.0 / root(),
        Some(1.5) => x.abs() * root(),
        _ if x.has_library() => x.library(Function::Pow, &[y]),
        _ => general_pow(x, y),
    }
}

fn general_pow<'a>(x: Number<'a>, y: Number<'a>) -> Number<'a> {
    let a = x.abs();
    let magnitude = if x.is_single() {
        let log = logarithm::short_log(a.convert(Type::F64));
        let exponent = y.convert(Type::F64) * log;
        let head = exponent.convert(Type::F32);
        let tail = (exponent - head.convert(Type::F64)).convert(Type::F32);
        Exponential::of_any_pair(Pair { head, tail }, y * logarithm::with_limits(log.convert(Type::F32), a))
    } else {
        let log = logarithm::long_log(a).shortened();
        Exponential::of_any_pair(log.short_product(y.into()), y * logarithm::with_limits(log.head, a))
    };
    let magnitude = magnitude.value().unless(y.eq(0.0) | x.eq(1.0) | (x.eq(-1.0) & y.is_infinite()), 1.0);
    let odd = y.is_whole() & !(y * 0.5).is_whole();
    magnitude.unless(odd, magnitude.times_sign(x)).unless(x.lt(0.0) & x.is_finite() & !y.is_whole(), f64::NAN)
}
