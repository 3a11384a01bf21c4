//! Buffers that wrap the program's memory, kept between launches: making them costs more than the launch does.
//!
//! Invariant: a kept buffer is only an address. XLA touches the memory during a launch and at no other time, so the
//! buffer may outlive it.

use std::collections::VecDeque;

use fxla_ir::Type;

use crate::{Access, Buffer, Client, Executable, Result};

const MOST_KEPT: usize = 64;

/// A cache line of operands. The plugin would copy a buffer that is aligned to less.
#[repr(align(64))]
#[derive(Clone, Copy)]
pub(super) struct Line(pub [i64; 8]);

/// The host memory that a buffer wraps.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct HostVector {
    pub unit: Type,
    pub address: usize,
    pub count: usize,
    pub access: Access,
}

/// The buffers that one PJRT device's launches have used.
#[derive(Default)]
pub(super) struct Wraps {
    /// Where those launches find their operands.
    pub words: Vec<Line>,
    /// The last used first.
    kept: VecDeque<(HostVector, Buffer)>,
}

impl Wraps {
    /// `executable` returns the arguments that it writes, in order.
    ///
    /// # Safety
    /// The elements that the launch uses are valid, and nothing else writes them or reads those that it writes.
    pub unsafe fn run(
        &mut self,
        client: &Client,
        device: usize,
        executable: &Executable,
        places: &[HostVector],
    ) -> Result<()> {
        let buffer = |place: &HostVector| {
            let kept = self.kept.iter().position(|(known, _)| known == place).and_then(|at| self.kept.remove(at));
            let start = std::ptr::with_exposed_provenance(place.address);
            // SAFETY: the caller's promise, and the module's invariant.
            let wrap = || unsafe { client.wrap(device, place.unit, start, place.count, place.access) };
            kept.map_or_else(wrap, |(_, buffer)| Ok(buffer))
        };
        let arguments = places.iter().map(buffer).collect::<Result<Vec<_>>>()?;
        let mut results = client.run(executable, device, &arguments)?.into_iter();
        for (place, argument) in places.iter().zip(arguments) {
            let buffer = if place.access == Access::Write { results.next() } else { Some(argument) };
            buffer.into_iter().for_each(|buffer| self.kept.push_front((*place, buffer)));
        }
        self.kept.truncate(MOST_KEPT);
        Ok(())
    }
}
