//! Memory for temporaries, kept between launches: page faults on fresh memory can cost more than the arithmetic.

use std::ops::RangeInclusive;
use std::sync::Mutex;

use memmap2::MmapMut;

use crate::Result;
use crate::host::fresh_memory;

/// An arena larger than `ALWAYS_KEPT` is given back once `PATIENCE` launches in a row have needed under a quarter of it.
const ALWAYS_KEPT: usize = 64 << 20;
const PATIENCE: u32 = 1000;

/// Starts temporaries on different cache sets.
const ALIGNMENT: usize = 64 * 17;

/// At most one arena for each thread that launches at once.
#[derive(Default)]
pub(super) struct Pool(Mutex<Vec<Arena>>);

pub(super) struct Arena {
    memory: MmapMut,
    underused: u32,
}

impl Arena {
    pub fn address(&mut self) -> usize {
        self.memory.as_mut_ptr().expose_provenance()
    }
}

impl Pool {
    pub fn take(&self, bytes: usize) -> Result<Option<Arena>> {
        let kept = self.0.lock().ok().and_then(|mut arenas| arenas.pop()).filter(|arena| arena.memory.len() >= bytes);
        if let Some(mut arena) = kept {
            let is_underused = arena.memory.len() > ALWAYS_KEPT && bytes < arena.memory.len() / 4;
            arena.underused = if is_underused { arena.underused + 1 } else { 0 };
            if arena.underused < PATIENCE {
                return Ok(Some(arena));
            }
        }
        if bytes == 0 {
            return Ok(None);
        }
        Ok(Some(Arena { memory: fresh_memory(bytes)?, underused: 0 }))
    }

    pub fn put_back(&self, arena: Option<Arena>) {
        if let Ok(mut arenas) = self.0.lock() {
            arenas.extend(arena);
        }
    }
}

/// An offset for each size, and the total. Temporaries whose lifetimes do not overlap may share memory.
pub(super) fn lay_out(wanted: impl Iterator<Item = (usize, RangeInclusive<usize>)>) -> (Vec<usize>, usize) {
    let mut placed: Vec<(usize, usize, RangeInclusive<usize>)> = Vec::new();
    for (bytes, life) in wanted {
        let bytes = bytes.clamp(1, usize::MAX >> 8).next_multiple_of(ALIGNMENT);
        let alive = || placed.iter().filter(|(.., other)| other.start() <= life.end() && life.start() <= other.end());
        let is_free = |start: &usize| alive().all(|(from, to, _)| start + bytes <= *from || to <= start);
        let start = alive().map(|(_, end, _)| *end).chain([0]).filter(is_free).min().unwrap_or(0);
        placed.push((start, start + bytes, life));
    }
    (placed.iter().map(|(start, ..)| *start).collect(), placed.iter().map(|(_, end, _)| *end).max().unwrap_or(0))
}
