//! The test that lets the native copy of an array statement run as one loop, with no temporary.

use std::ffi::{c_int, c_void};

use crate::host::descriptor::Descriptor;

/// Returns 1 if a loop that stores all of one array may overwrite an element of the other that it uses at another point.
/// With `is_in_step`, the loop takes consecutive elements of `used` along each dimension, as it does of `stored`.
///
/// # Safety
/// `stored` and `used` point to descriptors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxla_may_clash(stored: *mut c_void, used: *mut c_void, is_in_step: c_int) -> c_int {
    // SAFETY: the caller's promise.
    let arrays = [stored, used].map(|pointer| unsafe { Descriptor::new(pointer) });
    let [stored, used] = arrays.map(|array| (array.elements(), array.element_bytes()));
    let [ours, theirs] = [&stored, &used].map(|(view, _)| view.dims.iter().map(|dim| (dim.extent, dim.stride)));
    if is_in_step != 0 && stored.0.address == used.0.address && stored.1 == used.1 && ours.eq(theirs) {
        return 0;
    }
    let is_assumed_size = used.0.dims.iter().any(|dim| dim.extent < 0);
    let [stored, used] = [stored, used].map(|(view, bytes)| view.footprint(bytes as usize));
    (is_assumed_size || stored.zip(used).is_some_and(|(stored, used)| stored.may_meet(&used))).into()
}
