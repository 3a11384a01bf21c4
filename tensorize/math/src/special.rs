//! The error and gamma functions.

use crate::exponential::Exponential;
use crate::logarithm::long_log;
use crate::number::{Number, Operand, two_to};
use crate::pair::Pair;
use crate::tables;
use fxla_ir::Unary;

pub fn erf(x: Number) -> Number {
    // The eighth root of erfc is tame enough for one polynomial, which saves an exponential.
    let root = (x.abs().at_most(x.by_precision(4.0, 6.0)) - 1.0).polynomial(x.table(&tables::ERF_TAIL));
    let far = (1.0 - root.square().square().square()).times_sign(x);
    far.unless(x.abs().lt(1.0), x + x * x.square().polynomial(x.table(&tables::ERF)))
}

pub fn erfc(x: Number) -> Number {
    let a = x.abs().at_most(x.by_precision(10.5, 28.0));
    let t = a / (a + 4.0);
    let excess = t * (t - 0.5).polynomial(x.table(&tables::ERFC));
    let gaussian = Exponential::of_pair(-Pair::square_of(a));
    let product = 1.0 + (gaussian.excess + (excess + excess * gaussian.excess));
    let tail = gaussian.scale(product / (1.0 + 2.0 * a));
    tail.unless(x.lt(0.0), 2.0 - tail)
}

/// `log(gamma(z))` for `z` from 8 up.
fn stirling(z: Pair) -> Pair {
    let inverse = 1.0 / z.head;
    let offset = Pair::constant(tables::STIRLING_OFFSET, inverse);
    (z.plus(-0.5) * long_log_of_pair(z).plus(-1.0) + offset)
        .plus(inverse * inverse.square().polynomial(tables::STIRLING))
}

fn long_log_of_pair(x: Pair) -> Pair {
    let x = x.normalised();
    long_log(x.head).plus_small(x.tail / x.head).normalised()
}

/// `|sin(pi x)| / pi`.
fn sine_of_half_turns(x: Number) -> Pair {
    let r = Pair::from((x - x.unary(Unary::RoundEven)).abs());
    let angle = r * Pair::constant(tables::PI, x);
    let z = angle * angle;
    let rest = Pair::from(z.rounded().polynomial(tables::SINC));
    let series = [-72.0, 3024.0, -60480.0, 362880.0].into_iter().fold(rest, |sum, c| (sum * z).plus(c));
    r * series / 362880.0.like(x).into()
}

/// `log |gamma(x)|` to within `2^-58` or 62 bits, for a double that is no pole. Not a number if it overflows.
fn long_log_gamma(x: Number) -> Pair {
    let a = x.abs();
    let one = Pair::from(1.0.like(x));
    // gamma(a) = gamma(a + 8) / (a (a + 1) ... (a + 7)), with the factors taken in pairs from both ends.
    let far = a.ge(8.0);
    let ends = Pair::from(a) * Pair::sum(a, 7.0);
    let rising = (ends * ends.plus(6.0) * (ends.plus(10.0) * ends.plus(12.0))).unless(far, one);
    let shifted = stirling(Pair::sum(a, 8.0.like(x).unless(far, 0.0)));
    // |gamma(-a)| = pi / (a |sin(pi a)| gamma(a)).
    let tiny = a.lt(two_to(-70));
    let reflected = x.lt(0.0) & !tiny;
    let divisor = rising.unless(reflected, rising / (Pair::from(a) * sine_of_half_turns(a)));
    let log = -long_log_of_pair(divisor.unless(tiny, a.into()));
    let log = (shifted + log).unless(tiny, log);
    log.unless(reflected, -log)
}

/// `x` must be a double.
pub fn gamma(x: Number) -> Number {
    let log = long_log_gamma(x).normalised();
    let magnitude = Exponential::of_any_pair(log, log.head).value().unless(x.gt(200.0), f64::INFINITY);
    let negative = x.lt(0.0) & !(x.unary(Unary::Floor) * 0.5).is_whole();
    magnitude.unless(negative, -magnitude).unless(x.lt(0.0) & x.is_whole(), f64::NAN).unless(x.eq(0.0), 1.0 / x)
}

/// `x` must be a double.
pub fn log_gamma(x: Number) -> Number {
    let mut log = long_log_gamma(x).rounded();
    for (zero, coefficients) in [(1.0, tables::LOG_GAMMA_AT_1), (2.0, tables::LOG_GAMMA_AT_2)] {
        let t = x - zero;
        log = log.unless(t.abs().lt(0.0625), t * t.polynomial(coefficients));
    }
    let infinite = (x.le(0.0) & x.is_whole()) | (x.gt(2.0) & log.is_nan());
    log.unless(infinite, f64::INFINITY).unless(x.eq(1.0), 0.0)
}
