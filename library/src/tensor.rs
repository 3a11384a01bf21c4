//! Arrays in the caller's memory, and working memory of our own.

use aligned_vec::{AVec, avec};
use fxla_ir::Type;
use num_traits::Zero;

/// An array in memory. `address` is that of its first element, and strides may be negative.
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
    pub(crate) fn extents(&self) -> impl Iterator<Item = usize> {
        self.dims.iter().map(|dim| dim.extent)
    }
}

/// Working memory that starts on a cache line, so that no vector straddles two.
pub(crate) fn zeros<T: Copy + Zero>(count: usize) -> AVec<T> {
    avec![T::zero(); count]
}
