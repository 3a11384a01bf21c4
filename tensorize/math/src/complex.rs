//! Complex functions in real arithmetic, with C's branch cuts, signed zeros and infinities.

use std::f64::consts::{FRAC_PI_2, LN_2};

use crate::circular::{Scaling, atan2, cos, hypot, sin};
use crate::exponential::{self, Exponential};
use crate::logarithm;
use crate::number::{Number, Operand, two_to};
use crate::pair::Pair;
use fxla_ir::{Binary, Function, Type, Unary};

/// Real and imaginary parts.
type Complex<'a> = [Number<'a>; 2];

/// `function` of complex arguments. A function of one argument ignores `w`.
pub fn apply<'a>(function: Function, z: Number<'a>, w: Number<'a>) -> Number<'a> {
    let [x, y] = parts(z);
    // An odd function turns from hyperbolic to circular, and back, when the parts of argument and result swap.
    let swapped = |[re, im]: Complex<'a>| [im, re];
    join(match function {
        Function::Divide => return divide([x, y], parts(w)),
        Function::Pow => return join(pow(parts(z.convert(Type::C64)), parts(w.convert(Type::C64)))).convert(z.ty()),
        Function::Sqrt => sqrt([x, y]),
        Function::Exp => exp([x, y]),
        Function::Log => log([x, y]),
        Function::Sinh => sinh([x, y]),
        Function::Cosh => cosh([x, y]),
        Function::Tanh => tanh([x, y]),
        Function::Sin => swapped(sinh([y, x])),
        Function::Cos => cosh([-y, x]),
        Function::Tan => swapped(tanh([y, x])),
        Function::Asin => Arcs::of([x, y]).asin(),
        Function::Acos => Arcs::of([x, y]).acos(),
        Function::Atan => swapped(atanh([y, x])),
        Function::Asinh => swapped(Arcs::of([y, x]).asin()),
        Function::Acosh => Arcs::of([x, y]).acosh(),
        Function::Atanh => atanh([x, y]),
        // The verifier refuses the rest.
        _ => [f64::NAN.like(x); 2],
    })
}

fn parts(z: Number) -> Complex {
    [z.unary(Unary::Re), z.unary(Unary::Im)]
}

fn join([re, im]: Complex) -> Number {
    re.binary(Binary::Complex, im)
}

fn is_infinite([x, y]: Complex) -> Number {
    x.is_infinite() | y.is_infinite()
}

fn is_zero([x, y]: Complex) -> Number {
    x.eq(0.0) & y.eq(0.0)
}

fn plain_quotient<'a>([a, b]: Complex<'a>, [c, d]: Complex<'a>) -> Complex<'a> {
    [a * c + b * d, b * c - a * d].map(|part| part / (c.square() + d.square()))
}

fn divide<'a>(z: Complex<'a>, w: Complex<'a>) -> Number<'a> {
    let careful = join(careful_quotient(z, w));
    if careful.has_library() {
        return careful;
    }
    let (above, below) = (Scaling::of(z[0], z[1]), Scaling::of(w[0], w[1]));
    let unusual = above.huge | (above.tiny & !is_zero(z)) | below.huge | below.tiny;
    join(plain_quotient(z, w)).unless_rarely(unusual | is_infinite(z) | is_infinite(w), careful)
}

