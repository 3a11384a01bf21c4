//! The types of elements. Stored kernels encode variants by position: add new ones at the end.

use serde::{Deserialize, Serialize};

/// The type of an expression or of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Bool,
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
    /// Two `F32`.
    C32,
    /// Two `F64`.
    C64,
}

impl Type {
    pub fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::I8 => 1,
            Self::I16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 | Self::C32 => 8,
            Self::C64 => 16,
        }
    }

    pub fn bits(self) -> u32 {
        8 * self.bytes() as u32
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub fn is_real(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    pub fn is_complex(self) -> bool {
        matches!(self, Self::C32 | Self::C64)
    }

    /// The type of a complex number's parts. Any other type is returned unchanged.
    pub fn part(self) -> Self {
        match self {
            Self::C32 => Self::F32,
            Self::C64 => Self::F64,
            other => other,
        }
    }

    pub fn complex(self) -> Self {
        if self.part() == Self::F32 { Self::C32 } else { Self::C64 }
    }

    /// The widest integer type of at most this many bytes.
    pub fn integer(bytes: usize) -> Self {
        [Self::I64, Self::I32, Self::I16].into_iter().find(|ty| ty.bytes() <= bytes).unwrap_or(Self::I8)
    }
}
