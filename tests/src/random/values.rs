//! What the generator knows about the values in a region.

use std::array;
use std::fmt::{self, Display, Formatter};

/// A region is called at most this often. Calls that are not made repeat the first one's values.
pub const CALLS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Integer,
    Real,
    Complex,
    Logical,
}

/// An intrinsic Fortran type, such as `real(8)`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Type {
    pub class: Class,
    pub kind: u8,
}

impl Class {
    /// The kinds to pick from. A kind is repeated to make it more likely.
    pub fn kinds(self) -> &'static [u8] {
        match self {
            Self::Integer | Self::Logical => &[1, 2, 4, 4, 4, 8],
            Self::Real | Self::Complex => &[4, 8],
        }
    }

    pub fn name(self) -> &'static str {
        ["integer", "real", "complex", "logical"][self as usize]
    }
}

impl Type {
    /// The type as part of an identifier, such as `real8`.
    pub fn tag(self) -> String {
        format!("{}{}", self.class.name(), self.kind)
    }

    /// A constant of this type. A logical is true if `value` is odd.
    pub fn literal(self, value: i64) -> String {
        let kind = self.kind;
        match self.class {
            Class::Integer => format!("({value}_{kind})"),
            Class::Real => format!("({value}.0_{kind})"),
            Class::Complex => format!("({value}.0_{kind}, 1.0_{kind})"),
            Class::Logical => format!(".{}._{kind}", value % 2 != 0),
        }
    }

    /// Whether this type represents every value of `magnitude` exactly, with room to add a small constant.
    pub fn holds(self, magnitude: Magnitude) -> bool {
        let bits = match self.class {
            Class::Integer => 8 * i32::from(self.kind) - 2,
            Class::Real | Class::Complex => [22, 51][usize::from(self.kind == 8)],
            Class::Logical => return true,
        };
        magnitude.most * 2f64.powf(magnitude.fraction_bits) <= 2f64.powi(bits)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}({})", self.class.name(), self.kind)
    }
}

/// The values that an expression may have: multiples of `2^-fraction_bits` no larger in size than `most`.
/// The size of a complex number is `|re| + |im|`.
#[derive(Clone, Copy)]
pub struct Magnitude {
    pub most: f64,
    pub fraction_bits: f64,
}

impl Magnitude {
    pub fn whole(most: f64) -> Self {
        Self { most: most.max(1.0), fraction_bits: 0.0 }
    }

    pub fn either(self, other: Self) -> Self {
        Self { most: self.most.max(other.most), fraction_bits: self.fraction_bits.max(other.fraction_bits) }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { most: self.most + other.most, ..self.either(other) }
    }

    pub fn times(self, other: Self) -> Self {
        Self { most: self.most * other.most, fraction_bits: self.fraction_bits + other.fraction_bits }
    }

    pub fn sum_of(self, count: i64) -> Self {
        self.times(Self::whole(count as f64))
    }

    pub fn product_of(self, count: i64) -> Self {
        Self { most: self.most.powf(count as f64), fraction_bits: self.fraction_bits * count as f64 }
    }

    /// The magnitude of `iand`, `ior`, `ieor` or `not` of integers that have this magnitude.
    pub fn mixed_bits(self) -> Self {
        Self::whole((self.most + 1.0).log2().ceil().exp2())
    }
}

/// Fortran text, and the values that it may have.
#[derive(Clone)]
pub struct Expression {
    pub text: String,
    pub magnitude: Magnitude,
}

impl Display for Expression {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// A default integer expression, and its value in each call.
#[derive(Clone)]
pub struct Number {
    /// `None` for a constant.
    pub text: Option<String>,
    pub values: [i64; CALLS],
}

impl Number {
    pub fn constant(&self) -> Option<i64> {
        self.text.is_none().then_some(self.values[0])
    }

    pub fn least(&self) -> i64 {
        self.values.into_iter().fold(i64::MAX, i64::min)
    }

    pub fn most(&self) -> i64 {
        self.values.into_iter().fold(i64::MIN, i64::max)
    }

    pub fn plus(&self, other: impl Into<Self>) -> Self {
        self.combine(other.into(), '+', 0, |a, b| a + b)
    }

    pub fn minus(&self, other: impl Into<Self>) -> Self {
        self.combine(other.into(), '-', 0, |a, b| a - b)
    }

    pub fn times(&self, other: impl Into<Self>) -> Self {
        self.combine(other.into(), '*', 1, |a, b| a * b)
    }

    fn combine(&self, other: Self, sign: char, identity: i64, apply: fn(i64, i64) -> i64) -> Self {
        if other.constant() == Some(identity) {
            return self.clone();
        }
        let text = (self.text.is_some() || other.text.is_some()).then(|| format!("({self}{sign}{other})"));
        Self { text, values: array::from_fn(|call| apply(self.values[call], other.values[call])) }
    }
}

impl From<i64> for Number {
    fn from(value: i64) -> Self {
        Self { text: None, values: [value; CALLS] }
    }
}

impl From<&Number> for Number {
    fn from(number: &Number) -> Self {
        number.clone()
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values
    }
}

impl Display for Number {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match &self.text {
            Some(text) => f.write_str(text),
            None if self.values[0] < 0 => write!(f, "({})", self.values[0]),
            None => write!(f, "{}", self.values[0]),
        }
    }
}

/// The number of elements.
pub fn size(shape: &[Number]) -> Number {
    shape.iter().fold(1.into(), |size, extent| extent.times(size))
}

/// An upper bound on the number of elements in any call. Empty dimensions count as 1, so that the bound also holds for
/// any subset of the dimensions.
pub fn points(shape: &[Number]) -> i64 {
    shape.iter().map(|extent| extent.most().max(1)).product()
}
