//! Runs a stage on a device with memory of its own. Of what is not resident there, it copies in only what the
//! stage reads, and copies out only what it stores.

use std::borrow::Cow;
use std::sync::Arc;

use fxla_bind::{Block, Stage};
use fxla_ir::{Kernel, Type};
use fxla_pjrt::{Device, Error, Handle};
use itertools::Itertools;

use crate::data::Mapping;
use crate::engine::Failure;
use crate::memory::{bytes, bytes_mut};
use crate::messages::Place;
use crate::profile::{self, Activity};
use crate::snapshot::Snapshot;

/// Copies of one variable, which go in the profile and are named when they fail.
pub(crate) struct Transfer<'a> {
    pub device: &'static dyn Device,
    pub place: Place<'a>,
    pub name: Cow<'a, str>,
}

impl Transfer<'_> {
    pub fn failure(&self, error: Error) -> Failure {
        Failure::before_storing(format_args!("the device failed on {}: {error}", self.name))
    }

    fn no_room(&self, bytes: usize, error: Error) -> Failure {
        Failure::before_storing(format_args!("the device cannot hold {} ({bytes} bytes): {error}", self.name))
    }

    pub fn upload(&self, unit: Type, bytes: &[u8]) -> Result<Handle, Failure> {
        let activity = Activity::CopyIn { name: &self.name, bytes: bytes.len() };
        profile::time(self.place, activity, || self.device.upload(unit, bytes))
            .map_err(|error| self.no_room(bytes.len(), error))
    }

    pub fn allocate(&self, unit: Type, bytes: usize) -> Result<Handle, Failure> {
        self.device.allocate(unit, bytes / unit.bytes()).map_err(|error| self.no_room(bytes, error))
    }

    pub fn read(&self, buffer: &Handle, offset: usize, into: &mut [u8]) -> Result<(), Failure> {
        let activity = Activity::CopyOut { name: &self.name, bytes: into.len() };
        profile::time(self.place, activity, || self.device.read(buffer, offset, into)).map_err(|error| self.lost(error))
    }

    pub fn wait(&self, buffer: &Handle) -> Result<(), Failure> {
        self.device.wait(buffer).map_err(|error| self.lost(error))
    }

    fn lost(&self, error: Error) -> Failure {
        Failure::while_storing(format_args!("the device's copy of {} is lost: {error}", self.name))
    }
}

/// `mappings` has those of the stage's resident blocks. It returns at once if all that the stage stores is resident.
pub(crate) fn run(
    device: &'static dyn Device,
    executable: &Handle,
    stage: &Stage,
    kernel: &Kernel,
    mappings: &[Arc<Mapping>],
) -> Result<(), Failure> {
    let place = Place { file: &kernel.file, line: stage.line };
    let transfer = |block: &Block| Transfer { device, place, name: kernel.array(block.array).name.as_str().into() };
    // In order of address, so that two threads never wait for each other.
    let used = mappings
        .iter()
        .filter(|mapping| stage.blocks.iter().any(|block| block.is_resident && block.span == mapping.shadow()));
    let used = used.sorted_by_key(|mapping| mapping.shadow().start).dedup_by(|a, b| Arc::ptr_eq(a, b));
    // A pinned mapping is in its shadow, where it is copied like any host memory. Its lock keeps it there.
    let (_pinned, mut resident): (Vec<_>, Vec<_>) =
        used.map(|mapping| mapping.lock()).partition(|locked| locked.is_pinned());

    let (mut buffers, mut snapshots) = (Vec::new(), Vec::new());
    for block in &stage.blocks {
        let locked = resident.iter_mut().find(|locked| locked.mapping.shadow() == block.span);
        let before = if locked.is_none() { Snapshot::take(block) } else { None };
        buffers.push(match (locked, &before) {
            (Some(locked), _) => locked.buffer(block.unit, place)?,
            (_, Some(before)) => transfer(block).upload(block.unit, &before.bytes)?,
            _ if block.is_read => transfer(block).upload(block.unit, bytes(block.span.clone()))?,
            _ => transfer(block).allocate(block.unit, (block.span.end - block.span.start) as usize)?,
        });
        snapshots.push(before);
    }
    let stored = || stage.blocks.iter().zip(&buffers).filter(|(block, _)| !block.stores.is_empty());
    let is_resident = |block: &Block| resident.iter().any(|locked| locked.mapping.shadow() == block.span);
    let is_clean = !stored().any(|(block, _)| is_resident(block));
    // Other code may be about to use a buffer whose address it knows, and a profile needs the time.
    let waits = profile::is_on() || is_clean || resident.iter().any(|locked| locked.mapping.is_exposed());
    let launch = || {
        device.launch(executable, &buffers, stage.numbers.values())?;
        stored().filter(|_| waits).try_for_each(|(_, buffer)| device.wait(buffer))
    };
    profile::time(place, Activity::Compute, launch).map_err(|error| {
        let names = stored().map(|(block, _)| &kernel.array(block.array).name).join(", ");
        Failure { cause: format!("the device failed while computing {names}: {error}"), is_clean }
    })?;
    let all = itertools::izip!(&stage.blocks, &buffers, &snapshots);
    let transient = all.filter(|(block, ..)| !is_resident(block)).collect_vec();
    for mut locked in resident {
        if stored().any(|(block, _)| block.span == locked.mapping.shadow()) {
            locked.stored_on_device();
        }
    }
    transient
        .into_iter()
        .try_for_each(|(block, buffer, before)| copy_out(&transfer(block), block, before.as_ref(), buffer))
}

fn copy_out(transfer: &Transfer, block: &Block, before: Option<&Snapshot>, buffer: &Handle) -> Result<(), Failure> {
    for stored in &block.stores {
        let span = stored.span();
        let offset = (span.start - block.span.start) as usize;
        if before.is_none() && stored.is_contiguous() {
            transfer.read(buffer, offset, bytes_mut(span))?;
            continue;
        }
        let mut staged = vec![0; (span.end - span.start) as usize];
        transfer.read(buffer, offset, &mut staged)?;
        for run in stored.runs() {
            let new = &staged[(run.start - span.start) as usize..(run.end - span.start) as usize];
            match before {
                Some(before) => before.write_changes(run, new),
                None => bytes_mut(run).copy_from_slice(new),
            }
        }
    }
    Ok(())
}
