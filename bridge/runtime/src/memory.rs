//! The program's memory, by address.
//!
//! Invariant: every address that reaches this module comes from a variable of a running segment or directive, from
//! a shadow or from [`Memory::allocate`], and has been checked against that array's extents.

use std::ops::Range;
use std::sync::Arc;

use fxla_bind::{Host, Resident};

use crate::data::Mapping;
use crate::messages::Place;

/// Sizes that come from whole arrays are not worth a record of every element.
const MOST_READS: usize = 256;

/// A scalar's place, and the bytes that it held.
pub(crate) struct Read(Range<i64>, [u8; 16]);

/// Memory as one launch sees it. It frees what the launch allocated and no variable took.
pub(crate) struct Memory<'a> {
    place: Place<'a>,
    /// On a device with memory of its own, the mappings that the launch's variables lie in.
    mappings: Option<&'a [Arc<Mapping>]>,
    allocated: Vec<i64>,
    /// Every read so far, in order. `None` on a device, after an allocation, past `MOST_READS`, and once taken.
    reads: Option<Vec<Read>>,
}

pub(crate) fn bytes<'a>(span: Range<i64>) -> &'a [u8] {
    // SAFETY: the module's invariant.
    unsafe {
        std::slice::from_raw_parts(
            std::ptr::with_exposed_provenance(span.start as usize),
            (span.end - span.start) as usize,
        )
    }
}

/// `span` is stored by the running segment, which so has it to itself.
pub(crate) fn bytes_mut<'a>(span: Range<i64>) -> &'a mut [u8] {
    // SAFETY: the module's invariant.
    unsafe {
        std::slice::from_raw_parts_mut(
            std::ptr::with_exposed_provenance_mut(span.start as usize),
            (span.end - span.start) as usize,
        )
    }
}

/// The two may overlap.
pub(crate) fn copy(from: Range<i64>, to: i64) {
    let (source, target) = (
        std::ptr::with_exposed_provenance::<u8>(from.start as usize),
        std::ptr::with_exposed_provenance_mut(to as usize),
    );
    // SAFETY: the module's invariant.
    unsafe { std::ptr::copy(source, target, (from.end - from.start) as usize) }
}

impl<'a> Memory<'a> {
    pub fn new(place: Place<'a>, mappings: Option<&'a [Arc<Mapping>]>) -> Self {
        Self { place, mappings, allocated: Vec::new(), reads: mappings.is_none().then(Vec::new) }
    }

    pub fn take_reads(&mut self) -> Option<Vec<Read>> {
        self.reads.take()
    }

    /// `reads` are those of a launch with the same variables. Up to the first that differs this launch would make
    /// them too, so their addresses are as good as checked.
    pub fn would_repeat(&self, reads: &[Read]) -> bool {
        self.mappings.is_none() && reads.iter().all(|Read(span, held)| held.starts_with(bytes(span.clone())))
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
        into.copy_from_slice(bytes(span.clone()));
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
        let address = crate::allocation::__wrap_malloc(bytes.max(1)).expose_provenance() as i64;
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
