//! Operations on whole arrays that no expression of single elements does fast: what they take, and what they mean.

use std::f64::consts::TAU;

use itertools::Itertools;
use num_complex::Complex64;
use serde::{Deserialize, Serialize};

use crate::{Graph, Op, Range, Store, Type, Value};

/// Stored kernels encode variants by position: add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Routine {
    Fft,
    /// Scaled by one over the number of points, as is `InverseRealFft`.
    InverseFft,
    /// Keeps the first `n/2 + 1` of the first dimension.
    RealFft,
    InverseRealFft,
    /// The lower factor, from the lower triangle. Unless the matrix is positive definite, some of its diagonal is not
    /// above zero.
    Cholesky,
    /// `x` of `a x = b`, from one triangle of `a`.
    SolveLower,
    SolveUpper,
    /// The same elements in the same order, computed once. It stands in a product with a structured matrix, which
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

    /// The type and rank of the result, if it takes operands of these. A reshape's result may have any rank.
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

/// A routine and its operands. It uses no variable that it does not bind.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Apply {
    pub routine: Routine,
    /// How many leading dimensions it works on. The others are a batch.
    pub rank: u8,
    /// Each as its element at each point of some ranges.
    pub operands: Vec<(Vec<Range>, Value)>,
    pub result: Vec<Range>,
}

impl Apply {
    /// The ranges of each operand, and then of the result.
    pub(crate) fn shapes(&self) -> impl Iterator<Item = &[Range]> {
        self.operands.iter().map(|(over, _)| &over[..]).chain([&self.result[..]])
    }

    pub fn ranges(&self) -> impl Iterator<Item = &Range> {
        self.shapes().flatten()
    }

    /// The element of its result at each point of `over`.
    pub(crate) fn element_over(self, graph: &mut Graph, over: &[Range]) -> Value {
        let here = over.iter().map(|range| graph.index(range.var)).collect();
        let of = graph.insert(Op::Apply(Box::new(self)));
        graph.insert(Op::Element(of, here))
    }

    pub(crate) fn ranges_mut(&mut self) -> impl Iterator<Item = &mut Range> {
        self.operands.iter_mut().flat_map(|(over, _)| over).chain(&mut self.result)
    }

    /// The type and rank of its result, if its operands are right.
    pub(crate) fn signature(&self, graph: &Graph) -> Option<(Type, usize)> {
        let operands = self.operands.iter().map(|(over, element)| (graph.ty(*element), over.len())).collect_vec();
        self.routine.result(self.rank.into(), &operands)
    }

    /// What a store takes its value from, and where, if that is all it does.
    pub(crate) fn of<'a>(graph: &'a Graph, store: &Store) -> Option<(&'a Self, &'a [Value])> {
        let Op::Element(of, at) = graph.op(store.value) else { return None };
        let Op::Apply(apply) = graph.op(*of) else { return None };
        (apply.routine != Routine::Reshape && store.mask.is_none()).then_some((apply, at))
    }

    /// The result by its definition, for the interpreter.
    pub(crate) fn reference(&self, mut operands: Vec<Table>, extents: Vec<usize>) -> Table {
        let (rank, last) = (usize::from(self.rank), operands.remove(operands.len() - 1));
        let mut result = Table { elements: vec![Complex64::ZERO; extents.iter().product()], extents };
        let (n, columns) = (result.extents.first().copied().unwrap_or(1), result.extents.get(1).copied().unwrap_or(1));
        match self.routine {
            Routine::Reshape => result.elements.iter_mut().zip(last.elements).for_each(|(to, from)| *to = from),
            Routine::Cholesky => {
                for (j, i) in (0..n).flat_map(|j| (j..n).map(move |i| (j, i))) {
                    let known: Complex64 = (0..j).map(|k| result.at(&[i, k]) * result.at(&[j, k]).conj()).sum();
                    let left = last.at(&[i, j]) - known;
                    result.elements[i + n * j] = if i == j { left.re.sqrt().into() } else { left / result.at(&[j, j]) };
                }
            }
            Routine::SolveLower | Routine::SolveUpper => {
                let row = |step| if self.routine == Routine::SolveLower { step } else { n - 1 - step };
                for (j, step) in (0..columns).cartesian_product(0..n) {
                    let (a, i) = (&operands[0], row(step));
                    let known: Complex64 = (0..step).map(row).map(|k| a.at(&[i, k]) * result.at(&[k, j])).sum();
                    result.elements[i + n * j] = (last.at(&[i, j]) - known) / a.at(&[i, i]);
                }
            }
            _ => {
                let is_inverse = matches!(self.routine, Routine::InverseFft | Routine::InverseRealFft);
                let lengths = &if is_inverse { &result } else { &last }.extents[..rank];
                let element = |to: Vec<usize>| -> Complex64 {
                    let term = |from: Vec<usize>| {
                        let turns =
                            (0..rank).map(|dim| (from[dim] * to[dim] % lengths[dim]) as f64 / lengths[dim] as f64);
                        // An element of half a spectrum stands for its mirror image too.
                        let is_paired = self.routine == Routine::InverseRealFft && !(2 * from[0]).is_multiple_of(n);
                        let weight = if is_paired { 2.0 } else { 1.0 };
                        let angle = turns.sum::<f64>() * if is_inverse { TAU } else { -TAU };
                        last.at(&[&from, &to[rank..]].concat()) * Complex64::from_polar(weight, angle)
                    };
                    let sum: Complex64 = points(&last.extents[..rank]).map(term).sum();
                    if is_inverse { sum / lengths.iter().product::<usize>() as f64 } else { sum }
                };
                result.elements = points(&result.extents).map(element).collect();
            }
        }
        result
    }
}

/// An array's elements in order.
pub(crate) struct Table {
    pub extents: Vec<usize>,
    pub elements: Vec<Complex64>,
}

impl Table {
    /// Zero beyond its end.
    pub fn at(&self, subscripts: &[usize]) -> Complex64 {
        let pairs = subscripts.iter().zip(&self.extents).rev();
        let position = pairs.fold(0_usize, |outer, (at, extent)| outer.wrapping_mul(*extent).wrapping_add(*at));
        self.elements.get(position).copied().unwrap_or_default()
    }
}

/// In array element order.
fn points(extents: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    extents.iter().rev().map(|extent| 0..*extent).multi_cartesian_product().update(|point| point.reverse())
}
