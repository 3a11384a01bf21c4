//! Routines: operations on whole arrays, such as transforms and solves, that would be slow as an expression for each
//! element.

use serde::{Deserialize, Serialize};

use super::names::{Range, Value};
use super::types::Type;

/// An operation on whole arrays. Stored kernels encode variants by position: add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Routine {
    Fft,
    /// Scaled by one over the number of points, as is `InverseRealFft`.
    InverseFft,
    /// Keeps the first `n/2 + 1` of the first dimension.
    RealFft,
    InverseRealFft,
    /// The lower factor, computed from the lower triangle. If the matrix is not positive definite, some element of the
    /// factor's diagonal is not above zero.
    Cholesky,
    /// `x` of `a x = b`, from one triangle of `a`.
    SolveLower,
    SolveUpper,
    /// The operand's elements in the same order, computed once. It occurs in a product with a structured matrix, which
    /// native code can only multiply densely.
    Reshape,
}

impl Routine {
    pub const ALL: [Self; 8] = [
        Self::Fft,
        Self::InverseFft,
        Self::RealFft,
        Self::InverseRealFft,
        Self::Cholesky,
        Self::SolveLower,
        Self::SolveUpper,
        Self::Reshape,
    ];

    pub fn is_transform(self) -> bool {
        matches!(self, Self::Fft | Self::InverseFft | Self::RealFft | Self::InverseRealFft)
    }

    /// The type and rank of the result, given each operand's, or `None` if the routine does not take those operands. A
    /// reshape's result may have any rank.
    pub fn result(self, rank: usize, operands: &[(Type, usize)]) -> Option<(Type, usize)> {
        let &(ty, dims) = operands.first()?;
        let is_matrix = rank == 2 && dims == 2 && ty.part().is_real();
        let is_batch = operands.len() == 1 && (1..=dims.min(3)).contains(&rank);
        let (is_taken, result) = match self {
            Self::Fft | Self::InverseFft => (is_batch && ty.is_complex(), ty),
            Self::RealFft if ty.is_real() => (is_batch, ty.complex()),
            Self::RealFft => return None,
            Self::InverseRealFft => (is_batch && ty.is_complex(), ty.part()),
            Self::Cholesky => (is_matrix && operands.len() == 1, ty),
            Self::SolveLower | Self::SolveUpper => (is_matrix && operands == [(ty, 2); 2], ty),
            Self::Reshape => (operands.len() == 1 && ty.part().is_real(), ty),
        };
        is_taken.then_some((result, dims))
    }
}

/// A routine applied to its operands. The operands use only the variables of their own ranges.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Apply {
    pub routine: Routine,
    /// How many leading dimensions the routine works on. The other dimensions are a batch.
    pub rank: u8,
    /// Each operand, as some ranges and its element at each of their points.
    pub operands: Vec<(Vec<Range>, Value)>,
    pub result: Vec<Range>,
}

impl Apply {
    /// The ranges of each operand, and then of the result.
    pub fn shapes(&self) -> impl Iterator<Item = &[Range]> {
        self.operands.iter().map(|(over, _)| &over[..]).chain([&self.result[..]])
    }

    pub fn ranges(&self) -> impl Iterator<Item = &Range> {
        self.shapes().flatten()
    }

    pub(crate) fn ranges_mut(&mut self) -> impl Iterator<Item = &mut Range> {
        self.operands.iter_mut().flat_map(|(over, _)| over).chain(&mut self.result)
    }
}
