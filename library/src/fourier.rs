//! Fourier transforms over several dimensions, as passes of RustFFT's over one.

use std::collections::HashSet;
use std::sync::LazyLock;

use fxla_ir::Routine;
use num_complex::Complex;
use parking_lot::{Mutex, MutexGuard};
use realfft::RealFftPlanner;
use rustfft::{FftDirection, FftNum, FftPlanner};

use crate::lines::Lines;
use crate::team::Team;
use crate::tensor::{Dim, Tensor, zeros};

/// The planners keep every plan, so they start afresh after this many lengths.
const MOST_LENGTHS: usize = 64;

pub(crate) struct Plans<T: FftNum> {
    complex: FftPlanner<T>,
    real: RealFftPlanner<T>,
    lengths: HashSet<usize>,
}

impl<T: FftNum> Default for Plans<T> {
    fn default() -> Self {
        Self { complex: FftPlanner::new(), real: RealFftPlanner::new(), lengths: HashSet::new() }
    }
}

pub(crate) trait Precision: FftNum {
    fn plans() -> &'static Mutex<Plans<Self>>;
}

macro_rules! precisions {
    ($($real:ty),*) => {$(
        impl Precision for $real {
            fn plans() -> &'static Mutex<Plans<Self>> {
                static PLANS: LazyLock<Mutex<Plans<$real>>> = LazyLock::new(Mutex::default);
                &PLANS
            }
        }
    )*};
}

precisions!(f32, f64);

fn plans_for<T: Precision>(length: usize) -> MutexGuard<'static, Plans<T>> {
    let mut plans = T::plans().lock();
    if plans.lengths.insert(length) && plans.lengths.len() > MOST_LENGTHS {
        *plans = Plans::default();
    }
    plans
}

/// # Safety
/// As for [`crate::apply`], with reals of `T` and shapes that fit.
pub(crate) unsafe fn transform<T: Precision>(
    routine: Routine,
    rank: usize,
    from: &Tensor,
    to: &Tensor,
    team: &dyn Team,
) {
    let points: usize = to.extents().take(rank).product();
    let scale = T::from_f64(1.0 / points as f64).expect("a real can be rounded");
    let (forward, inverse) = (FftDirection::Forward, FftDirection::Inverse);
    // SAFETY: the caller's promise. The spectrum has room for `from`, and is stored before it is read.
    unsafe {
        match routine {
            Routine::Fft => complex::<T>(from, to, 0..rank, (forward, None), team),
            Routine::InverseFft => complex(from, to, 0..rank, (inverse, Some(scale)), team),
            Routine::RealFft => {
                from_reals::<T>(from, to, team);
                complex::<T>(to, to, 1..rank, (forward, None), team);
            }
            _ if rank == 1 || from.dims[0].extent == 0 => to_reals(from, to, scale, team),
            _ => {
                let mut size = 1;
                let packed = |extent| {
                    size *= extent;
                    Dim { extent, stride: (size / extent) as isize }
                };
                let dims = from.extents().map(packed).collect();
                let mut memory = Vec::<Complex<T>>::with_capacity(size);
                let spectrum = Tensor { address: memory.as_mut_ptr().expose_provenance(), element: from.element, dims };
                complex::<T>(from, &spectrum, 1..rank, (inverse, None), team);
                to_reals(&spectrum, to, scale, team);
            }
        }
    }
}

/// One pass along each of `dims`. The first reads `from`, and the rest work in `to`.
///
/// # Safety
/// As for [`transform`].
unsafe fn complex<T: Precision>(
    from: &Tensor,
    to: &Tensor,
    dims: std::ops::Range<usize>,
    (direction, scale): (FftDirection, Option<T>),
    team: &dyn Team,
) {
    for dim in dims.clone() {
        let length = to.dims[dim].extent;
        let is_first = dim == dims.start;
        let plan = &plans_for::<T>(length).complex.plan_fft(length, direction);
        let start = || {
            let mut scratch = zeros(plan.get_outofplace_scratch_len().max(plan.get_immutable_scratch_len()));
            move |lent: Option<&[Complex<T>]>, input: &mut [Complex<T>], output: &mut [Complex<T>]| {
                match (lent, scale.filter(|_| is_first)) {
                    (Some(line), None) => return plan.process_immutable_with_scratch(line, output, &mut scratch),
                    (_, Some(scale)) => scaled(lent, input, scale),
                    (None, None) => {}
                }
                plan.process_outofplace_with_scratch(input, output, &mut scratch);
            }
        };
        // SAFETY: as for `transform`.
        unsafe { Lines { from: if is_first { from } else { to }, to, dim, length }.run(team, start) };
    }
}

/// # Safety
/// As for [`transform`].
unsafe fn from_reals<T: Precision>(from: &Tensor, to: &Tensor, team: &dyn Team) {
    let length = from.dims[0].extent;
    let plan = &plans_for::<T>(length).real.plan_fft_forward(length);
    let start = || {
        let mut scratch = zeros(plan.get_scratch_len());
        move |lent: Option<&[T]>, input: &mut [T], output: &mut [Complex<T>]| {
            lent.into_iter().for_each(|line| input.copy_from_slice(line));
            plan.process_with_scratch(input, output, &mut scratch).expect("the lines have the plan's length");
        }
    };
    // SAFETY: as for `transform`.
    unsafe { Lines { from, to, dim: 0, length }.run(team, start) };
}

/// # Safety
/// As for [`transform`].
unsafe fn to_reals<T: Precision>(from: &Tensor, to: &Tensor, scale: T, team: &dyn Team) {
    let length = to.dims[0].extent;
    let plan = &plans_for::<T>(length).real.plan_fft_inverse(length);
    let start = || {
        let mut scratch = zeros(plan.get_scratch_len());
        move |lent: Option<&[Complex<T>]>, input: &mut [Complex<T>], output: &mut [T]| {
            scaled(lent, input, scale);
            // No real signal has these parts, and NumPy drops them too.
            input[0].im = T::zero();
            if length.is_multiple_of(2) {
                input[length / 2].im = T::zero();
            }
            plan.process_with_scratch(input, output, &mut scratch).expect("the lines have the plan's length");
        }
    };
    // SAFETY: as for `transform`.
    unsafe { Lines { from, to, dim: 0, length: length / 2 + 1 }.run(team, start) };
}

/// Leaves the line in `input`, times `scale`.
fn scaled<T: Precision>(lent: Option<&[Complex<T>]>, input: &mut [Complex<T>], scale: T) {
    match lent {
        Some(line) => input.iter_mut().zip(line).for_each(|(to, from)| *to = from.scale(scale)),
        None => input.iter_mut().for_each(|z| *z = z.scale(scale)),
    }
}
