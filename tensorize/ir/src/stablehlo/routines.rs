//! Routines as StableHLO's own operations. A tensor's dimensions are the reverse of Fortran's, so each matrix is
//! its transpose.

use itertools::Itertools;

use super::expression::Inputs;
use super::writer::{Tensor, Writer, integers};
use crate::passes::{Isolated, Matrix};
use crate::{Graph, Range, Routine, Scalar, Type};

/// Each of the routine's arrays is all of a temporary.
pub(super) fn write(graph: &Graph, isolated: &Isolated, out: &mut Writer, inputs: &mut Inputs) {
    let shape = |over: &[Range]| over.iter().rev().filter_map(|range| graph.as_int(range.extent)).collect_vec();
    let Some(((ty, over, place), operands)) = isolated.tensors.split_last() else { return };
    let unpack =
        |(ty, over, place): &(Type, Vec<Range>, Matrix)| unpack(out, &inputs.arrays[&place.array], *ty, &shape(over));
    let (operands, shape) = (operands.iter().map(unpack).collect_vec(), shape(over));
    let transform = |out: &mut Writer, kind: &str, whole: &[i64]| {
        let lengths = integers(&whole[whole.len() - usize::from(isolated.rank)..]);
        let rest = format!("{{fft_type = #stablehlo<fft_type {kind}>, fft_length = {lengths}}}");
        out.op("fft", &[&operands[0]], &rest, *ty, &shape)
    };
    let result = match isolated.routine {
        Routine::Fft => transform(out, "FFT", &shape),
        Routine::InverseFft => transform(out, "IFFT", &shape),
        Routine::RealFft => transform(out, "RFFT", &operands[0].shape),
        Routine::InverseRealFft => transform(out, "IRFFT", &shape),
        Routine::Cholesky => {
            let mut matrix = operands[0].clone();
            if ty.is_complex() {
                // LAPACK takes the diagonal to be real, and XLA does not.
                let [re, im] = parts(out, &matrix);
                let im = zero_unless(out, "NE", &im);
                matrix = out.op("complex", &[&re, &im], "", *ty, &shape);
            }
            out.op("cholesky", &[&matrix], "{lower = false}", *ty, &shape)
        }
        Routine::SolveLower | Routine::SolveUpper => {
            let rest = format!(
                "{{left_side = false, lower = {}, unit_diagonal = false, transpose_a = #stablehlo<transpose NO_TRANSPOSE>}}",
                isolated.routine == Routine::SolveUpper
            );
            out.op("triangular_solve", &[&operands[0], &operands[1]], &rest, *ty, &shape)
        }
        Routine::Reshape => unreachable!("a template makes plain stores of reshapes"),
    };
    let mut parts = if ty.is_complex() { parts(out, &result).to_vec() } else { vec![result] };
    if isolated.routine == Routine::Cholesky {
        // XLA leaves anything in the other triangle.
        parts.iter_mut().for_each(|part| *part = zero_unless(out, "GE", part));
    }
    let parts = parts.iter().map(|part| out.reshape(part, &[part.elements(), 1])).collect_vec();
    let together = out.concatenate(&parts, 1);
    inputs.arrays.insert(place.array, out.reshape(&together, &[together.elements()]));
}

fn unpack(out: &mut Writer, flat: &Tensor, ty: Type, shape: &[i64]) -> Tensor {
    if !ty.is_complex() {
        return out.reshape(flat, shape);
    }
    let [re, im] = [0, 1].map(|first| {
        let part = out.slice_last(flat, first, flat.elements() / 2, 2);
        out.reshape(&part, shape)
    });
    out.op("complex", &[&re, &im], "", ty, shape)
}

fn parts(out: &mut Writer, complex: &Tensor) -> [Tensor; 2] {
    ["real", "imag"].map(|part| out.op(part, &[complex], "", complex.ty.part(), &complex.shape))
}

/// Keeps the elements whose row compares so with their column.
fn zero_unless(out: &mut Writer, comparison: &str, matrix: &Tensor) -> Tensor {
    let position = |dim| out.op("iota", &[], &format!("{{iota_dimension = {dim} : i64}}"), Type::I64, &matrix.shape);
    let [column, row] = [0, 1].map(position);
    let (is_kept, zeros) =
        (out.compare(comparison, &row, &column), out.filled(Scalar::of(matrix.ty, 0), &matrix.shape));
    out.elementwise("select", &[&is_kept, matrix, &zeros])
}
