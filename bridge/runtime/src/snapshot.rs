//! Copies back the results of masked stores and scatters. The device does not say which elements they reached, and
//! another thread may own the rest, so only those that changed are written.

use std::ops::Range;

use fxla_bind::Block;

use crate::memory::{bytes, bytes_mut};

/// What a block held when it went to the device, which must be given these very bytes.
pub(crate) struct Snapshot<'a> {
    block: &'a Block,
    pub bytes: Vec<u8>,
}

impl<'a> Snapshot<'a> {
    /// `None` if the stage stores every element of the block's footprints.
    pub fn take(block: &'a Block) -> Option<Self> {
        block.may_skip.then(|| Self { block, bytes: bytes(block.span.clone()).to_vec() })
    }

    /// Gives the program's memory in `run` those of the device's elements that differ from the snapshot's.
    pub fn write_changes(&self, run: Range<i64>, device: &[u8]) {
        let size = self.block.unit.bytes();
        let before = &self.bytes[(run.start - self.block.span.start) as usize..];
        for ((address, new), old) in run.step_by(size).zip(device.chunks(size)).zip(before.chunks(size)) {
            if new != old {
                bytes_mut(address..address + size as i64).copy_from_slice(new);
            }
        }
    }
}
