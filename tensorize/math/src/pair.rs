//! Unevaluated sums of two reals, which carry about half as many bits again as one.
//!
//! Heads come only from exact products, so contraction cannot upset the error terms.

use std::ops;

use crate::number::{Number, Operand};

/// The exact sum of `head` and a smaller `tail`.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub head: Number<'a>,
    pub tail: Number<'a>,
}

impl<'a> From<Number<'a>> for Pair<'a> {
    /// Splits `x`, leaving a head that is short enough to multiply.
    fn from(x: Number<'a>) -> Self {
        let head = x.leading((x.fraction_bits() + 1) / 2);
        Self { head, tail: x - head }
    }
}

impl<'a> Pair<'a> {
    pub fn constant(pieces: &[f64], like: Number<'a>) -> Self {
        Self { head: pieces[0].like(like), tail: pieces[1].like(like) }
    }

    /// Exactly `a + b`.
    pub fn sum(a: Number<'a>, b: impl Operand<'a>) -> Self {
        let head = a + b;
        let from_b = head - a;
        Self { head, tail: (a - (head - from_b)) + (b.like(a) - from_b) }
    }

    /// Exactly `a + b`, where `a` is zero or the larger in magnitude.
    pub fn ordered_sum(a: Number<'a>, b: Number<'a>) -> Self {
        let head = a + b;
        Self { head, tail: (a - head) + b }
    }

    pub fn plus(self, other: impl Operand<'a>) -> Self {
        Self::sum(self.head, other).plus_small(self.tail)
    }

    pub fn plus_small(self, small: Number<'a>) -> Self {
        Self { head: self.head, tail: self.tail + small }
    }

    pub fn rounded(self) -> Number<'a> {
        self.head + self.tail
    }

    pub fn normalised(self) -> Self {
        Self::ordered_sum(self.head, self.tail)
    }

    pub fn unless(self, condition: Number<'a>, other: Self) -> Self {
        Self { head: self.head.unless(condition, other.head), tail: self.tail.unless(condition, other.tail) }
    }

    /// The same value with a head that is short enough to multiply.
    pub fn shortened(self) -> Self {
        let head = Self::from(self.rounded()).head;
        Self { head, tail: (self.head - head) + self.tail }
    }

    /// The product of two pairs whose heads are short already.
    pub fn short_product(self, other: Self) -> Self {
        Self { head: self.head * other.head, tail: self.head * other.tail + self.tail * other.rounded() }
    }

    /// `x^2`, to twice the precision of `x`.
    pub fn square_of(x: Number<'a>) -> Self {
        let Self { head, tail } = x.into();
        Self::ordered_sum(head.square(), tail * (head + head)).plus_small(tail.square())
    }
}

impl ops::Neg for Pair<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        Self { head: -self.head, tail: -self.tail }
    }
}

impl ops::Add for Pair<'_> {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        self.plus(other.head).plus_small(other.tail)
    }
}

impl ops::Mul for Pair<'_> {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        self.shortened().short_product(other.shortened())
    }
}

impl ops::Div for Pair<'_> {
    type Output = Self;
    fn div(self, other: Self) -> Self {
        let head = Self::from(self.rounded() / other.rounded()).head;
        let by = other.shortened();
        Self { head, tail: ((self.head - head * by.head) + self.tail - head * by.tail) / other.rounded() }
    }
}
