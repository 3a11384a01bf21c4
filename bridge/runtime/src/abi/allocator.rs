//! The program's `malloc` and `free`, which it reaches through the linker's `--wrap`.

use std::ffi::c_void;

use crate::data::table;
use crate::host::messages::{guarded, is_stopping, stop};
use crate::host::{allocation, process};

#[unsafe(no_mangle)]
pub extern "C" fn __wrap_malloc(bytes: usize) -> *mut c_void {
    allocation::allocate(bytes)
}

/// An array that is freed while mapped must leave no device copy for the next array at that address to pick up.
///
/// # Safety
/// As for `free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __wrap_free(pointer: *mut c_void) {
    if !pointer.is_null() && !table::is_empty() && !is_stopping() && !process::is_forked() {
        guarded(|| {
            // SAFETY: the caller's promise.
            let length = || unsafe { libc::malloc_usable_size(pointer) } as i64;
            if let Err(mapping) = table::release(pointer.expose_provenance() as i64, length) {
                stop(None, format_args!("{} is mapped, so a target region cannot deallocate it", mapping.name));
            }
        });
    }
    // SAFETY: the caller's promise.
    unsafe { libc::free(pointer) }
}
