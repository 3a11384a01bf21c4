//! The scalar operators. Stored kernels encode variants by position: add new ones at the end. The text form uses
//! serde's name for each variant.

use serde::{Deserialize, Serialize};

/// An operator with one operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unary {
    Neg,
    /// Logical, or bit by bit.
    Not,
    /// Of an integer or a real; see [`Function::Hypot`] for a complex value.
    Abs,
    /// Of a real, correctly rounded.
    Sqrt,
    Floor,
    Ceil,
    /// To the nearest whole real, ties away from zero.
    Round,
    /// To the nearest whole real, ties to even.
    RoundEven,
    PopCount,
    LeadingZeros,
    Re,
    Im,
}

/// An operator with two operands of one type. Integer arithmetic wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Binary {
    Add,
    Sub,
    /// Complex values multiply by the schoolbook formula.
    Mul,
    /// Integers truncate, and give -1 when divided by zero. See [`Function::Divide`] for complex values.
    Div,
    /// Has the sign of the dividend, and is exact for reals. An integer's remainder by zero is that integer.
    Rem,
    /// For reals, a NaN loses to any number, and the first of two equal operands wins.
    Min,
    Max,
    And,
    Or,
    Xor,
    /// A count outside `0..bits` shifts every bit out.
    ShiftLeft,
    ShiftRightLogical,
    ShiftRightArithmetic,
    /// From real and imaginary parts.
    Complex,
}

/// A comparison. Integers compare as signed, and with a NaN only `Ne` holds. Complex values and `Bool` have only `Eq`
/// and `Ne`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compare {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

/// How a reduction combines its terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reducer {
    Sum,
    Product,
    /// Over reals, the result is a NaN only if no term is a number, as in an empty range.
    Min,
    Max,
    And,
    Or,
    Xor,
}

/// An elementary function, with the meaning that C gives it. The result has the type of the arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Function {
    // Real or complex.
    Exp,
    Log,
    Pow,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    // Real.
    Log10,
    Atan2,
    Hypot,
    Erf,
    Erfc,
    Gamma,
    LogGamma,
    // Complex.
    #[serde(rename = "complex_sqrt")]
    Sqrt,
    Divide,
}

impl Function {
    pub fn arity(self) -> usize {
        1 + usize::from(matches!(self, Self::Pow | Self::Atan2 | Self::Hypot | Self::Divide))
    }
}

impl Reducer {
    /// The operator that combines two terms.
    pub fn combiner(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Product => Binary::Mul,
            Self::Min => Binary::Min,
            Self::Max => Binary::Max,
            Self::And => Binary::And,
            Self::Or => Binary::Or,
            Self::Xor => Binary::Xor,
        }
    }
}
