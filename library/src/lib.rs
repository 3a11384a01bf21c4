//! The transforms and solves of the Fortran module `fxla`, on the host's memory. Kernels on the CPU and native code
//! both call them. This crate knows nothing of PJRT or of flang's descriptors.

mod fourier;
mod lines;
mod matrix;
mod solves;

use aligned_vec::{AVec, avec};
use fxla_ir::{Routine, Type};
use num_complex::{Complex32, Complex64};
use num_traits::Zero;

use crate::matrix::{Matrix, Number};

/// The threads that share a launch.
pub trait Team: Sync {
    /// How many the calling thread may use.
    fn size(&self) -> usize;

    /// Calls `share` once for each of `0..parts`, and returns when all have.
    fn run(&self, parts: usize, share: &(dyn Fn(usize) + Sync));
}

/// The calling thread by itself.
pub struct Alone;

impl Team for Alone {
    fn size(&self) -> usize {
        1
    }

    fn run(&self, parts: usize, share: &(dyn Fn(usize) + Sync)) {
        (0..parts).for_each(share);
    }
}

/// Working memory that starts on a cache line, so that no vector straddles two.
fn zeros<T: Copy + Zero>(count: usize) -> AVec<T> {
    avec![T::zero(); count]
}

/// Calls `share` with each part and the number of parts, on as many threads as `flops` are worth.
fn divide(team: &dyn Team, flops: usize, most: usize, share: impl Fn(usize, usize) + Sync) {
    const FLOPS_PER_THREAD: usize = 100_000;
    match (flops / FLOPS_PER_THREAD).min(most).min(team.size()) {
        ..=1 => share(0, 1),
        parts => team.run(parts, &|part| share(part, parts)),
    }
}

/// An array in memory.
#[derive(Clone)]
pub struct Tensor {
    pub address: usize,
    pub element: Type,
    pub dims: Vec<Dim>,
}

#[derive(Clone, Copy)]
pub struct Dim {
    pub extent: usize,
    /// In elements.
    pub stride: isize,
}

impl Tensor {
    fn extents(&self) -> impl Iterator<Item = usize> {
        self.dims.iter().map(|dim| dim.extent)
    }
}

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
