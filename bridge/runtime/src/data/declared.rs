//! What the program's constructors announce: `declare target` variables and `requires unified_shared_memory`. These
//! are recorded whatever the device, and without loading XLA.

use std::sync::atomic::{AtomicBool, Ordering};

use fxla_ir::Footprint;
use parking_lot::{ReentrantMutex, ReentrantMutexGuard, RwLock};

use super::spans::Spans;
use super::table::table;
use crate::device::engine;
use crate::host::messages::stop;

static VARIABLES: RwLock<Spans<()>> = RwLock::new(Spans::new());
/// The variables that native code can reach only at the host's address, as in object files of the first format.
static SWAPPED: RwLock<Spans<()>> = RwLock::new(Spans::new());
static IS_UNIFIED: AtomicBool = AtomicBool::new(false);

/// Records a `declare target` variable.
pub(super) fn add(variable: Footprint) {
    VARIABLES.write().insert(variable, ());
}

pub(super) fn contains(address: i64) -> bool {
    VARIABLES.read().meeting(&Footprint::new(address, 1, [])).next().is_some()
}

pub(super) fn add_swapped(address: i64) {
    SWAPPED.write().insert(Footprint::new(address, 1, []), ());
}

/// Whether native code needs the device's values of this memory to stand in the host's place.
pub(super) fn is_swapped(host: &Footprint) -> bool {
    SWAPPED.read().meeting(host).next().is_some()
}

pub(super) type Turn = ReentrantMutexGuard<'static, ()>;

/// Where the device's `declare target` variables are swapped to the host's addresses, a region that may use one
/// has a turn to itself, and other directives wait for its end. Take the turn before the table.
pub(super) fn turn() -> Option<Turn> {
    static TURN: ReentrantMutex<()> = ReentrantMutex::new(());
    (!SWAPPED.read().is_empty()).then(|| TURN.lock())
}

/// Whether a map clause gives the device a copy of its own.
pub(crate) fn has_two_copies() -> bool {
    engine::is_separate() && !IS_UNIFIED.load(Ordering::Relaxed)
}

/// Other files' constructors may already have mapped their `declare target` variables.
pub(crate) fn require_unified_memory() {
    let mut table = table();
    IS_UNIFIED.store(true, Ordering::Relaxed);
    for mapping in table.mappings() {
        if !mapping.is_global() || mapping.lock().is_newer_on_device() {
            let name = mapping.name;
            stop(None, format_args!("a library requires unified_shared_memory, but {name} already has a device copy"));
        }
        table.remove(&mapping);
    }
}
