//! Routines as StableHLO's own operations. A tensor's dimensions are the reverse of Fortran's, so StableHLO sees each
//! matrix transposed.

use itertools::Itertools;

use crate::expression::Inputs;
use crate::mlir::{Syntax, Tensor, Writer, list};
use fxla_ir::{Compare, Graph, Range, Routine, Scalar, Type};
use fxla_passes::{Isolated, Matrix};

/// Writes a routine, each of whose operands and result must fill a temporary.
pub(crate) fn write(graph: &Graph, isolated: &Isolated, out: &mut Writer, inputs: &mut Inputs) {
    let shape = |over: &[Range]| over.iter().rev().filter_map(|range| graph.as_int(range.extent)).collect_vec();
    let Some(((ty, over, place), operands)) = isolated.tensors.split_last() else { return };
    let unpack =
        |(ty, over, place): &(Type, Vec<Range>, Matrix)| out.unflatten(&inputs.arrays[&place.array], *ty, &shape(over));
    let operands = operands.iter().map(unpack).collect_vec();
    let shape = shape(over);
    let transform = |out: &mut Writer, kind: &str, from: &Tensor, whole: &[i64]| {
        let lengths = list(&whole[whole.len() - usize::from(isolated.rank)..]);
        out.op("fft", &[from], Syntax::Typed(format!(", type = {kind}, length = {lengths}")), *ty, &shape)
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
                let [re, im] = out.parts(&matrix);
                let im = zero_unless(out, Compare::Ne, &im);
                matrix = out.complex(&re, &im);
            }
            out.op("cholesky", &[&matrix], Syntax::Alike(", lower = false".into()), *ty, &shape)
        }
        Routine::SolveLower | Routine::SolveUpper => {
            let rest = format!(
                "left_side = false, lower = {}, unit_diagonal = false, transpose_a = #stablehlo<transpose NO_TRANSPOSE>",
                isolated.routine == Routine::SolveUpper
            );
            out.op("triangular_solve", &[&operands[0], &operands[1]], Syntax::Generic(rest), *ty, &shape)
        }
        Routine::Reshape => unreachable!("a template makes plain stores of reshapes"),
    };
    let mut parts = if ty.is_complex() { out.parts(&result).to_vec() } else { vec![result] };
    if isolated.routine == Routine::Cholesky {
        // XLA leaves anything in the other triangle.
        parts.iter_mut().for_each(|part| *part = zero_unless(out, Compare::Ge, part));
    }
    inputs.arrays.insert(place.array, out.interleave(&parts));
}

/// Removes from half a spectrum the part that no real signal of `length` has. The CPU's inverse ignores that part, but
/// cuFFT's result would be undefined. Only the zero and the Nyquist frequency of the last dimension are affected.
fn hermitian(out: &mut Writer, half: &Tensor, rank: usize, length: i64) -> Tensor {
    if half.elements() == 0 {
        return half.clone();
    }
    let last = half.shape.len() - 1;
    let edge = |out: &mut Writer, frequency| {
        let plane = out.slice_last(half, frequency, 1, 1);
        let [re, im] = out.parts(&plane);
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
        out.complex(&re, &im)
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
    let reversed = out.reverse(tensor, &[dim]);
    let twice = out.concatenate(&[reversed.clone(), reversed], dim);
    out.slice_along(&twice, dim, extent - 1, extent, 1)
}

/// Keeps the elements for which `row comparison column` holds.
fn zero_unless(out: &mut Writer, comparison: Compare, matrix: &Tensor) -> Tensor {
    let [column, row] = [0, 1].map(|dim| out.iota(dim, &matrix.shape));
    let is_kept = out.compare(comparison, &row, &column);
    let zeros = out.filled(Scalar::of(matrix.ty, 0), &matrix.shape);
    out.select(&is_kept, matrix, &zeros)
}
