//! Describes a component of every element of an array, such as `p(:)%v(:)`, for which Fortran has no descriptor.

use fxla_fir::types::{self, FirType, Form};

use super::root::{Part, Root};
use super::writer::Writer;
use crate::fir::Ssa;

/// The address of a descriptor that has the dimensions of all the parts. If no part has any, the scalar's address.
pub fn describe_component(writer: &Writer, slots: &Writer, root: &Root, base: Ssa) -> Ssa {
    let mut dimensions = Vec::new();
    let mut first_element = |whole: Ssa| {
        let text = whole.ty();
        let ty = FirType::parse(&text);
        let described = ty.form == Form::Descriptor;
        if !described && ty.rank() == 0 {
            return whole;
        }
        let descriptor = if described { whole } else { writer.describe(whole, None, &ty) };
        dimensions.extend((0..ty.rank() as u8).flat_map(|dim| writer.bounds(descriptor, dim)));
        writer.convert(writer.base_address(descriptor), &format!("!fir.ref<{}>", types::contents(&text).1))
    };
    let mut address = first_element(base);
    let mut offset = 0;
    let mut words = Vec::new();
    for part in &root.path {
        match part {
            Part::Component { name, extents, element } => {
                address = first_element(writer.component(address, name, extents, element));
            }
            Part::Words(bytes) => {
                let stride = writer.constant(*bytes, "i64");
                let count = writer.value("arith.divsi", &[writer.size_of(address), stride], "i64");
                words = vec![writer.constant(1, "i64"), count, stride];
            }
            Part::Bytes(bytes) => offset += bytes,
        }
    }
    let address = writer.value("arith.addi", &[writer.convert(address, "i64"), writer.constant(offset, "i64")], "i64");
    if dimensions.is_empty() && words.is_empty() {
        return address;
    }
    // Of the three words that start a descriptor, the runtime reads only the address and the rank's byte.
    let rank = (words.len() + dimensions.len()) as i64 / 3;
    let header = vec![address, writer.constant(0, "i64"), writer.constant(rank << 32, "i64")];
    let words: Vec<Ssa> = [header, words, dimensions].concat();
    let slot = slots.slot(&format!("!fir.array<{}xi64>", words.len()));
    for (position, word) in (1..).zip(words) {
        writer.store(writer.convert(word, "i64"), writer.word(slot, position));
    }
    slot
}
