//! Messages between the daemon and a worker: four bytes of length, then a protobuf message or, if the length's top
//! bit is set, a bare chunk, which the worker reads straight into its place.

use prost::Message;

const CHUNK: u32 = 1 << 31;

#[derive(Clone, Copy)]
pub(crate) enum Frame {
    Message(usize),
    Chunk(usize),
}

impl Frame {
    pub fn read(header: [u8; 4]) -> Self {
        let word = u32::from_le_bytes(header);
        if word & CHUNK == 0 { Self::Message(word as usize) } else { Self::Chunk((word & !CHUNK) as usize) }
    }
}

pub(crate) fn chunk_header(length: usize) -> [u8; 4] {
    (length as u32 | CHUNK).to_le_bytes()
}

pub(crate) fn framed(message: &impl Message) -> Vec<u8> {
    [&(message.encoded_len() as u32).to_le_bytes()[..], &message.encode_to_vec()].concat()
}
