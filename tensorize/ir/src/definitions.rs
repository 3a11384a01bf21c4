//! What each routine computes, straight from its definition. Only the interpreters use these slow sums.

use std::f64::consts::TAU;
use std::ops::Range;

use itertools::Itertools;
use num_complex::Complex64;

use crate::expression::Routine;

impl Routine {
    /// The result with these `extents`. The routine works on the first `rank` dimensions.
    pub fn by_definition(self, rank: u8, mut operands: Vec<Table>, extents: Vec<usize>) -> Table {
        let rank = usize::from(rank);
        let last = operands.remove(operands.len() - 1);
        let mut result = Table { elements: vec![Complex64::ZERO; extents.iter().product()], extents };
        let n = result.extents.first().copied().unwrap_or(1);
        let columns = result.extents.get(1).copied().unwrap_or(1);
        match self {
            Routine::Reshape => result.elements.iter_mut().zip(last.elements).for_each(|(to, from)| *to = from),
            Routine::Cholesky => {
                for (j, i) in (0..n).flat_map(|j| (j..n).map(move |i| (j, i))) {
                    let known: Complex64 = (0..j).map(|k| result.at(&[i, k]) * result.at(&[j, k]).conj()).sum();
                    let left = last.at(&[i, j]) - known;
                    result.elements[i + n * j] = if i == j { left.re.sqrt().into() } else { left / result.at(&[j, j]) };
                }
            }
            Routine::SolveLower | Routine::SolveUpper => {
                let row = |step| if self == Routine::SolveLower { step } else { n - 1 - step };
                for (j, step) in (0..columns).cartesian_product(0..n) {
                    let a = &operands[0];
                    let i = row(step);
                    let known: Complex64 = (0..step).map(row).map(|k| a.at(&[i, k]) * result.at(&[k, j])).sum();
                    result.elements[i + n * j] = (last.at(&[i, j]) - known) / a.at(&[i, i]);
                }
            }
            _ => {
                let is_inverse = matches!(self, Routine::InverseFft | Routine::InverseRealFft);
                let lengths = &if is_inverse { &result } else { &last }.extents[..rank];
                let element = |to: Vec<usize>| -> Complex64 {
                    let term = |from: Vec<usize>| {
                        let turns =
                            (0..rank).map(|dim| (from[dim] * to[dim] % lengths[dim]) as f64 / lengths[dim] as f64);
                        // An element of half a spectrum stands for its mirror image too.
                        let is_paired = self == Routine::InverseRealFft && !(2 * from[0]).is_multiple_of(n);
                        let weight = if is_paired { 2.0 } else { 1.0 };
                        let angle = turns.sum::<f64>() * if is_inverse { TAU } else { -TAU };
                        last.at(&[&from, &to[rank..]].concat()) * Complex64::from_polar(weight, angle)
                    };
                    let sum: Complex64 = points(last.extents[..rank].iter().copied()).map(term).sum();
                    if is_inverse { sum / lengths.iter().product::<usize>() as f64 } else { sum }
                };
                result.elements = points(result.extents.iter().copied()).map(element).collect();
            }
        }
        result
    }
}

/// An operand or the result of a routine, in array element order. Reals are held as complex numbers.
pub struct Table {
    pub extents: Vec<usize>,
    pub elements: Vec<Complex64>,
}

impl Table {
    /// The element at `subscripts`, or zero past the table's end.
    pub fn at(&self, subscripts: &[usize]) -> Complex64 {
        let pairs = subscripts.iter().zip(&self.extents).rev();
        let position = pairs.fold(0_usize, |outer, (at, extent)| outer.wrapping_mul(*extent).wrapping_add(*at));
        self.elements.get(position).copied().unwrap_or_default()
    }
}

/// Every point of an array with these extents, in array element order.
pub fn points<N>(extents: impl DoubleEndedIterator<Item = N>) -> impl Iterator<Item = Vec<N>>
where
    N: Copy + Default,
    Range<N>: Iterator<Item = N>,
{
    extents.rev().map(|extent| N::default()..extent).multi_cartesian_product().update(|point| point.reverse())
}
