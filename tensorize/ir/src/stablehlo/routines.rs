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
    let transform = |out: &mut Writer, kind: &str, from: &Tensor, whole: &[i64]| {
        let lengths = integers(&whole[whole.len() - usize::from(isolated.rank)..]);
        let rest = format!("{{fft_type = #stablehlo<fft_type {kind}>, fft_length = {lengths}}}");
        out.op("fft", &[from], &rest, *ty, &shape)
    };
    let result = match isolated.routine {
        Routine::Fft => transform(out, "FFT", &operands[0], &shape),
        Routine::InverseFft => transform(out, "IFFT", &operands[0], &shape),
        Routine::RealFft => transform(out, "RFFT", &operands[0], &operands[0].shape),
        Routine::InverseRealFft => {
            let spectrum = hermitian(out, &operands[0], isolated.rank.into(), shape[shape.len() - 1]);
            transform(out, "IRFFT", &spectrum, &shape)
        }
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

/// Drops from half a spectrum what no real signal of `length` has. The CPU's inverse ignores that part, but for cuFFT's
/// it is undefined. Only the zero and the Nyquist frequency of the last dimension can hold any.
fn hermitian(out: &mut Writer, half: &Tensor, rank: usize, length: i64) -> Tensor {
    if half.elements() == 0 {
        return half.clone();
    }
    let last = half.shape.len() - 1;
    let edge = |out: &mut Writer, frequency| {
        let plane = out.slice_last(half, frequency, 1, 1);
        let [re, im] = parts(out, &plane);
        let mean_with_mirror = |out: &mut Writer, part: Tensor, operation| {
            let two = out.filled(Scalar::of(part.ty, 2), &part.shape);
            let halved = out.elementwise("divide", &[&part, &two]);
            let mirror =
                (last + 1 - rank..last).fold(halved.clone(), |tensor, dim| negate_frequencies(out, &tensor, dim));
            out.elementwise(operation, &[&halved, &mirror])
        };
        let [re, im] = match rank {
            1 => [re, out.filled(Scalar::of(im.ty, 0), &im.shape)],
            _ => [mean_with_mirror(out, re, "add"), mean_with_mirror(out, im, "subtract")],
        };
        out.op("complex", &[&re, &im], "", plane.ty, &plane.shape)
    };
    let inner = (length - 1) / 2;
    let mut pieces = vec![edge(out, 0)];
    pieces.extend((inner > 0).then(|| out.slice_last(half, 1, inner, 1)));
    pieces.extend((length > 0 && length % 2 == 0).then(|| edge(out, length / 2)));
    out.concatenate(&pieces, last)
}

/// Moves the element at `k` of `dim` to `-k`, modulo the extent.
fn negate_frequencies(out: &mut Writer, tensor: &Tensor, dim: usize) -> Tensor {
    let extent = tensor.shape[dim];
    let reversed =
        out.op("reverse", &[tensor], &format!("{{dimensions = {}}}", integers([dim])), tensor.ty, &tensor.shape);
    let twice = out.concatenate(&[reversed.clone(), reversed], dim);
    let starts = (0..tensor.shape.len()).map(|each| if each == dim { extent - 1 } else { 0 }).collect_vec();
    let limits = integers(starts.iter().zip(&tensor.shape).map(|(start, extent)| start + extent));
    let strides = integers(vec![1; starts.len()]);
    let bounds = format!("{{start_indices = {}, limit_indices = {limits}, strides = {strides}}}", integers(starts));
    out.op("slice", &[&twice], &bounds, tensor.ty, &tensor.shape)
}

/// Keeps the elements whose row compares so with their column.
fn zero_unless(out: &mut Writer, comparison: &str, matrix: &Tensor) -> Tensor {
    let position = |dim| out.op("iota", &[], &format!("{{iota_dimension = {dim} : i64}}"), Type::I64, &matrix.shape);
    let [column, row] = [0, 1].map(position);
    let (is_kept, zeros) =
        (out.compare(comparison, &row, &column), out.filled(Scalar::of(matrix.ty, 0), &matrix.shape));
    out.elementwise("select", &[&is_kept, matrix, &zeros])
}
