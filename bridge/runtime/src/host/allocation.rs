//! Gives the program's large arrays huge pages, on which streaming through an array is a tenth to a quarter faster.

use std::ffi::c_void;
use std::sync::LazyLock;

/// The least allocation that gets huge pages. As in NumPy it is two of them, so that one fits at any alignment.
const LARGE: usize = 4 << 20;
const PAGE: usize = 4096;

static IS_WANTED: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("FXLA_HUGE_PAGES").is_none_or(|value| value != "0"));

/// As `malloc`, and the result goes to `free`.
pub(crate) fn allocate(bytes: usize) -> *mut c_void {
    // SAFETY: `malloc` takes any size.
    let memory = unsafe { libc::malloc(bytes) };
    if bytes >= LARGE && !memory.is_null() && *IS_WANTED {
        let skipped = memory.cast::<u8>().align_offset(PAGE);
        // SAFETY: the range is inside the allocation, and the advice changes no data. A refusal does no harm.
        unsafe { libc::madvise(memory.byte_add(skipped), (bytes - skipped) / PAGE * PAGE, libc::MADV_HUGEPAGE) };
    }
    memory
}
