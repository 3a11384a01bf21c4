//! The zeroed host memory that stands for a device's copy.

use std::io;
use std::ops::Range;

use memmap2::{MmapMut, MmapOptions};

/// A shadow is aligned as its variable is, up to this.
const LINE: i64 = 64;
const PAGE: i64 = 4096;

pub(super) struct Shadow {
    _memory: Memory,
    pub reserved: Range<i64>,
}

#[expect(dead_code, reason = "the bytes are reached by address")]
enum Memory {
    /// A page and a system call each would be too much for the components of a long array of structures.
    Heap(Vec<u8>),
    /// These cost nothing until they are touched.
    Pages(MmapMut),
}

impl Shadow {
    /// Also returns the distance from `host` to the shadow.
    pub fn new(host: Range<i64>) -> io::Result<(Self, i64)> {
        let is_small = host.end - host.start <= 4 * PAGE;
        let alignment = if is_small { LINE } else { PAGE };
        let length = (host.end - host.start + alignment) as usize;
        let (start, _memory) = if is_small {
            let mut bytes = vec![0; length];
            (bytes.as_mut_ptr(), Memory::Heap(bytes))
        } else {
            let mut pages = MmapOptions::new().len(length).no_reserve_swap().map_anon()?;
            (pages.as_mut_ptr(), Memory::Pages(pages))
        };
        let start = start.expose_provenance() as i64;
        let distance = start + (host.start - start).rem_euclid(alignment) - host.start;
        Ok((Self { _memory, reserved: start..start + length as i64 }, distance))
    }
}
