//! The descriptors in a structure whose device copies point to shadows.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use super::Mapping;
use crate::memory::bytes_mut;

/// By the descriptors' host addresses.
#[derive(Default)]
pub(super) struct Attachments {
    descriptors: BTreeMap<i64, Vec<u8>>,
    targets: BTreeMap<i64, Weak<Mapping>>,
}

fn patch(address: i64, descriptor: &[u8]) {
    bytes_mut(address..address + descriptor.len() as i64).copy_from_slice(descriptor);
}

impl Attachments {
    /// `distance` leads to the structure's shadow.
    pub fn insert(&mut self, address: i64, descriptor: Vec<u8>, target: Weak<Mapping>, distance: i64) {
        patch(address + distance, &descriptor);
        self.descriptors.insert(address, descriptor);
        self.targets.insert(address, target);
    }

    pub fn patch_all(&self, distance: i64) {
        self.descriptors.iter().for_each(|(address, descriptor)| patch(address + distance, descriptor));
    }

    /// The mappings that the descriptors point to.
    pub fn targets(&mut self) -> impl Iterator<Item = Arc<Mapping>> {
        // Members that are unmapped one at a time must not be passed over again and again.
        while let Some(gone) = self.targets.first_entry().filter(|target| target.get().strong_count() == 0) {
            gone.remove();
        }
        self.targets.values().filter_map(Weak::upgrade)
    }

    /// The parts of a run of host memory that are in no descriptor.
    pub fn around(&self, run: Range<i64>) -> impl Iterator<Item = Range<i64>> {
        let before = self.descriptors.range(..run.start).next_back();
        let holes = before.into_iter().chain(self.descriptors.range(run.clone()));
        let holes = holes.map(|(start, bytes)| *start..start + bytes.len() as i64).chain(Some(run.end..run.end));
        let gaps = holes.scan(run.start, |next, hole| {
            let gap = *next..hole.start;
            *next = hole.end.max(*next);
            Some(gap)
        });
        gaps.filter(|gap| !gap.is_empty())
    }
}
