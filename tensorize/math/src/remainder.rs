//! The exact remainder of reals, which XLA would get from a call of `fmod` for each element.

use fxla_ir::{Binary, Type, Unary};

use crate::number::{Number, two_to};

/// A whole number of this many bits has exact products with both halves of a double.
const HALF_BITS: i64 = 26;

pub fn remainder<'a>(x: Number<'a>, y: Number<'a>) -> Number<'a> {
    let [dividend, divisor] = [x, y].map(|number| number.abs().convert(Type::F64));
    let quotient = (dividend / divisor).unary(Unary::Floor);
    let upper = quotient.leading(HALF_BITS);
    let head = divisor.leading(HALF_BITS);
    let take_away = |rest: Number<'a>, times: Number<'a>| match x.is_single() {
        true => rest - times * divisor,
        false => (rest - times * head) - times * (divisor - head),
    };
    let rest = take_away(take_away(dividend, upper), quotient - upper);
    // The division may have rounded up to a whole number.
    let rest = rest.unless(rest.lt(0.0), rest + divisor);
    let is_exact = quotient.lt(two_to(2 * HALF_BITS)) & (dividend + divisor).lt(two_to(1023));
    rest.convert(x.ty()).times_sign(x).unless_rarely(!is_exact, x.binary(Binary::Rem, y))
}
