//! Where a variable is in memory.

use crate::footprint::Footprint;

/// What a descriptor says of an array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    /// The address of the first element.
    pub address: i64,
    pub dims: Vec<Dim>,
}

/// One dimension of a [`View`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dim {
    pub lower: i64,
    /// -1 for an assumed size.
    pub extent: i64,
    /// In bytes.
    pub stride: i64,
}

impl Dim {
    /// Whether a subscript, counted from zero, is in range.
    pub fn holds(self, subscript: i64) -> bool {
        subscript >= 0 && (self.extent < 0 || subscript < self.extent)
    }
}

impl View {
    /// Elements side by side in array element order, with lower bounds of one.
    pub fn packed(address: i64, element_bytes: usize, extents: impl IntoIterator<Item = i64>) -> Self {
        let mut next = element_bytes as i64;
        let dim = |extent: i64| {
            let stride = next;
            next = next.saturating_mul(extent.max(0));
            Dim { lower: 1, extent: extent.max(0), stride }
        };
        Self { address, dims: extents.into_iter().map(dim).collect() }
    }

    pub fn elements(&self) -> i64 {
        self.dims.iter().fold(1, |count, dim| count.saturating_mul(dim.extent))
    }

    /// The bytes that the array occupies, or `None` if it has no elements. An assumed size counts as an extent of one.
    pub fn footprint(&self, element_bytes: usize) -> Option<Footprint> {
        let dims = self.dims.iter().map(|dim| (dim.stride, dim.extent.abs()));
        (self.elements() != 0).then(|| Footprint::new(self.address, element_bytes as i64, dims))
    }

    pub fn with_last_extent(&self, extent: i64) -> Self {
        let mut view = self.clone();
        view.dims.last_mut().into_iter().for_each(|last| last.extent = extent);
        view
    }

    pub fn has_extents(&self, extents: &[i64]) -> bool {
        self.dims.iter().map(|dim| dim.extent).eq(extents.iter().copied())
    }

    /// `None` if a subscript is out of range.
    pub fn address_of(&self, subscripts: &[i64]) -> Option<i64> {
        self.dims.iter().zip(subscripts).try_fold(self.address, |address, (dim, &subscript)| {
            dim.holds(subscript).then(|| address.wrapping_add(subscript.wrapping_mul(dim.stride)))
        })
    }
}
