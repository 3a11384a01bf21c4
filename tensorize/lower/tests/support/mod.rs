//! Memory in a vector, for binding with no program around it.

use std::ops::Range;

use fxla_bind::{Host, Resident};

pub struct Memory(pub Vec<u8>);

impl Host for Memory {
    fn read(&mut self, address: i64, _: &str, bytes: &mut [u8]) -> Result<(), String> {
        bytes.copy_from_slice(&self.0[address as usize..][..bytes.len()]);
        Ok(())
    }

    fn allocate(&mut self, bytes: usize) -> Option<i64> {
        let start = self.0.len().next_multiple_of(16);
        self.0.resize(start + bytes, 0);
        Some(start as i64)
    }

    fn is_separate(&self) -> bool {
        false
    }

    fn resident(&self, _: Range<i64>) -> Option<Resident> {
        None
    }
}
