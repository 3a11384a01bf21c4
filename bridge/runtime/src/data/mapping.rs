//! The device's copy of one piece of host memory, which at any time is in a device buffer, in the shadow, or both.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use fxla_bind::Resident;
use fxla_ir::{Footprint, Type};
use fxla_pjrt::Handle;
use parking_lot::{Mutex, MutexGuard};

use super::attachments::Attachments;
use super::host_loops::Freshness;
use super::sections;
use super::shadow::Shadow;
use crate::engine::{self, Failure};
use crate::memory::{bytes, bytes_mut, copy};
use crate::messages::{Place, fall_back};
use crate::transfer::Transfer;

/// Up to this many bytes wait in the shadow until a kernel wants them, so that small arrays never load XLA.
const SMALL: i64 = 64 << 10;

pub(crate) struct Mapping {
    pub name: &'static str,
    pub host: Footprint,
    /// From the host's copy to the shadow.
    pub distance: i64,
    /// Covers the whole variable, so that no subscript of a partly mapped array can reach another's shadow.
    shadow: Shadow,
    /// A structure may hold descriptors, which the host reads, so its copies always pass through the shadow.
    is_structure: bool,
    is_global: bool,
    is_exposed: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    buffer: Option<Handle>,
    unit: Option<Type>,
    /// If neither holds the data, there is none yet.
    in_buffer: bool,
    in_shadow: bool,
    /// How many regions are running native code on the shadow. Meanwhile only the shadow holds the data.
    pins: u32,
    attachments: Attachments,
    freshness: Freshness,
    /// How many of those regions have the data at the host's address, with the host's own bytes set aside here.
    swaps: u32,
    set_aside: Vec<u8>,
}

impl Mapping {
    /// `unit` is `None` for a derived type.
    pub fn new(
        name: &'static str,
        host: Footprint,
        whole: Range<i64>,
        unit: Option<Type>,
        is_global: bool,
    ) -> Result<Self, String> {
        let reach = whole.start.min(host.span().start)..whole.end.max(host.span().end);
        let (shadow, distance) =
            Shadow::new(reach).map_err(|error| format!("there is no room to map {name}: {error}"))?;
        let state = Mutex::new(State { unit, ..State::default() });
        Ok(Self {
            name,
            host,
            distance,
            shadow,
            is_global,
            is_structure: unit.is_none(),
            is_exposed: AtomicBool::new(false),
            state,
        })
    }

    /// Device memory that stands for no host memory. Its shadow is its own host.
    pub fn without_host(name: &'static str, bytes: i64, unit: Type) -> Result<Self, String> {
        let mut mapping = Self::new(name, Footprint::new(0, bytes, []), 0..bytes, Some(unit), false)?;
        (mapping.host, mapping.distance) = (Footprint::new(mapping.distance, bytes, []), 0);
        Ok(mapping)
    }

    pub fn reserved(&self) -> Range<i64> {
        self.shadow.reserved.clone()
    }

    /// The part of the shadow that the buffer stands for.
    pub fn shadow(&self) -> Range<i64> {
        self.host.span().start + self.distance..self.host.span().end + self.distance
    }

    pub fn len(&self) -> i64 {
        self.shadow().end - self.shadow().start
    }

    /// Whether it is a `declare target` variable.
    pub fn is_global(&self) -> bool {
        self.is_global
    }

    pub fn is_exposed(&self) -> bool {
        self.is_exposed.load(Ordering::Relaxed)
    }

    pub fn lock(&self) -> Locked<'_> {
        Locked { mapping: self, state: self.state.lock() }
    }
}

pub(crate) struct Locked<'a> {
    pub mapping: &'a Mapping,
    state: MutexGuard<'a, State>,
}

