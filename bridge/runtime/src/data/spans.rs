//! Values that are found by the memory that they stand for.

use std::collections::BTreeMap;
use std::ops::Range;

use fxla_ir::Footprint;

/// Spans of like length are kept together, so that one long span does not widen the search among short ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    /// The span is shorter than two to this power.
    class: u32,
    start: i64,
    serial: u64,
}

pub(super) struct Spans<T> {
    values: BTreeMap<Key, (Footprint, T)>,
    /// A bit for each class that may have values.
    classes: u64,
    inserted: u64,
}

impl<T> Default for Spans<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Spans<T> {
    pub const fn new() -> Self {
        Self { values: BTreeMap::new(), classes: 0, inserted: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn insert(&mut self, footprint: Footprint, value: T) -> Key {
        let Range { start, end } = footprint.span();
        let key = Key { class: i64::BITS - (end - start).leading_zeros(), start, serial: self.inserted };
        self.inserted += 1;
        self.classes |= 1 << key.class;
        self.values.insert(key, (footprint, value));
        key
    }

    pub fn remove(&mut self, key: Key) -> Option<T> {
        let (_, value) = self.values.remove(&key)?;
        if self.is_empty() {
            self.classes = 0;
        }
        Some(value)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.values.values().map(|(_, value)| value)
    }

    pub fn into_entries(self) -> impl Iterator<Item = (Footprint, T)> {
        self.values.into_values()
    }

    /// Those that may share a byte with `section`.
    pub fn meeting(&self, section: &Footprint) -> impl Iterator<Item = (Key, &Footprint, &T)> {
        let span = section.span();
        let rest = |classes: &u64| Some(classes & classes.wrapping_sub(1));
        let classes = std::iter::successors(Some(self.classes), rest).take_while(|classes| *classes != 0);
        let near = classes.map(u64::trailing_zeros).flat_map(move |class| {
            let key = |start| Key { class, start, serial: 0 };
            self.values.range(key(span.start.saturating_sub_unsigned(1 << class))..key(span.end))
        });
        near.map(|(key, (footprint, value))| (*key, footprint, value)).filter(|(_, other, _)| other.may_meet(section))
    }

    pub fn keys_meeting(&self, section: &Footprint) -> Vec<Key> {
        self.meeting(section).map(|(key, ..)| key).collect()
    }
}

impl<T> std::ops::Index<Key> for Spans<T> {
    type Output = T;

    fn index(&self, key: Key) -> &T {
        &self.values[&key].1
    }
}

impl<T> std::ops::IndexMut<Key> for Spans<T> {
    fn index_mut(&mut self, key: Key) -> &mut T {
        &mut self.values.get_mut(&key).expect("the key has a value").1
    }
}
