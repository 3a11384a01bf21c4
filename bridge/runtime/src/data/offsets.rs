//! How a procedure that runs natively for a target region finds the device's `declare target` variables. The host's
//! copies stay where they are, so the host's other threads may go on using them.

use std::cell::RefCell;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};

use fxla_ir::Footprint;
use rustc_hash::FxHashMap;

use super::declared;
use super::icv::Icv;
use super::table::table;

/// How many regions are running native code that may name a `declare target` variable. At zero, programs ask
/// for no offset.
#[unsafe(export_name = "fxla_pinned_globals")]
pub static PINNED_GLOBALS: AtomicI32 = AtomicI32::new(0);

/// Counts the starts of regions that use offsets. Each start expires the cached offsets, since a `link`
/// variable may have a new copy.
static EPOCH: AtomicU64 = AtomicU64::new(0);

/// Makes procedures ask for their variables' offsets, until dropped.
pub(super) struct Offsets(());

impl Offsets {
    pub fn publish() -> Self {
        EPOCH.fetch_add(1, Ordering::Release);
        PINNED_GLOBALS.fetch_add(1, Ordering::Release);
        Self(())
    }
}

impl Drop for Offsets {
    fn drop(&mut self) {
        PINNED_GLOBALS.fetch_sub(1, Ordering::Release);
    }
}

/// The distance from the host's copy of the variable at `address` to the one that the calling task must use.
pub(crate) fn device_offset(address: i64) -> i64 {
    // A small procedure is called for each element, so threads must not meet at the table's lock.
    thread_local!(static KNOWN: RefCell<FxHashMap<i64, (u64, i64)>> = RefCell::default());
    if !Icv::current().is_on_device {
        return 0;
    }
    let epoch = EPOCH.load(Ordering::Acquire);
    KNOWN.with_borrow_mut(|known| match known.get(&address) {
        Some(&(when, offset)) if when == epoch => offset,
        _ => {
            let mapping = table().present(&Footprint::new(address, 1, []));
            let offset =
                mapping.filter(|mapping| !declared::is_swapped(&mapping.host)).map_or(0, |mapping| mapping.distance);
            known.insert(address, (epoch, offset));
            offset
        }
    })
}