fn careful_quotient<'a>(z: Complex<'a>, w: Complex<'a>) -> Complex<'a> {
    let width = z[0].fraction_bits();
    let bias = z[0].exponent_bias();
    let one = 1.0.like(z[0]);
    // An infinite operand keeps only its direction, and leaves the size of the result to a factor.
    let direction =
        |v: Complex<'a>| v.map(|x| x.unless(is_infinite(v), x.is_infinite().select(one, 0.0).times_sign(x)));
    let size = |[x, y]: Complex<'a>| x.abs().at_least(y.abs());
    let (above, below) = (direction(z), direction(w));
    // The divisor is scaled to about 1. The dividend moves only at the ends of the range, to keep a small part.
    let power = size(below).at_least(two_to(1 - bias)).at_most(two_to(bias - 1)).leading(1);
    let inverse = (two_to(bias).like(one).bits() - power.bits()).real();
    let (huge, tiny) = (size(above).gt(two_to(bias - 4)), size(above).lt(two_to(2 * width - bias)));
    let lift = |sign: i64| one.unless(huge, two_to(-4 * sign)).unless(tiny, two_to(2 * width * sign));
    let factor = lift(-1).unless(is_infinite(z), f64::INFINITY) * one.unless(is_infinite(w), 0.0);
    let quotient = plain_quotient(above.map(|x| x * lift(1)), below.map(|x| x * inverse));
    [0, 1].map(|i| (quotient[i] * inverse * factor).unless(is_zero(w), z[i].times_sign(w[0]) * f64::INFINITY))
}

fn sqrt([x, y]: Complex) -> Complex {
    let scaling = Scaling::of(x, y);
    let larger = (0.5 * (scaling.apply(x).abs() + scaling.length(x, y))).sqrt() * scaling.choose(x, |n| two_to(-n / 2));
    let smaller = (y.abs() / (larger + larger)).unless(larger.eq(0.0), 0.0);
    let [larger, smaller] = [larger, smaller].map(|part| part.unless(y.is_infinite(), f64::INFINITY));
    [x.lt(0.0).select(smaller, larger), x.lt(0.0).select(larger, smaller).times_sign(y)]
}

/// `e^x · factor`, halved if `halve` is set. The product may be finite long after `e^x` alone overflows.
fn grow<'a>(x: Number<'a>, factor: Number<'a>, halve: bool) -> Number<'a> {
    const REACH: f64 = 64.0;
    let beyond = x.gt(Exponential::limit(x));
    let growth = Exponential::of_any(x.unless(beyond, x - REACH));
    let [first, second] = if halve { growth.halved() } else { growth }.factors();
    (1.0 + growth.excess) * first * factor * second * 1.0.like(x).unless(beyond, REACH.exp())
}

fn exp([x, y]: Complex) -> Complex {
    let [re, im] = [cos(y), sin(y)].map(|factor| grow(x, factor, false));
    let lost = x.is_infinite() & !y.is_finite();
    [re.unless(lost, x.at_least(0.0)), im.unless(lost & x.lt(0.0), 0.0).unless(y.eq(0.0), y)]
}

fn log_abs([x, y]: Complex) -> Number {
    let scaling = Scaling::of(x, y);
    let norm = (Pair::square_of(scaling.apply(x)) + Pair::square_of(scaling.apply(y))).normalised();
    let log = 0.5 * logarithm::log_of_pair(norm) + scaling.choose(x, |n| -n as f64 * LN_2);
    log.unless(is_infinite([x, y]), f64::INFINITY)
}

fn log([x, y]: Complex) -> Complex {
    [log_abs([x, y]), atan2(y, x)]
}

fn pow<'a>(z: Complex<'a>, w: Complex<'a>) -> Complex<'a> {
    let ([a, b], [c, d]) = (log(z), w);
    let [re, im] = exp([a * c - b * d, a * d + b * c]);
    [re.unless(is_zero(w), 1.0), im.unless(is_zero(w), 0.0)]
}

/// `sinh(x) p` and `cosh(x) q`. An exact zero wins over an infinity or a NaN.
fn hyperbolic_products<'a>(x: Number<'a>, p: Number<'a>, q: Number<'a>) -> [Number<'a>; 2] {
    let a = x.abs();

    let product = |near: Number<'a>, factor: Number<'a>| {
        let product = (near * factor).unless(a.gt(20.0), grow(a, factor, true));
        product.unless(factor.eq(0.0), factor)
    };
    [
        product(exponential::sinh(a), p).unless(x.eq(0.0) & p.is_nan(), 0.0).times_sign(x),
        product(exponential::cosh(a), q),
    ]
}

