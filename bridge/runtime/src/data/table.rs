//! Which host memory is mapped, and how many times.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fxla_ir::Footprint;
use parking_lot::{Mutex, MutexGuard, ReentrantMutex, ReentrantMutexGuard};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Mapping;
use super::spans::{Key, Spans};
use crate::engine::Failure;
use crate::messages::Place;

static TABLE: Mutex<Table> = Mutex::new(Table {
    storage: Spans::new(),
    items: Spans::new(),
    by_shadow: BTreeMap::new(),
    globals: Vec::new(),
    links: Vec::new(),
    exposed: BTreeMap::new(),
});

/// Compiled programs read this too.
#[unsafe(export_name = "fxla_has_mappings")]
pub static HAS_MAPPINGS: AtomicBool = AtomicBool::new(false);

/// The count of what is never unmapped.
pub(super) const FOREVER: u64 = u64::MAX;

pub(super) type Turn = ReentrantMutexGuard<'static, ()>;

/// Where the device's `declare target` variables are swapped to the host's addresses, a region that may use one
/// has a turn to itself, and other directives wait for its end. Take it before the table.
pub(super) fn turn() -> Option<Turn> {
    static TURN: ReentrantMutex<()> = ReentrantMutex::new(());
    super::declared::has_swapped().then(|| TURN.lock())
}

/// Take it before any mapping's own lock.
pub(crate) fn table() -> MutexGuard<'static, Table> {
    TABLE.lock()
}

pub(super) fn is_empty() -> bool {
    !HAS_MAPPINGS.load(Ordering::Relaxed)
}

pub(crate) struct Table {
    /// The host memory that each mapping has room for.
    pub(super) storage: Spans<Storage>,
    /// The parts that count as mapped. An array has one; a structure may have one for each member.
    pub(super) items: Spans<Item>,
    /// Keys into `storage`.
    by_shadow: BTreeMap<i64, Key>,
    /// The `declare target` variables.
    pub(super) globals: Vec<Arc<Mapping>>,
    /// The variables that count among those while they are mapped.
    pub(super) links: Vec<Footprint>,
    /// By their address in the device's own memory, those whose address the program has been told.
    exposed: BTreeMap<i64, Arc<Mapping>>,
}

pub(super) struct Storage {
    pub mapping: Arc<Mapping>,
    items: usize,
    /// How many running constructs need a structure only for its members' sake.
    pub holds: u64,
}

impl Storage {
    pub fn is_idle(&self) -> bool {
        self.items == 0 && self.holds == 0
    }
}

pub(super) struct Item {
    storage: Key,
    pub count: u64,
}

/// What a section has in common with one item, and that item's count.
pub(super) struct Part {
    pub mapping: Arc<Mapping>,
    pub section: Footprint,
    pub count: u64,
}

impl Part {
    pub fn copy_in(&self, place: Place) -> Result<(), Failure> {
        let mut locked = self.mapping.lock();
        locked.note_copy(&self.section);
        locked.copy_in(&self.section, place)
    }

    pub fn copy_out(&self, place: Place) -> Result<(), Failure> {
        let mut locked = self.mapping.lock();
        locked.send_host_results(place)?;
        locked.note_copy(&self.section);
        locked.copy_out(&self.section, place)
    }
}

pub(super) fn is_inside(section: &Footprint, other: &Footprint) -> bool {
    other.covers(section) || common_parts(section, other).iter().map(Footprint::size).sum::<i64>() == section.size()
}

pub(super) fn common_parts(section: &Footprint, item: &Footprint) -> Vec<Footprint> {
    if item.covers(section) {
        return vec![section.clone()];
    } else if section.covers(item) {
        return vec![item.clone()];
    }
    let (mut ours, mut theirs, mut parts) = (section.runs().peekable(), item.runs().peekable(), Vec::new());
    while let Some((a, b)) = ours.peek().zip(theirs.peek()) {
        let (start, end) = (a.start.max(b.start), a.end.min(b.end));
        parts.extend((start < end).then(|| Footprint::new(start, end - start, [])));
        if a.end < b.end {
            ours.next()
        } else {
            theirs.next()
        };
    }
    // One strided copy is much quicker than a copy for each run.
    let size: i64 = parts.iter().map(Footprint::size).sum();
    [section, item].into_iter().find(|whole| whole.size() == size).map_or(parts, |whole| vec![whole.clone()])
}

impl Table {
    /// The storage that holds any of `section`, whether or not that part counts as mapped.
    pub(super) fn holding(&self, section: &Footprint) -> Option<Key> {
        self.storage.meeting(section).next().map(|(key, ..)| key)
    }

    /// The mapping that has any of `section` mapped.
    pub(crate) fn present(&self, section: &Footprint) -> Option<Arc<Mapping>> {
        self.items.meeting(section).next().map(|(.., item)| self.storage[item.storage].mapping.clone())
    }

    pub(super) fn parts(&self, section: &Footprint) -> Vec<Part> {
        let parts = self.items.meeting(section).flat_map(|(_, mapped, &Item { storage, count })| {
            let part = move |section| Part { mapping: self.storage[storage].mapping.clone(), section, count };
            common_parts(section, mapped).into_iter().map(part)
        });
        parts.collect()
    }

