//! Statements and accesses whose numbers are known for one call.

use fxla_ir::{ArrayId, Footprint};

use crate::form::Irregular;

/// Temporaries and tables get made-up addresses from here on, far enough apart that they never meet.
const INTERNAL: i64 = 1 << 62;
pub(crate) const INTERNAL_SPACING: i64 = 1 << 44;

pub(crate) fn internal_address(array: ArrayId) -> i64 {
    INTERNAL + i64::from(array.0) * INTERNAL_SPACING
}

pub(crate) fn is_internal(address: i64) -> bool {
    address >= INTERNAL
}

/// A statement with its numbers known.
pub(crate) struct Bound {
    pub position: usize,
    pub extents: Vec<i64>,
    pub facts: Vec<i64>,
    /// For each access of the outline, if the device makes it.
    pub touches: Vec<Option<Touch>>,
}

/// An access with its numbers known, in bytes.
pub(crate) struct Touch {
    pub array: ArrayId,
    pub is_store: bool,
    /// Whether it certainly touches all of its footprint.
    pub is_exact: bool,
    /// Where the range variables and the irregular subscripts are zero.
    pub origin: i64,
    pub strides: Vec<i64>,
    pub irregular: Vec<Irregular<i64>>,
    pub footprint: Footprint,
}
