//! The intrinsics that take a real apart into a fraction and an exponent, with the results of flang's runtime.

use fxla_ir::{Binary, Compare, Graph, Reducer, Type, Unary, Value};

/// The largest finite real of a type.
pub fn huge(ty: Type) -> f64 {
    if ty == Type::F32 { f32::MAX.into() } else { f64::MAX }
}

pub fn exponent(graph: &mut Graph, ty: Type, x: Value) -> Value {
    by_cases(graph, x, |graph, parts| Cases {
        usual: graph.convert(ty, parts.exponent),
        of_zero: graph.number(ty, 0),
        not_finite: graph.constant(Reducer::Min.identity(ty)),
    })
}

pub fn fraction(graph: &mut Graph, x: Value) -> Value {
    by_cases(graph, x, |_, parts| Cases { usual: parts.fraction, of_zero: x, not_finite: parts.nan })
}

pub fn scale(graph: &mut Graph, x: Value, by: Value) -> Value {
    by_cases(graph, x, |graph, Parts { format, fraction, exponent, .. }| {
        let by = clamp(graph, by, 4 * format.bias);
        let by = graph.convert(format.word, by);
        let total = graph.add(exponent, by);
        Cases { usual: format.join(graph, fraction, total), of_zero: x, not_finite: x }
    })
}

pub fn set_exponent(graph: &mut Graph, x: Value, exponent: Value) -> Value {
    by_cases(graph, x, |graph, Parts { format, fraction, nan, .. }| Cases {
        usual: format.join(graph, fraction, exponent),
        of_zero: x,
        not_finite: nan,
    })
}

pub fn spacing(graph: &mut Graph, x: Value) -> Value {
    by_cases(graph, x, |graph, Parts { format, exponent, nan, .. }| {
        let last_digit = graph.with(exponent, Binary::Sub, format.digits);
        let normal = graph.with(last_digit, Binary::Max, 1 - format.bias);
        let least = graph.number(format.word, 1 - format.bias);
        Cases { usual: format.two_to(graph, normal), of_zero: format.two_to(graph, least), not_finite: nan }
    })
}

/// `rrspacing`.
pub fn reciprocal_spacing(graph: &mut Graph, x: Value) -> Value {
    by_cases(graph, x, |graph, Parts { format, fraction, zero, nan, .. }| {
        let size = graph.unary(Unary::Abs, fraction);
        Cases { usual: graph.with(size, Binary::Mul, 1 << format.digits), of_zero: zero, not_finite: nan }
    })
}

/// A real taken apart, and two constants of its type.
struct Parts {
    format: Format,
    fraction: Value,
    exponent: Value,
    zero: Value,
    nan: Value,
}

/// An intrinsic's result for each class of argument.
struct Cases {
    usual: Value,
    of_zero: Value,
    not_finite: Value,
}

/// Takes `x` apart, and picks the one of `cases` that applies to `x`.
fn by_cases(graph: &mut Graph, x: Value, cases: impl FnOnce(&mut Graph, Parts) -> Cases) -> Value {
    let format = Format::of(graph.ty(x));
    let (fraction, exponent) = format.split(graph, x);
    let [zero, nan] = [0.0, f64::NAN].map(|number| graph.real(format.real, number));
    let size = graph.unary(Unary::Abs, x);
    let infinity = graph.real(format.real, f64::INFINITY);
    let is_zero = graph.compare(Compare::Eq, x, zero);
    let is_finite = graph.compare(Compare::Lt, size, infinity);
    let Cases { usual, of_zero, not_finite } = cases(graph, Parts { format, fraction, exponent, zero, nan });
    let finite = graph.select(is_zero, of_zero, usual);
    graph.select(is_finite, finite, not_finite)
}

/// The layout of a real's bits.
struct Format {
    real: Type,
    /// The integer of the same size.
    word: Type,
    /// The bits of the fraction, with the leading one, which is not stored.
    digits: i64,
    bias: i64,
}

impl Format {
    fn of(real: Type) -> Self {
        let (digits, bias) = if real == Type::F32 { (24, 127) } else { (53, 1023) };
        Self { real, word: Type::integer(real.bytes()), digits, bias }
    }

    /// The fraction and the exponent of a finite number other than zero. The fraction's size is at least a half and
    /// below one.
    fn split(&self, graph: &mut Graph, x: Value) -> (Value, Value) {
        let stored = self.digits - 1;
        let field = 2 * self.bias + 1;
        let size = graph.unary(Unary::Abs, x);
        let tiny = graph.real(self.real, 2_f64.powi(1 - self.bias as i32));
        let subnormal = graph.compare(Compare::Lt, size, tiny);
        let raised = graph.with(x, Binary::Mul, 1 << self.digits);
        let normal = graph.select(subnormal, raised, x);
        let bits = graph.bitcast(self.word, normal);
        let high = graph.with(bits, Binary::ShiftRightLogical, stored);
        let biased = graph.with(high, Binary::And, field);
        let [more, usual] = [self.digits, 0].map(|extra| graph.number(self.word, self.bias - 1 + extra));
        let bias = graph.select(subnormal, more, usual);
        let rest = graph.with(bits, Binary::And, !(field << stored));
        let fraction = graph.with(rest, Binary::Or, (self.bias - 1) << stored);
        (graph.bitcast(self.real, fraction), graph.sub(biased, bias))
    }

    /// `fraction` times two to the `exponent`. Scales in two halves, of which only the second can round.
    fn join(&self, graph: &mut Graph, fraction: Value, exponent: Value) -> Value {
        let exponent = clamp(graph, exponent, self.bias + self.digits + 2);
        let exponent = graph.convert(self.word, exponent);
        let half = graph.with(exponent, Binary::ShiftRightArithmetic, 1);
        [half, graph.sub(exponent, half)].into_iter().fold(fraction, |x, part| {
            let factor = self.two_to(graph, part);
            graph.mul(x, factor)
        })
    }

    /// A power of two that is a normal number.
    fn two_to(&self, graph: &mut Graph, exponent: Value) -> Value {
        let biased = graph.with(exponent, Binary::Add, self.bias);
        let bits = graph.with(biased, Binary::ShiftLeft, self.digits - 1);
        graph.bitcast(self.real, bits)
    }
}

fn clamp(graph: &mut Graph, n: Value, limit: i64) -> Value {
    let below = graph.with(n, Binary::Min, limit);
    graph.with(below, Binary::Max, -limit)
}