    pub(super) fn mappings(&self) -> Vec<Arc<Mapping>> {
        self.storage.values().map(|storage| storage.mapping.clone()).collect()
    }

    fn key(&self, mapping: &Mapping) -> Option<Key> {
        self.by_shadow.get(&mapping.reserved().start).copied()
    }

    pub(crate) fn with_shadow(&self, address: i64) -> Option<Arc<Mapping>> {
        let (_, key) = self.by_shadow.range(..=address).next_back()?;
        Some(&self.storage[*key].mapping).filter(|mapping| mapping.reserved().contains(&address)).cloned()
    }

    /// The mapping at an address in the device's own memory, and that address in its shadow.
    pub(super) fn at_device_address(&self, address: i64) -> Option<(Arc<Mapping>, i64)> {
        let (start, mapping) = self.exposed.range(..=address).next_back()?;
        let shadow = mapping.shadow();
        Some((mapping.clone(), shadow.start + (address - start))).filter(|(_, address)| shadow.contains(address))
    }

    /// The first mapping in a span of the device's own memory, and the distance from there to its shadow.
    pub(super) fn in_device_span(&self, span: Range<i64>) -> Option<(Arc<Mapping>, i64)> {
        let at = |address: i64| self.at_device_address(address).map(|(mapping, shadow)| (mapping, shadow - address));
        at(span.start).or_else(|| at(*self.exposed.range(span).next()?.0))
    }

    pub(super) fn insert(&mut self, mapping: Arc<Mapping>) {
        self.globals.extend(mapping.is_global().then(|| mapping.clone()));
        let shadow = mapping.reserved().start;
        let key = self.storage.insert(mapping.host.clone(), Storage { mapping, items: 0, holds: 0 });
        self.by_shadow.insert(shadow, key);
        HAS_MAPPINGS.store(true, Ordering::Relaxed);
    }

    /// Of the section, only what the storage has room for.
    pub(super) fn add_item(&mut self, storage: Key, section: &Footprint) {
        for part in common_parts(section, &self.storage[storage].mapping.host) {
            self.storage[storage].items += 1;
            self.items.insert(part, Item { storage, count: 0 });
        }
    }

    pub(super) fn remove_uncounted_items(&mut self, section: &Footprint) {
        for key in self.items.keys_meeting(section) {
            if self.items[key].count == 0 {
                self.storage[self.items[key].storage].items -= 1;
                self.items.remove(key);
            }
        }
    }

    pub(super) fn remove(&mut self, mapping: &Arc<Mapping>) {
        let Some(key) = self.by_shadow.remove(&mapping.reserved().start) else { return };
        if self.storage.remove(key).is_some_and(|storage| storage.items > 0) {
            for item in self.items.keys_meeting(&mapping.host) {
                if self.items[item].storage == key {
                    self.items.remove(item);
                }
            }
        }
        if mapping.is_global() {
            self.globals.retain(|global| !Arc::ptr_eq(global, mapping));
        }
        if mapping.is_exposed() {
            self.exposed.retain(|_, exposed| !Arc::ptr_eq(exposed, mapping));
        }
        HAS_MAPPINGS.store(!self.storage.is_empty(), Ordering::Relaxed);
    }

    /// Removes the storage of those sections that nothing needs. A structure stays as long as a chain of allocatable
    /// or pointer members leads from it to something mapped.
    pub(super) fn remove_idle<'a>(&mut self, sections: impl Iterator<Item = &'a Footprint>) {
        let met = sections.flat_map(|section| self.storage.meeting(section));
        let mut idle: FxHashSet<Key> = met.filter(|(.., storage)| storage.is_idle()).map(|(key, ..)| key).collect();
        let mut pending: Vec<Key> = idle.iter().copied().collect();
        let mut owners: FxHashMap<Key, Vec<Key>> = FxHashMap::default();
        let mut needed = Vec::new();
        while let Some(owner) = pending.pop() {
            for member in self.storage[owner].mapping.lock().attached().filter_map(|member| self.key(&member)) {
                if !self.storage[member].is_idle() {
                    needed.push(owner);
                    break;
                }
                owners.entry(member).or_default().push(owner);
                pending.extend(idle.insert(member).then_some(member));
            }
        }
        while let Some(key) = needed.pop() {
            idle.remove(&key);
            needed.extend(owners.remove(&key).unwrap_or_default());
        }
        idle.into_iter().for_each(|key| self.remove(&self.storage[key].mapping.clone()));
    }

    pub(super) fn expose(&mut self, mapping: &Arc<Mapping>, place: Place) -> Result<i64, Failure> {
        let address = mapping.lock().expose(place)?;
        self.exposed.insert(address, mapping.clone());
        Ok(address)
    }

    /// Drops the mappings of host memory that is being freed.
    pub(crate) fn forget(&mut self, freed: Range<i64>) {
        for key in self.storage.keys_meeting(&Footprint::new(freed.start, freed.end - freed.start, [])) {
            self.remove(&self.storage[key].mapping.clone());
        }
    }
}
