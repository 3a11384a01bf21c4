//! The kernel that moves a section in or out of a device buffer.

use fxla_ir::{Binary, FlatKernel, Input, Storage, Store, Type};

/// A kernel that copies between two variables: a vector of `length` units, and a packed copy of a section of it. The
/// section starts at operand one, and has the strides and counts in `dims`. The kernel stores into the vector if
/// `scatters` is set, and otherwise into the packed copy.
pub fn section_copy(line: u32, unit: Type, length: i64, dims: &[(i64, i64)], scatters: bool) -> FlatKernel {
    let mut kernel = FlatKernel::default();
    kernel.procedure = "update".into();
    let graph = &mut kernel.graph;
    let mut over = Vec::new();
    let mut strided = graph.input(Input::Operand(1));
    for &(stride, count) in dims {
        let count = graph.int(count);
        over.push(graph.range(count));
        let index = graph.index(over[over.len() - 1].var);
        let term = graph.with(index, Binary::Mul, stride);
        strided = graph.add(strided, term);
    }
    let length = graph.int(length);
    let (packed, size) = kernel.packed_address(&over, unit);
    let whole = (kernel.add_array("whole", unit, vec![length], Storage::Variable), strided);
    let section = (kernel.add_array("section", unit, vec![size], Storage::Variable), packed);
    let (to, from) = if scatters { (whole, section) } else { (section, whole) };
    let value = kernel.load(from.0, vec![from.1]);
    kernel.push(line, Store::new(over, to.0, vec![to.1], value));
    kernel
}
