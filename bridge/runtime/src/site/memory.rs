//! The program's memory as binding reads it: the scalars that extents and offsets depend on, and new allocations.

use std::ops::Range;
use std::sync::Arc;

use fxla_bind::{Host, Resident};

use crate::data::Mapping;
use crate::host::allocation;
use crate::host::messages::Place;
use crate::host::window::Window;

/// Sizes that come from whole arrays are not worth a record of every element.
const MOST_READS: usize = 256;

/// A scalar's addresses, and the bytes that it held.
pub(super) struct Read(Range<i64>, [u8; 16]);

/// Memory as one launch sees it. Dropping this frees what the launch allocated and no variable took.
pub(super) struct Memory<'a> {
    place: Place<'a>,
    /// On a device with memory of its own, the mappings that the launch's variables lie in.
    mappings: Option<&'a [Arc<Mapping>]>,
    allocated: Vec<i64>,
    /// Every read so far, in order. `None` on a device, after an allocation, past `MOST_READS`, and once taken.
    reads: Option<Vec<Read>>,
}

impl<'a> Memory<'a> {
    /// # Safety
    /// The result is given only to a [`fxla_bind::Launch`] on live variables, which checks each address that it reads
    /// against their extents.
    pub unsafe fn new(place: Place<'a>, mappings: Option<&'a [Arc<Mapping>]>) -> Self {
        Self { place, mappings, allocated: Vec::new(), reads: mappings.is_none().then(Vec::new) }
    }

    pub fn take_reads(&mut self) -> Option<Vec<Read>> {
        self.reads.take()
    }

    /// Whether each of an earlier launch's reads would give the same bytes now.
    ///
    /// # Safety
    /// `reads` were made by a launch of the same kernel on the same views as this one.
    pub unsafe fn would_repeat(&self, reads: &[Read]) -> bool {
        // SAFETY: up to the first read that differs, this launch would check and make the same reads.
        let is_unchanged = |Read(span, held): &Read| held.starts_with(unsafe { Window::new(span.clone()) }.all());
        self.mappings.is_none() && reads.iter().all(is_unchanged)
    }

    fn mapping_at(&self, address: i64) -> Option<&Arc<Mapping>> {
        self.mappings?.iter().find(|mapping| mapping.reserved().contains(&address))
    }

    /// The allocation at `address` now belongs to a variable.
    pub fn hand_over(&mut self, address: i64) {
        self.allocated.retain(|allocated| *allocated != address);
    }
}

impl Host for Memory<'_> {
    fn read(&mut self, address: i64, _: &str, into: &mut [u8]) -> Result<(), String> {
        if let Some(mapping) = self.mapping_at(address) {
            return mapping.lock().read(address, into, self.place).map_err(|failure| failure.cause);
        }
        let span = address..address + into.len() as i64;
        // SAFETY: the promise of `new`.
        into.copy_from_slice(unsafe { Window::new(span.clone()) }.all());
        self.reads.take_if(|reads| reads.len() == MOST_READS);
        if let Some(reads) = &mut self.reads {
            let mut held = [0; 16];
            held[..into.len()].copy_from_slice(into);
            reads.push(Read(span, held));
        }
        Ok(())
    }

    fn allocate(&mut self, bytes: usize) -> Option<i64> {
        // An array of no elements needs an address too, to count as allocated.
        let address = allocation::allocate(bytes.max(1)).expose_provenance() as i64;
        self.allocated.push(address);
        // What is worked out from here on names memory that no later launch has.
        self.reads = None;
        (address != 0).then_some(address)
    }

    fn is_separate(&self) -> bool {
        self.mappings.is_some()
    }

    fn resident(&self, span: Range<i64>) -> Option<Resident> {
        self.mapping_at(span.start).map(|mapping| mapping.lock().resident())
    }
}

impl Drop for Memory<'_> {
    fn drop(&mut self) {
        for address in &self.allocated {
            // SAFETY: it came from `malloc`, and no variable has it.
            unsafe { libc::free(std::ptr::with_exposed_provenance_mut(*address as usize)) };
        }
    }
}