impl Locked<'_> {
    fn transfer<'a>(&self, place: Place<'a>) -> Result<Transfer<'a>, Failure> {
        Ok(Transfer { device: engine::device()?, place, name: self.mapping.name.into() })
    }

    pub fn resident(&self) -> Resident {
        Resident { span: self.mapping.shadow(), unit: self.state.unit, is_exposed: self.mapping.is_exposed() }
    }

    pub(super) fn freshness(&mut self) -> &mut Freshness {
        &mut self.state.freshness
    }

    pub fn is_pinned(&self) -> bool {
        self.state.pins > 0
    }

    pub fn is_swapped(&self) -> bool {
        self.state.swaps > 0
    }

    /// The bytes that would have to move for a kernel on the device, and for code on the host.
    pub fn bytes_to_move(&self) -> (i64, i64) {
        let (State { in_buffer, in_shadow, .. }, bytes) = (&*self.state, self.mapping.len());
        (if *in_shadow && !in_buffer { bytes } else { 0 }, if *in_buffer && !in_shadow { bytes } else { 0 })
    }

    /// The type of the buffer's elements, or one that fits if there is no buffer yet.
    pub(super) fn unit(&self) -> Type {
        let span = self.mapping.shadow();
        let fits = |unit: &Type| (span.start | span.end) % unit.bytes() as i64 == 0;
        self.state.unit.into_iter().chain([Type::I64, Type::I32]).find(fits).unwrap_or(Type::I8)
    }

    /// The buffer, up to date and with elements of this type. The mapping is not pinned.
    pub fn buffer(&mut self, unit: Type, place: Place) -> Result<Handle, Failure> {
        self.send_host_results(place)?;
        self.fill_buffer(unit, place)
    }

    fn fill_buffer(&mut self, unit: Type, place: Place) -> Result<Handle, Failure> {
        let (transfer, shadow) = (self.transfer(place)?, self.mapping.shadow());
        let buffer = match self.state.buffer.clone() {
            Some(buffer) if self.state.in_buffer || self.mapping.is_exposed() => {
                if self.unit() != unit {
                    transfer.device.retype(&buffer, unit).map_err(|error| transfer.failure(error))?;
                    self.state.unit = Some(unit);
                }
                if !self.state.in_buffer {
                    let all = Footprint::new(shadow.start, self.mapping.len(), []);
                    sections::write(&transfer, &buffer, &self.resident(), &all, 0)?;
                }
                buffer
            }
            _ if self.state.in_shadow => transfer.upload(unit, bytes(shadow))?,
            _ => transfer.allocate(unit, self.mapping.len() as usize)?,
        };
        (self.state.buffer, self.state.unit, self.state.in_buffer) = (Some(buffer.clone()), Some(unit), true);
        Ok(buffer)
    }

    /// Call after a launch that stores into the buffer.
    pub fn stored_on_device(&mut self) {
        self.note_device_store();
        self.state.in_shadow = false;
    }

    fn fill_shadow(&mut self, place: Place) -> Result<(), Failure> {
        if let Some(buffer) = self.state.buffer.as_ref().filter(|_| !self.state.in_shadow && self.state.in_buffer) {
            self.transfer(place)?.read(buffer, 0, bytes_mut(self.mapping.shadow()))?;
            self.state.attachments.patch_all(self.mapping.distance);
        }
        // Whoever knows the buffer's address may change it at any time.
        self.state.in_shadow = !self.mapping.is_exposed() || self.is_pinned();
        Ok(())
    }

    /// Call before changing the shadow.
    pub(super) fn move_to_shadow(&mut self, place: Place) -> Result<(), Failure> {
        self.fill_shadow(place)?;
        (self.state.in_shadow, self.state.in_buffer) = (true, false);
        self.state.buffer.take_if(|_| !self.mapping.is_exposed());
        Ok(())
    }

    /// Call after changing the shadow.
    pub(super) fn settle(&mut self, place: Place) -> Result<(), Failure> {
        if self.mapping.is_exposed() && !self.is_pinned() {
            let buffer = self.fill_buffer(self.unit(), place)?;
            self.state.in_shadow = false;
            self.transfer(place)?.wait(&buffer)?;
        }
        Ok(())
    }

    /// The runs of a section of the host's copy, less the descriptors that differ between the two copies.
    pub(super) fn plain_runs(&self, section: &Footprint) -> impl Iterator<Item = Range<i64>> {
        section.runs().flat_map(|run| self.state.attachments.around(run))
    }

    /// Whether the two copies of a section hold different bytes.
    pub(super) fn differs(&mut self, section: &Footprint, place: Place) -> Result<bool, Failure> {
        self.fill_shadow(place)?;
        let distance = self.mapping.distance;
        Ok(self.plain_runs(section).any(|run| bytes(run.start + distance..run.end + distance) != bytes(run)))
    }

    /// Copies a section of the host's copy to the device's.
    pub fn copy_in(&mut self, section: &Footprint, place: Place) -> Result<(), Failure> {
        let Mapping { host, distance, is_structure, .. } = self.mapping;
        if !self.is_pinned() && !is_structure {
            if section == host && !self.mapping.is_exposed() {
                *self.state = State { unit: self.state.unit, ..State::default() };
                if self.mapping.len() > SMALL && engine::has_device() {
                    match self.transfer(place).and_then(|transfer| transfer.upload(self.unit(), bytes(host.span()))) {
                        Ok(buffer) => {
                            (self.state.buffer, self.state.unit, self.state.in_buffer) =
                                (Some(buffer), Some(self.unit()), true);
                            return Ok(());
                        }
                        Err(failure) => fall_back(Some(place), &failure.cause),
                    }
                }
            } else if let Some(buffer) = self.buffer_for(section) {
                self.state.in_shadow = false;
                sections::write(&self.transfer(place)?, &buffer, &self.resident(), section, *distance)?;
                return self.settle(place);
            }
        }
        self.copy_to_shadow(section, place)
    }

    /// The same, without loading XLA for it.
    pub fn copy_to_shadow(&mut self, section: &Footprint, place: Place) -> Result<(), Failure> {
        self.move_to_shadow(place)?;
        self.plain_runs(section).for_each(|run| copy(run.clone(), run.start + self.mapping.distance));
        self.settle(place)
    }

    /// The buffer, if a kernel is to move this section in or out of it. For a small one, a compile is not worth it.
    fn buffer_for(&self, section: &Footprint) -> Option<Handle> {
        let is_worth_it = self.mapping.len() > SMALL || self.mapping.is_exposed();
        self.state.buffer.clone().filter(|_| is_worth_it && self.state.in_buffer && section.is_made_of(self.unit()))
    }

    /// Copies a section of the device's copy to the host's.
    pub fn copy_out(&mut self, section: &Footprint, place: Place) -> Result<(), Failure> {
        let distance = self.mapping.distance;
        let is_direct = !self.mapping.is_structure && (section.is_contiguous() || self.buffer_for(section).is_some());
        match self.state.buffer.as_ref().filter(|_| !self.state.in_shadow && self.state.in_buffer) {
            Some(buffer) if is_direct => {
                return sections::read(&self.transfer(place)?, buffer, &self.resident(), section, distance);
            }
            None if !self.state.in_shadow => return Ok(()),
            _ => self.fill_shadow(place)?,
        }
        self.plain_runs(section).for_each(|run| copy(run.start + distance..run.end + distance, run.start));
        Ok(())
    }

    /// Reads the device's copy at an address in the shadow.
    pub fn read(&mut self, address: i64, into: &mut [u8], place: Place) -> Result<(), Failure> {
        self.send_host_results(place)?;
        let span = address..address + into.len() as i64;
        match self.state.buffer.as_ref().filter(|_| !self.state.in_shadow && self.state.in_buffer) {
            Some(buffer) if self.mapping.len() > 64 && self.mapping.shadow().contains(&address) => {
                return self.transfer(place)?.read(buffer, (address - self.mapping.shadow().start) as usize, into);
            }
            Some(_) => self.fill_shadow(place)?,
            None => {}
        }
        into.copy_from_slice(bytes(span));
        Ok(())
    }

    /// Writes the device's copy at an address in the shadow.
    pub fn write(&mut self, address: i64, new: &[u8], place: Place) -> Result<(), Failure> {
        self.send_host_results(place)?;
        self.note_device_store();
        let section = Footprint::new(new.as_ptr().expose_provenance() as i64, new.len() as i64, []);
        let is_whole_units = (address | new.len() as i64) % self.unit().bytes() as i64 == 0;
        if let Some(buffer) = self.state.buffer.clone().filter(|_| self.state.in_buffer && is_whole_units) {
            self.state.in_shadow = false;
            sections::write(
                &self.transfer(place)?,
                &buffer,
                &self.resident(),
                &section,
                address - section.span().start,
            )?;
        } else {
            self.move_to_shadow(place)?;
            copy(section.span(), address);
        }
        self.settle(place)
    }

    /// Gives the descriptor at a host address these bytes on the device.
    pub fn attach(&mut self, address: i64, descriptor: Vec<u8>, target: Weak<Mapping>) {
        self.state.attachments.insert(address, descriptor, target, self.mapping.distance);
    }

    /// The mappings that this one's descriptors point to.
    pub fn attached(&mut self) -> impl Iterator<Item = Arc<Mapping>> {
        self.state.attachments.targets()
    }

    /// The buffer's address in the device's own memory, which from now on stays the same.
    pub fn expose(&mut self, place: Place) -> Result<i64, Failure> {
        let (buffer, transfer) = (self.buffer(self.unit(), place)?, self.transfer(place)?);
        self.note_device_store();
        self.mapping.is_exposed.store(true, Ordering::Relaxed);
        (self.state.in_shadow, self.state.in_buffer) = (self.is_pinned(), !self.is_pinned());
        transfer.wait(&buffer)?;
        transfer.device.address(&buffer).map_err(|error| transfer.failure(error))
    }

    /// Takes over the exposed buffer of a mapping of the same length, neither of which is pinned.
    pub fn take_buffer(&mut self, other: &mut Locked) {
        let State { buffer, unit, .. } = std::mem::take(&mut *other.state);
        *self.state = State { buffer, unit, in_buffer: true, ..State::default() };
    }

    /// With `swap`, the data also goes to the host's address, for native code that names a global directly.
    pub fn pin(&mut self, swap: bool, place: Place) -> Result<(), Failure> {
        self.send_host_results(place)?;
        self.move_to_shadow(place)?;
        self.state.pins += 1;
        self.state.swaps += u32::from(swap);
        if swap && self.state.swaps == 1 {
            self.state.set_aside = bytes(self.mapping.host.span()).to_vec();
            write_differences(self.mapping.host.span(), bytes(self.mapping.shadow()));
        }
        Ok(())
    }

    pub fn unpin(&mut self, swap: bool, place: Place) -> Result<(), Failure> {
        self.state.pins -= 1;
        self.state.swaps -= u32::from(swap);
        if swap && self.state.swaps == 0 {
            copy(self.mapping.host.span(), self.mapping.shadow().start);
            write_differences(self.mapping.host.span(), &std::mem::take(&mut self.state.set_aside));
        }
        self.note_device_store();
        self.settle(place)
    }
}

/// Leaves a table that both copies agree on untouched, since it may be constant, or in use by other threads.
fn write_differences(span: Range<i64>, new: &[u8]) {
    if bytes(span.clone()) != new {
        bytes_mut(span).copy_from_slice(new);
    }
}
