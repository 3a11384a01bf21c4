//! The one stored form of a kernel: `FXLA`, the format version in two little-endian bytes, then postcard.

use crate::expression::{Input, Op};
use crate::level::{FlatKernel, Kernel};
use crate::program::{Action, Program};

pub const FORMAT_VERSION: u16 = 1;
const MAGIC: &[u8; 4] = b"FXLA";

/// Why some bytes cannot be read as a kernel.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("this is not an fxla kernel")]
    NotAKernel,
    #[error("the kernel has format {0}, and this fxla reads up to {FORMAT_VERSION}: upgrade fxla")]
    Newer(u16),
    #[error("the kernel is damaged: {0}")]
    Damaged(String),
}

impl Kernel {
    pub fn encode(&self) -> Vec<u8> {
        encode(self.clone())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        decode(bytes)
    }
}

/// Flat kernels travel to a daemon in the same format. The format stores [`Input::Operand`] under the tag of
/// [`Op::Trip`], which is free because a flat kernel has no repeats.
impl FlatKernel {
    pub fn encode(&self) -> Vec<u8> {
        let mut copy = self.clone();
        copy.graph.relabel(|op| if let Op::Input(Input::Operand(position)) = op { Op::Trip(position) } else { op });
        encode(copy)
    }

    /// The kernel is unchecked: pass it to `verify` or to `fxla_passes::confine` before use.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut kernel: Self = decode(bytes)?;
        kernel.graph.relabel(|op| if let Op::Trip(position) = op { Op::Input(Input::Operand(position)) } else { op });
        Ok(kernel)
    }
}

fn encode<L>(mut program: Program<L>) -> Vec<u8> {
    program.compact();
    let header = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat();
    postcard::to_extend(&program, header).expect("writing to a vector cannot fail")
}

fn decode<L>(bytes: &[u8]) -> Result<Program<L>, DecodeError> {
    let (version, body) =
        bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or(DecodeError::NotAKernel)?;
    let version = u16::from_le_bytes(*version);
    if version > FORMAT_VERSION {
        return Err(DecodeError::Newer(version));
    }
    let mut program: Program<L> =
        postcard::from_bytes(body).map_err(|error| DecodeError::Damaged(error.to_string()))?;
    for statement in &program.statements {
        if let Action::Store(store) = &statement.action {
            store.over.iter().for_each(|range| program.graph.reserve(range.var));
        }
    }
    Ok(program)
}
