//! Strided matrices in someone else's memory.
//!
//! Invariant: a matrix's elements are live, and whoever stores into one has those elements to itself. `solves` keeps
//! that by giving each thread its own block, and by never multiplying into a block that the product reads.

use std::ops::Range;

use gemm::Parallelism;
use num_complex::{Complex32, Complex64, ComplexFloat};

use crate::lines::copy;
use crate::tensor::{Dim, Tensor, zeros};

pub(crate) trait Number: ComplexFloat + From<<Self as ComplexFloat>::Real> + Send + Sync + 'static {
    /// A function that divides by this number.
    fn divider(self) -> impl Fn(Self) -> Self;
}

macro_rules! numbers {
    ($($real:ty, $complex:ty);*) => {$(
        impl Number for $real {
            fn divider(self) -> impl Fn(Self) -> Self {
                move |x| x / self
            }
        }

        impl Number for $complex {
            /// The plain quotient would overflow long before its result does.
            fn divider(self) -> impl Fn(Self) -> Self {
                let inverse = self.finv();
                move |x| x * inverse
            }
        }
    )*};
}

numbers!(f32, Complex32; f64, Complex64);

#[derive(Clone, Copy)]
pub(crate) struct Matrix<T> {
    first: *mut T,
    dims: [Dim; 2],
    /// Whether reading an element gives its conjugate.
    is_conjugated: bool,
}

// SAFETY: the invariant.
unsafe impl<T: Sync> Sync for Matrix<T> {}

impl<T: Number> Matrix<T> {
    /// # Safety
    /// The invariant above, for a tensor of rank two whose elements are `T`.
    pub unsafe fn new(tensor: &Tensor) -> Self {
        let first = std::ptr::with_exposed_provenance_mut(tensor.address);
        Self { first, dims: [tensor.dims[0], tensor.dims[1]], is_conjugated: false }
    }

    /// Gives `work` a packed matrix of zeros.
    pub fn with_scratch([rows, columns]: [usize; 2], work: impl FnOnce(Self)) {
        let mut memory = zeros::<T>(rows * columns);
        let dims = [Dim { extent: rows, stride: 1 }, Dim { extent: columns, stride: rows as isize }];
        work(Self { first: memory.as_mut_ptr(), dims, is_conjugated: false });
    }

    pub fn rows(self) -> usize {
        self.dims[0].extent
    }

    pub fn columns(self) -> usize {
        self.dims[1].extent
    }

    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.rows() && columns.end <= self.columns());
        let dims = [Dim { extent: rows.len(), ..self.dims[0] }, Dim { extent: columns.len(), ..self.dims[1] }];
        Self { first: self.address(rows.start, columns.start), dims, ..self }
    }

    pub fn transposed(self) -> Self {
        Self { dims: [self.dims[1], self.dims[0]], ..self }
    }

    pub fn conjugated(self) -> Self {
        Self { is_conjugated: !self.is_conjugated, ..self }
    }

    pub fn upside_down(self) -> Self {
        let rows = Dim { stride: -self.dims[0].stride, ..self.dims[0] };
        Self { first: self.address(self.rows().saturating_sub(1), 0), dims: [rows, self.dims[1]], ..self }
    }

    pub fn is_upside_down(self) -> bool {
        self.dims[0].stride < 0
    }

    fn address(self, row: usize, column: usize) -> *mut T {
        self.first.wrapping_offset(row as isize * self.dims[0].stride + column as isize * self.dims[1].stride)
    }

    pub fn get(self, row: usize, column: usize) -> T {
        assert!(row < self.rows() && column < self.columns());
        // SAFETY: the invariant.
        let element = unsafe { self.address(row, column).read_unaligned() };
        if self.is_conjugated { element.conj() } else { element }
    }

    pub fn set(self, row: usize, column: usize, element: T) {
        assert!(row < self.rows() && column < self.columns());
        // SAFETY: the invariant.
        unsafe { self.address(row, column).write_unaligned(element) }
    }

    /// Copies the elements as they lie, which is fastest if both matrices have their columns in one piece.
    pub fn copy_from(self, other: Self) {
        assert!([self.rows(), self.columns()] == [other.rows(), other.columns()] && !other.is_conjugated);
        let strides = [other, self].map(|matrix| matrix.dims.map(|dim| dim.stride));
        // SAFETY: the invariant.
        unsafe { copy(other.first, self.first, [self.rows(), self.columns()], strides) }
    }

    pub fn fill_with_zeros(self) {
        let zero = T::zero();
        let strides = self.dims.map(|dim| dim.stride);
        // SAFETY: the invariant.
        unsafe { copy(&raw const zero, self.first, [self.columns(), self.rows()], [[0, 0], [strides[1], strides[0]]]) }
    }

    /// Copies a block of at most `R` rows and `C` columns to `rows`, or back.
    #[inline(always)]
    pub fn exchange<const R: usize, const C: usize>(self, rows: &mut [[T; C]; R], is_back: bool) {
        if (self.columns(), self.dims[1].stride) == (C, 1) {
            for (i, row) in rows[..self.rows()].iter_mut().enumerate() {
                let whole = self.address(i, 0).cast::<[T; C]>();
                // SAFETY: the invariant, and the row is in one piece.
                unsafe { if is_back { whole.write_unaligned(*row) } else { *row = whole.read_unaligned() } }
            }
            return;
        }
        let dims = [Dim { extent: R, stride: C as isize }, Dim { extent: C, stride: 1 }];
        let near = Self { first: rows.as_mut_ptr().cast(), dims, is_conjugated: false };
        let near = near.block(0..self.rows(), 0..self.columns());
        if is_back { self.copy_from(near) } else { near.copy_from(self) }
    }

    pub fn subtract_product(self, a: Self, b: Self) {
        assert!([a.rows(), a.columns(), b.columns()] == [self.rows(), b.rows(), self.columns()]);
        // SAFETY: the invariant.
        unsafe {
            gemm::gemm(
                self.rows(),
                self.columns(),
                a.columns(),
                self.first,
                self.dims[1].stride,
                self.dims[0].stride,
                true,
                a.first,
                a.dims[1].stride,
                a.dims[0].stride,
                b.first,
                b.dims[1].stride,
                b.dims[0].stride,
                T::one(),
                -T::one(),
                false,
                a.is_conjugated,
                b.is_conjugated,
                Parallelism::None,
            );
        }
    }
}
