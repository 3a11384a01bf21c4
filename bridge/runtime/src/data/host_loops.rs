//! `do concurrent` loops that run on the host while their arrays are mapped.
//!
//! These loops are written for compilers that run them on the device, so no directive moves their results.
//! What a loop changes is sent before the device's copy is next used. A loop that needs what only the device has stops
//! the program: fetching that could overwrite something newer on the host.

use fxla_ir::{Footprint, View};

use super::table::{Part, table};
use crate::host::messages::{Place, stop};

/// The elements of an array between these subscripts. `None` if there are none.
pub(crate) fn reach(mut view: View, element_bytes: i64, subscripts: &[[i64; 2]]) -> Option<Footprint> {
    for (dim, &[least, greatest]) in view.dims.iter_mut().zip(subscripts) {
        let first = least.max(dim.lower);
        let last = match dim.extent {
            // Of an assumed size, only the start is known.
            ..0 if greatest == i64::MAX => first,
            ..0 => greatest,
            extent => greatest.min(dim.lower + extent - 1),
        };
        if last < first {
            return None;
        }
        view.address += (first - dim.lower) * dim.stride;
        dim.extent = last - first + 1;
    }
    let dims = view.dims.iter().map(|dim| (dim.stride, dim.extent));
    (element_bytes > 0).then(|| Footprint::new(view.address, element_bytes, dims))
}

/// Call before a loop that uses `array`.
pub(crate) fn prepare(array: &Footprint, name: &'static str, reads: bool, writes: bool, place: Place<'static>) {
    let parts = table().parts(array);
    for Part { mapping, section, .. } in parts {
        let noted = mapping.lock().note_host_loop(section, name, reads, writes, place);
        noted.unwrap_or_else(|failure| stop(Some(place), failure.cause));
    }
}
