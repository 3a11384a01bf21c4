//! Matrix products on one thread, as a custom call. XLA's own are three times slower than BLAS in double precision.

use fxla_ir::Type;
use gemm::{Parallelism, c32, c64};
use num_traits::One;

use crate::host::DefaultArithmetic;
use crate::pjrt::{Handler, Operand};

/// `fxla_gemm(parameters, a, b, c) -> c`: `C = alpha A B`, or `C += alpha A B`, touching only C's own elements.
///
/// `a`, `b` and `c` are flat, of one real type, and the result is aliased to `c`. The matrix C shares no
/// element with A or B.
pub(crate) struct Gemm;

/// The first operand, of 18 `i64`s. A is `m` by `k`, and B is `k` by `n`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Parameters {
    m: usize,
    n: usize,
    k: usize,
    a: Layout,
    b: Layout,
    c: Layout,
    accumulate: i64,
    conjugate_a: i64,
    conjugate_b: i64,
    /// Starts with the number as it lies in memory.
    alpha: [u64; 2],
    /// Whether an element is a pair of reals. Offsets and strides still count reals, so any alignment will do.
    is_complex: i64,
}

/// Element (i, j) is at `offset + i * row_stride + j * column_stride`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Layout {
    offset: isize,
    row_stride: isize,
    column_stride: isize,
}

impl Layout {
    /// The address of element (0, 0), if all of the matrix is inside `operand`.
    fn first<T>(self, rows: usize, columns: usize, operand: Operand, name: char) -> Result<*mut T, String> {
        if rows == 0 || columns == 0 {
            return Ok(std::ptr::dangling_mut());
        }
        let reach = [(rows, self.row_stride), (columns, self.column_stride)]
            .map(|(n, stride)| (n - 1) as i128 * stride as i128);
        let corner = |extreme: fn(i128, i128) -> i128| {
            reach.iter().fold(self.offset as i128, |sum, &step| sum.saturating_add(extreme(step, 0)))
        };
        let width = (size_of::<T>() / operand.ty.bytes()) as isize;
        if self.row_stride % width != 0 || self.column_stride % width != 0 {
            return Err(format!("a stride of matrix {name} is not a whole number of elements"));
        } else if corner(i128::min) < 0 || corner(i128::max) + width as i128 > operand.count as i128 {
            return Err(format!("matrix {name} reaches outside its {} elements", operand.count));
        }
        Ok(operand.start.wrapping_offset(self.offset * operand.ty.bytes() as isize).cast())
    }
}

impl Handler for Gemm {
    const TARGET: &str = "fxla_gemm";

    unsafe fn call(operands: &[Operand], c: Operand) -> Result<(), String> {
        let &[parameters, a, b, old_c] = operands else { return Err("expected four operands".into()) };
        if parameters.ty != Type::I64 || parameters.count * 8 != size_of::<Parameters>() {
            return Err("expected 18 parameters of type i64".into());
        }
        if old_c.start != c.start {
            return Err("the result must be aliased to the last operand".into());
        }
        // SAFETY: the operand is live, and its type and length are checked above.
        let given = unsafe { parameters.start.cast::<Parameters>().read_unaligned() };
        let multiply = match (c.ty, given.is_complex != 0) {
            _ if a.ty != c.ty || b.ty != c.ty => return Err("the matrices differ in type".into()),
            (Type::F32, false) => multiply::<f32>,
            (Type::F64, false) => multiply::<f64>,
            (Type::F32, true) => multiply::<c32>,
            (Type::F64, true) => multiply::<c64>,
            _ => return Err("the matrices must be made of reals".into()),
        };
        let _arithmetic = DefaultArithmetic::enter();
        // SAFETY: the operands are live, and their types are checked above.
        unsafe { multiply(given, a, b, c) }
    }
}

/// # Safety
/// The operands are live arrays of the reals in `T`, which has at most 16 bytes, and C shares no element with A, B
/// or itself.
unsafe fn multiply<T: One + 'static>(given: Parameters, a: Operand, b: Operand, c: Operand) -> Result<(), String> {
    let Parameters { m, n, k, .. } = given;
    let width = (size_of::<T>() / c.ty.bytes()) as isize;
    // SAFETY: `first` checks that each matrix is inside its operand; the rest is the caller's promise.
    unsafe {
        gemm::gemm(
            m,
            n,
            k,
            given.c.first(m, n, c, 'C')?,
            given.c.column_stride / width,
            given.c.row_stride / width,
            given.accumulate != 0,
            given.a.first(m, k, a, 'A')?,
            given.a.column_stride / width,
            given.a.row_stride / width,
            given.b.first(k, n, b, 'B')?,
            given.b.column_stride / width,
            given.b.row_stride / width,
            T::one(),
            given.alpha.as_ptr().cast::<T>().read(),
            false,
            given.conjugate_a != 0,
            given.conjugate_b != 0,
            Parallelism::None,
        );
    }
    Ok(())
}
