//! The function through which tiled modules store past the cache, which XLA has no operation for.
//!
//! It is called for each tile, from inside a kernel. XLA offers that only as its oldest kind of custom call, and links
//! such a call only to a fixed list of the C library's functions. So the plugin's import of one that it never calls is
//! bound to [`store`]. After a loop with such a call, XLA calls a function that tests for failure, which is missing from
//! the list. It gets the name of a second one that XLA never calls.

use std::arch::x86_64::{__m256i, _mm_sfence, _mm_stream_si32, _mm256_stream_si256};
use std::ffi::{CStr, CString};
use std::path::Path;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use fxla_stablehlo::UNCACHED_STORE;

use crate::environment;
use crate::{Error, Result};

const STATUS_TEST: &CStr = c"__xla_cpu_runtime_StatusIsSuccess";
const LINKED_STATUS_TEST: &CStr = c"nexttowardf";

static HAS_BEEN_CALLED: AtomicBool = AtomicBool::new(false);

/// Must come before the plugin's first executable, for which it reads its imports once and for all.
pub(crate) fn bind(plugin: &Path) {
    let name = CString::new(UNCACHED_STORE).expect("a name has no NUL");
    // SAFETY: only tiled modules call these imports, as their replacements expect. fxla's libraries are never unloaded.
    unsafe {
        environment::rebind(plugin, &name, store as *const ());
        environment::rebind(plugin, LINKED_STATUS_TEST, has_succeeded as *const ());
    }
}

/// Must come before a module with uncached stores is compiled, or the compile fails. It takes some milliseconds.
pub(crate) fn prepare_to_compile(plugin: &Path) {
    static RENAMED: Once = Once::new();
    // SAFETY: XLA uses the name only in the code that it generates, which otherwise would not link.
    RENAMED.call_once(|| unsafe { environment::rename(plugin, STATUS_TEST, LINKED_STATUS_TEST) });
}

extern "C" fn has_succeeded() -> bool {
    true
}

/// Makes the calling thread's uncached stores visible to other threads, which a barrier alone need not do.
pub(crate) fn fence() {
    // SAFETY: every x86-64 processor has SSE.
    unsafe { _mm_sfence() }
}

/// After a launch that had uncached stores: whether they came here, and not to the C library's own function.
pub(crate) fn check_bound() -> Result<()> {
    let failure = || Error::Other("this XLA plugin does not call fxla's function for large stores".into());
    HAS_BEEN_CALLED.load(Ordering::Relaxed).then_some(()).ok_or_else(failure)
}

/// The operands of the custom call, as addresses.
#[repr(C)]
struct Operands {
    tile: *const u8,
    /// In bytes: where the tile goes in the array, and its length.
    offset: *const usize,
    length: *const usize,
}

/// # Safety
/// The tile and its place are valid and apart, and their addresses and length are multiples of four. [`fence`] follows.
unsafe extern "C" fn store(array: *mut u8, operands: &Operands) {
    if !HAS_BEEN_CALLED.load(Ordering::Relaxed) {
        HAS_BEEN_CALLED.store(true, Ordering::Relaxed);
    }
    // SAFETY: the caller's promise. An array's parameter may start outside the array.
    unsafe {
        let place = std::ptr::with_exposed_provenance_mut(array.addr() + *operands.offset);
        if is_x86_feature_detected!("avx") {
            copy_past_cache(operands.tile, place, *operands.length)
        } else {
            std::ptr::copy_nonoverlapping(operands.tile, place, *operands.length)
        }
    }
}

/// The ends go past the cache too, so that the processor joins them with the neighbouring tiles into whole lines.
///
/// # Safety
/// As for [`store`].
#[target_feature(enable = "avx")]
unsafe fn copy_past_cache(from: *const u8, to: *mut u8, length: usize) {
    const VECTOR: usize = size_of::<__m256i>();
    let head = (to.addr().wrapping_neg() % VECTOR).min(length);
    let tail = length - (length - head) % VECTOR;
    // SAFETY: the caller's promise, and `to + head` is aligned for a vector.
    unsafe {
        let word = |at: usize| _mm_stream_si32(to.add(at).cast(), from.add(at).cast::<i32>().read());
        (0..head / 4).for_each(|at| word(4 * at));
        for at in (0..(tail - head) / VECTOR).map(|vector| head + vector * VECTOR) {
            _mm256_stream_si256(to.add(at).cast(), from.add(at).cast::<__m256i>().read_unaligned());
        }
        (tail / 4..length / 4).for_each(|at| word(4 * at));
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn a_tile_of_any_length_and_alignment_changes_only_its_own_place() {
        let tile = (1..=40u32).collect_vec();
        for (first, count) in (0..16).cartesian_product(0..=tile.len()) {
            let mut array = [0u32; 64];
            let mut expected = array;
            expected[first..first + count].copy_from_slice(&tile[..count]);
            let start = array.as_mut_ptr();
            start.expose_provenance();
            let operands = Operands { tile: tile.as_ptr().cast(), offset: &(4 * first), length: &(4 * count) };
            // SAFETY: the place is within the array.
            unsafe { store(start.cast(), &operands) };
            fence();
            assert_eq!(array, expected);
        }
    }
}
