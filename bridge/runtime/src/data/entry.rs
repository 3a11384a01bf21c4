//! A device directive's kind, and the items of its clauses.

pub(crate) use fxla_abi::MapFlags as Flags;
use fxla_ir::{Footprint, Type};

/// Which directive or construct is running.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Data,
    Enter,
    Exit,
    Update,
    /// Made when the program starts, for its `declare target` variables.
    Declare,
    Target {
        has_native_code: bool,
        uses_globals: bool,
    },
}

impl Kind {
    /// The codes are part of the ABI.
    pub fn from_code(code: i32) -> Self {
        match code {
            0 => Self::Data,
            1 => Self::Enter,
            2 => Self::Exit,
            3 => Self::Update,
            4 => Self::Declare,
            _ => Self::Target { has_native_code: code & 1 != 0, uses_globals: code & 2 != 0 },
        }
    }
}

/// One item of a `map`, `to`, `from` or device-address clause.
///
/// Invariant: the addresses are the program's own, read by `raw`. OpenMP has the program keep them live while mapped.
pub(crate) struct Entry {
    pub name: &'static str,
    pub flags: Flags,
    /// `None` for a derived type.
    pub unit: Option<Type>,
    /// The position of the entry for the structure that this is a member of.
    pub parent: Option<usize>,
    /// The address that the program gave: of the data, or of the descriptor.
    pub variable: i64,
    pub descriptor: Option<Vec<u8>>,
    /// `None` if there is nothing to map.
    pub section: Option<Footprint>,
    /// The whole variable that the section is part of.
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