fn sinh([x, y]: Complex) -> Complex {
    let [re, im] = hyperbolic_products(x, cos(y), sin(y));
    [re.unless(x.is_infinite() & !y.is_finite(), x), im]
}

fn cosh([x, y]: Complex) -> Complex {
    let [im, re] = hyperbolic_products(x, sin(y), cos(y));
    [re.unless(x.is_infinite() & !y.is_finite(), f64::INFINITY), im]
}

fn tanh([x, y]: Complex) -> Complex {
    let sinh = exponential::sinh(x);
    let product = sin(y) * cos(y);
    let divisor = sinh.square() + cos(y).square();
    let flat = x.abs().gt(20.0) & (y.is_finite() | x.is_infinite());
    let re = (sinh * exponential::cosh(x) / divisor).unless(flat, 1.0.like(x).times_sign(x));
    let im = (product / divisor).unless(flat, 4.0 * product * exponential::exp(-2.0 * x.abs()));
    [re.unless(x.eq(0.0), x), im.unless(x.is_infinite() & !y.is_finite(), 0.0).unless(y.eq(0.0), y)]
}

/// The terms that the inverse sine and cosine share. They follow Kahan's forms in `sqrt(1 - z)` and `sqrt(1 + z)`,
/// which never cancel.
struct Arcs<'a> {
    z: Complex<'a>,
    minus: Complex<'a>,
    plus: Complex<'a>,
    /// Whether `z` is so large that 1 is negligible beside it.
    far: Number<'a>,
    /// The magnitude of the result's imaginary part.
    height: Number<'a>,
}

fn is_far([x, y]: Complex) -> Number {
    x.abs().gt(x.large().powi(2)) | y.abs().gt(x.large().powi(2))
}

impl<'a> Arcs<'a> {
    fn of(z @ [x, y]: Complex<'a>) -> Self {
        let minus = sqrt([1.0 - x, -y]);
        let plus = sqrt([1.0 + x, y]);
        let far = is_far(z);
        let height = logarithm::asinh((minus[0] * plus[1] - minus[1] * plus[0]).abs()).unless(far, log_abs(z) + LN_2);
        Self { z, minus, plus, far, height }
    }

    fn asin(&self) -> Complex<'a> {
        let Self { z: [x, y], minus, plus, far, height } = *self;
        let re = atan2(x, (minus[0] * plus[0] - minus[1] * plus[1]).unless(far, y.abs()));
        [re.unless(x.eq(0.0), x), height.times_sign(y)]
    }

    fn acos(&self) -> Complex<'a> {
        let Self { z: [x, y], minus, plus, far, height } = *self;
        let angle = atan2(minus[0].unless(far, y.abs()), plus[0].unless(far, x));
        [far.select(angle, angle + angle).unless(x.eq(0.0), FRAC_PI_2), -height.times_sign(y)]
    }

    fn acosh(&self) -> Complex<'a> {
        [self.height, self.acos()[0].times_sign(self.z[1])]
    }
}

fn atanh(z @ [x, y]: Complex) -> Complex {
    let a = x.abs();
    let b = y.abs();
    let far = is_far(z);
    // Beside the pole the square of `y` may underflow.
    let pole = a.eq(1.0) & b.lt(1.0 / x.large());
    let re = 0.25 * logarithm::log1p(4.0 * a / ((1.0 - a).square() + b.square()));
    let re = re.unless(pole, 0.5 * (LN_2 - logarithm::log(b))).unless(far, a / hypot(x, y) / hypot(x, y));
    let im = 0.5 * atan2(b + b, (1.0 - a) * (1.0 + a) - b.square());
    [
        re.unless(is_infinite(z) | x.eq(0.0), 0.0).times_sign(x),
        im.unless(far & !y.is_nan() & (is_infinite(z) | !x.is_nan()), FRAC_PI_2).times_sign(y),
    ]
}
