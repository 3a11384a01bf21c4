//! One item of a `map`, `to`, `from` or device-address clause.

pub(super) use fxla_abi::MapFlags as Flags;
use fxla_ir::{Footprint, Type};

pub(super) struct Entry {
    pub name: &'static str,
    pub flags: Flags,
    /// `None` for a derived type.
    pub unit: Option<Type>,
    pub parent: Option<usize>,
    /// The address that the program gave: of the data, or of the descriptor.
    pub variable: i64,
    pub descriptor: Option<Vec<u8>>,
    /// `None` if there is nothing to map.
    pub section: Option<Footprint>,
    pub whole: Option<Footprint>,
    pub element_bytes: i64,
}

impl Entry {
    pub fn is(&self, flags: Flags) -> bool {
        self.flags.intersects(flags)
    }

    pub fn is_mapped_by_clause(&self) -> bool {
        !self.is(Flags::FIRSTPRIVATE | Flags::HAS_DEVICE_ADDRESS | Flags::WANTS_DEVICE_ADDRESS)
    }

    pub fn mapped_section(&self) -> Option<&Footprint> {
        self.section.as_ref().filter(|_| self.is_mapped_by_clause())
    }

    /// The descriptor with its data `distance` further on.
    pub fn moved_descriptor(&self, distance: i64) -> Option<Vec<u8>> {
        let mut bytes = self.descriptor.clone()?;
        let base = bytes.first_chunk_mut()?;
        *base = (i64::from_ne_bytes(*base) + distance).to_ne_bytes();
        Some(bytes)
    }
}
