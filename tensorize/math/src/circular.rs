//! Circular functions, their inverses, and `hypot`.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, PI};

use crate::number::{Number, Operand, two_to};
use crate::pair::Pair;
use crate::tables;
use fxla_ir::Function;

/// `|x|` as a whole number of quarter turns and an angle within an eighth of a turn of zero.
struct Quarters<'a> {
    /// The number of quarter turns, in the low bits of an integer.
    count: Number<'a>,
    angle: Number<'a>,
    /// What the angle lost to rounding.
    lost: Number<'a>,
}

impl<'a> Quarters<'a> {
    fn of(x: Number<'a>) -> Self {
        let shifted = x.abs() * FRAC_2_PI + x.rounder();
        let n = shifted - x.rounder();
        let pieces = x.table(&tables::HALF_PI);
        let second = Pair::ordered_sum(x.abs() - n * pieces[0], n * -pieces[1]);
        let third = Pair::ordered_sum(second.head, n * -pieces[2]);
        Self { count: shifted.bits(), angle: third.head - n * pieces[3], lost: second.tail + third.tail }
    }

    /// The sine of the angle that is `ahead` quarter turns further on. The sine and the cosine of one argument share
    /// nearly all of these operations.
    fn sine(&self, ahead: i64) -> Number<'a> {
        let count = self.count + ahead;
        let z = self.angle.square();
        let cosine = 1.0 + z * z.polynomial(z.table(&tables::COS));
        let value = (count & 1).eq(0).select(self.angle.odd_series(&tables::SIN), cosine);
        value.times_sign((count << (i64::from(count.ty().bits()) - 2)).real())
    }
}

/// Applies `reduced` to `x` in quarter turns. Uses XLA's own `function` instead if the device's is good, or where `x`
/// is too large for the stored digits of pi.
fn periodic<'a>(function: Function, x: Number<'a>, reduced: impl FnOnce(Quarters<'a>) -> Number<'a>) -> Number<'a> {
    let library = x.library(function, &[]);
    if x.has_library() {
        return library;
    }
    reduced(Quarters::of(x)).unless_rarely(x.abs().gt(x.by_precision(12_800.0, 26e6)), library)
}

pub fn sin(x: Number) -> Number {
    periodic(Function::Sin, x, |quarters| quarters.sine(0).times_sign(x))
}

pub fn cos(x: Number) -> Number {
    periodic(Function::Cos, x, |quarters| quarters.sine(1))
}

pub fn tan(x: Number) -> Number {
    periodic(Function::Tan, x, |Quarters { count, angle, lost }| {
        let z = angle.square();
        let tangent = angle + (angle * z * z.polynomial(z.table(&tables::TAN)) + (lost + lost * z));
        (count & 1).eq(0).select(tangent, -1.0 / tangent).times_sign(x)
    })
}

/// The condition `|x| > 1/2`, and a value: `acos |x| / 2` where the condition holds, and `asin |x|` elsewhere.
fn arcsine_part(x: Number) -> (Number, Number) {
    let a = x.abs();
    let steep = a.gt(0.5);
    let z = steep.select(0.5 - 0.5 * a, a.square());
    let s = steep.select(z.sqrt(), a);
    (steep, s + s * z * z.polynomial(z.table(&tables::ASIN)))
}

pub fn asin(x: Number) -> Number {
    let (steep, part) = arcsine_part(x);
    part.unless(steep, FRAC_PI_2 - 2.0 * part).times_sign(x)
}

pub fn acos(x: Number) -> Number {
    let (steep, part) = arcsine_part(x);
    steep.select(x.lt(0.0).select(PI - 2.0 * part, 2.0 * part), FRAC_PI_2 - part.times_sign(x))
}

/// The angle of `(x, y)` in the first quadrant.
fn first_quadrant<'a>(y: Number<'a>, x: Number<'a>) -> Number<'a> {
    let steep = y.gt(x);
    let (short, long) = (steep.select(x, y), steep.select(y, x));
    // Near the diagonal, measure from it. Long sides are halved so that their sum is finite.
    let diagonal = (long - short).lt(short) | short.eq(f64::INFINITY);
    let scale = 1.0.like(x).unless(long.gt(2.0), 0.5);
    let t = short.unless(diagonal, (short - long) * scale) / long.unless(diagonal, short * scale + long * scale);
    let angle = t.unless(short.eq(long), 0.0).odd_series(&tables::ATAN);
    let angle = angle.unless(diagonal, angle + FRAC_PI_4);
    angle.unless(steep, FRAC_PI_2 - angle)
}

pub fn atan(x: Number) -> Number {
    first_quadrant(x.abs(), 1.0.like(x)).times_sign(x)
}

pub fn atan2<'a>(y: Number<'a>, x: Number<'a>) -> Number<'a> {
    if y.has_library() {
        return y.library(Function::Atan2, &[x]);
    }
    let angle = first_quadrant(y.abs(), x.abs());
    angle.unless(x.is_negative(), PI - angle).times_sign(y)
}

/// A power of two that brings two sides into the range where their squares can be added.
#[derive(Clone, Copy)]
pub struct Scaling<'a> {
    pub huge: Number<'a>,
    pub tiny: Number<'a>,
    exponent: i64,
}

impl<'a> Scaling<'a> {
    pub fn of(x: Number<'a>, y: Number<'a>) -> Self {
        let size = x.abs() + y.abs();
        let bound = x.by_precision(50, 400);
        Self { huge: size.gt(two_to(bound)), tiny: size.lt(two_to(-bound)), exponent: 2 * bound }
    }

    /// `f(n)`, where the scale is `2^n`, as a number of the type of `like`.
    pub fn choose(self, like: Number<'a>, f: impl Fn(i64) -> f64) -> Number<'a> {
        f(0).like(like).unless(self.huge, f(-self.exponent)).unless(self.tiny, f(self.exponent))
    }

    pub fn apply(self, x: Number<'a>) -> Number<'a> {
        x * self.choose(x, two_to)
    }

    /// The scaled hypotenuse.
    pub fn length(self, x: Number<'a>, y: Number<'a>) -> Number<'a> {
        let length = (self.apply(x).square() + self.apply(y).square()).sqrt();
        length.unless(x.is_infinite() | y.is_infinite(), f64::INFINITY)
    }
}

pub fn hypot<'a>(x: Number<'a>, y: Number<'a>) -> Number<'a> {
    let scaling = Scaling::of(x, y);
    scaling.length(x, y) * scaling.choose(x, |n| two_to(-n))
}
