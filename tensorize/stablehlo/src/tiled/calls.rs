//! The arguments of calls to the host's libraries, as `i64` words. `fxla-pjrt`'s handlers read them in the same order.

use fxla_ir::{ArrayId, Binary, Graph, Type, Value};
use fxla_passes::units_of;
use fxla_schedule::{Product, RoutineCall};
use itertools::Itertools;

/// A custom call of a library.
pub(super) struct Call {
    pub target: &'static str,
    /// The arrays that the call is given. It stores into the last one.
    pub arrays: Vec<ArrayId>,
    pub words: Vec<Value>,
}

/// `starts` says where each array starts in its parameter.
pub(super) fn product(graph: &mut Graph, product: &Product, starts: &[Value]) -> Call {
    let Product { matrices: matrices @ [left, right, _], is_conjugated, scale, accumulates } = product;
    let mut words = vec![left.dims[0].0, right.dims[1].0, left.dims[1].0];
    for matrix in matrices {
        let offset = graph.add(matrix.offset, starts[matrix.array.0 as usize]);
        words.extend([offset, matrix.dims[0].1, matrix.dims[1].1]);
    }
    words.extend([*accumulates, is_conjugated[0], is_conjugated[1]].map(|flag| graph.int(flag.into())));
    let mut halves = units_of(graph, *scale, Type::I32);
    halves.resize(4, graph.number(Type::I32, 0));
    for pair in halves.chunks(2) {
        let [low, high] = [pair[0], pair[1]].map(|half| graph.convert(Type::I64, half));
        let (low, high) = (graph.with(low, Binary::And, u32::MAX.into()), graph.with(high, Binary::ShiftLeft, 32));
        words.push(graph.or(low, high));
    }
    words.push(graph.int(left.ty.is_complex().into()));
    Call { target: "fxla_gemm", arrays: matrices.iter().map(|matrix| matrix.array).collect(), words }
}

pub(super) fn routine(
    graph: &mut Graph,
    RoutineCall { routine, rank, tensors }: &RoutineCall,
    starts: &[Value],
) -> Call {
    // XLA would copy an array that is passed twice and stored.
    let mut arrays = tensors.iter().rev().map(|tensor| tensor.array).unique().collect_vec();
    arrays.reverse();
    let mut words = vec![graph.int(*routine as i64), graph.int((*rank).into())];
    for tensor in tensors {
        let position = arrays.iter().take_while(|array| **array != tensor.array).count();
        words.extend([graph.int(position as i64), graph.add(tensor.offset, starts[tensor.array.0 as usize])]);
        words.extend([graph.int(1 + i64::from(tensor.ty.is_complex())), graph.int(tensor.dims.len() as i64)]);
        words.extend(tensor.dims.iter().flat_map(|&(extent, stride)| [extent, stride]));
    }
    Call { target: "fxla_routine", arrays, words }
}
