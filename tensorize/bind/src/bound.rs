//! Statements and accesses whose numbers are known for one call.

use fxla_ir::{ArrayId, Footprint};

use crate::form::{Few, Irregular};

/// Temporaries and tables get made-up addresses from here on, far enough apart that they never meet.
const INTERNAL: i64 = 1 << 62;
pub(crate) const INTERNAL_SPACING: i64 = 1 << 44;

pub(crate) fn internal_address(array: ArrayId) -> i64 {
    INTERNAL + i64::from(array.0) * INTERNAL_SPACING
}

pub(crate) fn is_internal(address: i64) -> bool {
    address >= INTERNAL
}

/// A store statement with the numbers of one call.
pub(crate) struct BoundStatement {
    /// The statement's position in the template.
    pub position: usize,
    /// The value of each extent of the outline's ranges.
    pub extents: Few<i64>,
    /// The value of each of the outline's facts.
    pub facts: Vec<i64>,
    /// One for each access of the outline, or `None` for an access that the device does not make.
    pub touches: Vec<Option<Touch>>,
}

impl BoundStatement {
    /// Whether the store may share an element with one of the loads.
    pub fn overwrites_its_loads(&self) -> bool {
        let Some((Some(store), loads)) = self.touches.split_last() else { return false };
        loads.iter().flatten().any(|load| load.footprint.may_meet(&store.footprint))
    }

    /// Whether each load either misses all that the statement stores, or reads the element that its own point stores.
    pub fn is_pointwise(&self) -> bool {
        let Some((Some(store), loads)) = self.touches.split_last() else { return false };
        let is_in_step = |load: &Touch| {
            store.is_exact
                && load.irregular.is_empty()
                && (load.origin, &load.strides, &load.footprint) == (store.origin, &store.strides, &store.footprint)
        };
        loads.iter().flatten().all(|load| is_in_step(load) || !load.footprint.may_meet(&store.footprint))
    }
}

/// The memory that one access touches in one call. Addresses and strides are in bytes.
pub(crate) struct Touch {
    pub array: ArrayId,
    pub is_store: bool,
    /// Whether the access certainly touches all of `footprint`.
    pub is_exact: bool,
    /// The address where the range variables and the irregular subscripts are zero.
    pub origin: i64,
    /// One for each of the outline's ranges.
    pub strides: Few<i64>,
    pub irregular: Vec<Irregular<i64>>,
    pub footprint: Footprint,
}
