//! Transforms and solves as a custom call. XLA's own are several times slower on the CPU, and use threads of their own.

use std::cell::Cell;

use fxla_ir::{Routine, Type};
use fxla_library::{Alone, Dim, Team, Tensor};

use crate::host::DefaultArithmetic;
use crate::pjrt::{Handler, Operand};

thread_local! {
    /// The threads of the launch that this thread is making.
    pub(crate) static TEAM: Cell<&'static dyn Team> = const { Cell::new(&Alone) };
}

/// `fxla_routine(parameters, ..., result) -> result`, on flat arrays of reals.
///
/// The parameters are the routine and its rank. Then, for each operand and the result: the position of its array, its
/// offset, the reals in an element, its rank, and each dimension's extent and stride. Offsets and strides count reals.
pub(crate) struct Routines;

impl Handler for Routines {
    const TARGET: &str = "fxla_routine";

    unsafe fn call(operands: &[Operand], result: Operand) -> Result<(), String> {
        let (parameters, arrays) =
            operands.split_first().filter(|(first, _)| first.ty == Type::I64).ok_or("expected parameters")?;
        if arrays.last().is_none_or(|last| last.start != result.start) {
            return Err("the result must be aliased to the last operand".into());
        }
        // SAFETY: the operand is live, and its type is checked above.
        let words = unsafe { std::slice::from_raw_parts(parameters.start.cast::<i64>(), parameters.count) };
        let (routine, rank, mut tensors) = read(words, arrays).ok_or("the parameters are malformed")?;
        let result = tensors.pop().ok_or("expected a result")?;
        let _arithmetic = DefaultArithmetic::enter();
        // SAFETY: only the tiled schedule writes this call, on a stage's own elements and with the result apart.
        unsafe { fxla_library::apply(routine, rank, &tensors, &result, TEAM.get()) }
    }
}

fn read(words: &[i64], arrays: &[Operand]) -> Option<(Routine, usize, Vec<Tensor>)> {
    let (&[routine, rank], mut words) = words.split_first_chunk()?;
    let mut tensors = Vec::new();
    while let Some((&[array, offset, width, rank], rest)) = words.split_first_chunk() {
        let (dims, rest) = rest.split_at_checked(2 * rank as usize)?;
        let array = arrays.get(array as usize)?;
        tensors.push(Tensor {
            address: array.start.expose_provenance() + offset as usize * array.ty.bytes(),
            element: if width == 2 { array.ty.complex() } else { array.ty },
            dims: dims
                .chunks(2)
                .map(|dim| Dim { extent: dim[0] as usize, stride: (dim[1] / width) as isize })
                .collect(),
        });
        words = rest;
    }
    Some((*Routine::ALL.get(routine as usize)?, rank as usize, tensors))
}
