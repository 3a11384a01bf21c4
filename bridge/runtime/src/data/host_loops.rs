//! `do concurrent` loops that run on the host while their arrays are mapped.
//!
//! Such programs are written for compilers that run the loops on the device, so no directive moves their results.
//! What a loop changes is sent before the device's copy is next used. A loop that needs what only the device has stops
//! the program: fetching that could overwrite something newer on the host.

use std::hash::BuildHasher;
use std::ops::Range;

use fxla_ir::{Footprint, View};
use rustc_hash::FxBuildHasher;

use super::mapping::Locked;
use super::spans::Spans;
use super::table::{Part, is_inside, table};
use crate::engine::Failure;
use crate::memory::{bytes, copy};
use crate::messages::{Place, stop};

const REMEDY: &str = "compile with -fdo-concurrent-to-openmp=device, or use target update";

/// How one mapping's two copies stand to each other.
#[derive(Default)]
pub(super) struct Freshness {
    /// Set if the device may have stored since the last copy in either direction: a sample of the host's copy then.
    host_when_stored: Option<u64>,
    /// The device may have stored since the whole mapping was last copied. Otherwise the host has the serial values.
    has_stored: bool,
    /// The sections that loops have written since the device's copy was last used.
    unsent: Spans<Written>,
}

struct Written {
    /// What the section's runs held before the loop, if only changes may be sent: the device may have newer elements.
    before: Option<Vec<u8>>,
    /// The loop and the array, if the device's copy was newer. A value that the loop stored again then looks like one
    /// that it left alone.
    unclear: Option<(Place<'static>, &'static str)>,
}

/// The elements of an array between these subscripts. `None` if there are none.
pub(super) fn reach(mut view: View, element_bytes: i64, subscripts: &[[i64; 2]]) -> Option<Footprint> {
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

/// Enough to tell that other host code has since filled the array.
fn sample(span: Range<i64>) -> u64 {
    let step = ((span.end - span.start) as usize / 32).max(1).next_multiple_of(8);
    let word = |start: i64| bytes(start..span.end.min(start + 8));
    span.clone().step_by(step).fold(0, |hash, start| FxBuildHasher.hash_one((hash, word(start))))
}

/// Call before a loop that uses `array`.
pub(super) fn prepare(array: &Footprint, name: &'static str, reads: bool, writes: bool, place: Place<'static>) {
    let parts = table().parts(array);
    for Part { mapping, section, .. } in parts {
        let mut locked = mapping.lock();
        if locked.freshness().unsent.meeting(&section).any(|(_, written, _)| is_inside(&section, written)) {
            continue;
        }
        let is_stale = locked.is_stale(&section, place).unwrap_or_else(|failure| stop(Some(place), failure.cause));
        if is_stale && reads {
            let cause = format!("this do concurrent runs on the host, but the newest {name} is on the device");
            stop(Some(place), format_args!("{cause}; {REMEDY}"));
        } else if writes {
            let has_stored = locked.freshness().has_stored;
            let differs = has_stored
                && locked.differs(&section, place).unwrap_or_else(|failure| stop(Some(place), failure.cause));
            let before = differs.then(|| section.runs().map(bytes).collect::<Vec<_>>().concat());
            locked.freshness().unsent.insert(section, Written { before, unclear: differs.then_some((place, name)) });
        }
    }
}

impl Locked<'_> {
    pub fn is_newer_on_device(&mut self) -> bool {
        self.freshness().host_when_stored.is_some()
    }

    pub(super) fn note_device_store(&mut self) {
        let span = self.mapping.host.span();
        self.freshness().has_stored = true;
        self.freshness().host_when_stored.get_or_insert_with(|| sample(span));
    }

    /// Call when a directive copies a section either way. The program is then taken to keep the copies in step.
    pub(super) fn note_copy(&mut self, section: &Footprint) {
        let is_whole = section.covers(&self.mapping.host);
        let Freshness { host_when_stored, has_stored, unsent } = self.freshness();
        *host_when_stored = None;
        *has_stored &= !is_whole;
        let met: Vec<_> = unsent.meeting(section).map(|(key, written, _)| (key, is_inside(written, section))).collect();
        for (key, is_sent) in met {
            unsent[key].unclear = None;
            if is_sent {
                unsent.remove(key);
            }
        }
    }

    fn is_stale(&mut self, section: &Footprint, place: Place) -> Result<bool, Failure> {
        let Some(then) = self.freshness().host_when_stored else { return Ok(false) };
        let is_stale = then == sample(self.mapping.host.span()) && self.differs(section, place)?;
        if !is_stale && section.covers(&self.mapping.host) {
            self.freshness().host_when_stored = None;
        }
        Ok(is_stale)
    }

    /// Call before using the device's copy.
    pub(super) fn send_host_results(&mut self, place: Place) -> Result<(), Failure> {
        if self.freshness().unsent.is_empty() {
            return Ok(());
        }
        let unsent: Vec<_> = std::mem::take(&mut self.freshness().unsent).into_entries().collect();
        self.move_to_shadow(place)?;
        for (section, written) in &unsent {
            match &written.before {
                Some(before) => self.copy_changes(section, before),
                None => self.plain_runs(section).for_each(|run| copy(run.clone(), run.start + self.mapping.distance)),
            }
        }
        for (section, written) in unsent {
            if let Some((written_at, name)) = written.unclear
                && self.differs(&section, place)?
            {
                let cause = format!("this do concurrent wrote {name} on the host, but {place} uses the device's copy");
                stop(Some(written_at), format_args!("{cause}; {REMEDY}"));
            }
        }
        self.settle(place)
    }

    /// Gives the shadow the elements of a section that are no longer as they were `before`.
    fn copy_changes(&self, section: &Footprint, mut before: &[u8]) {
        let size = self.unit().bytes();
        for run in section.runs() {
            let length = run.end - run.start;
            let old = before.split_off(..length as usize).expect("each run was kept");
            for plain in self.plain_runs(&Footprint::new(run.start, length, [])) {
                let old = old[(plain.start - run.start) as usize..].chunks(size);
                for ((address, new), old) in plain.clone().step_by(size).zip(bytes(plain).chunks(size)).zip(old) {
                    if !old.starts_with(new) {
                        copy(address..address + new.len() as i64, address + self.mapping.distance);
                    }
                }
            }
        }
    }
}
