//! The entry point: checks a routine's arrays, and picks the code for their type.

use fxla_ir::{Routine, Type};
use num_complex::{Complex32, Complex64};

use crate::matrix::{Matrix, Number};
use crate::team::Team;
use crate::tensor::Tensor;
use crate::{fourier, solves};

/// Stores what `routine` makes of the first `rank` dimensions of `operands`.
///
/// # Safety
/// The tensors are live, nothing else touches `result`, and it shares no element with an operand or with itself. Only
/// the operand of a complex transform may be `result` exactly.
pub unsafe fn apply(
    routine: Routine,
    rank: usize,
    operands: &[Tensor],
    result: &Tensor,
    team: &dyn Team,
) -> Result<(), String> {
    let types: Vec<(Type, usize)> = operands.iter().map(|operand| (operand.element, operand.dims.len())).collect();
    if routine.result(rank, &types) != Some((result.element, result.dims.len())) || !fits(routine, operands, result) {
        return Err(format!("the arrays of {routine:?} do not fit together"));
    } else if result.extents().any(|extent| extent == 0) {
        return Ok(());
    }
    // SAFETY: the caller's promise, and the types and shapes are checked above.
    unsafe {
        match (routine.is_transform(), result.element) {
            (true, Type::F32 | Type::C32) => fourier::transform::<f32>(routine, rank, &operands[0], result, team),
            (true, _) => fourier::transform::<f64>(routine, rank, &operands[0], result, team),
            (_, Type::F32) => solve::<f32>(routine, operands, result, team),
            (_, Type::F64) => solve::<f64>(routine, operands, result, team),
            (_, Type::C32) => solve::<Complex32>(routine, operands, result, team),
            _ => solve::<Complex64>(routine, operands, result, team),
        }
    }
    Ok(())
}

fn fits(routine: Routine, operands: &[Tensor], result: &Tensor) -> bool {
    let last = &operands[operands.len() - 1];
    let (given, made) = (last.dims[0].extent, result.dims[0].extent);
    last.extents().skip(1).eq(result.extents().skip(1))
        && match routine {
            Routine::Fft | Routine::InverseFft => given == made,
            Routine::RealFft => made == (given / 2 + 1).min(given),
            Routine::InverseRealFft => true,
            Routine::Cholesky | Routine::SolveLower | Routine::SolveUpper => {
                given == made && operands[0].extents().eq([made; 2])
            }
            Routine::Reshape => false,
        }
}

/// # Safety
/// As for [`apply`], and the elements are `T`.
unsafe fn solve<T: Number>(routine: Routine, operands: &[Tensor], result: &Tensor, team: &dyn Team) {
    // SAFETY: the caller's promise.
    let [a, b, x] =
        [&operands[0], &operands[operands.len() - 1], result].map(|tensor| unsafe { Matrix::<T>::new(tensor) });
    match routine {
        Routine::Cholesky => solves::cholesky(a, x, team),
        Routine::SolveLower => solves::solve_lower(a, b, x, team),
        _ => solves::solve_lower(
            a.upside_down().transposed().upside_down().transposed(),
            b.upside_down(),
            x.upside_down(),
            team,
        ),
    }
}
