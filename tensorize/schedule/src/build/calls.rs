//! Phases that call the host's libraries.

use fxla_ir::{FlatKernel, Graph, Type, Value};
use fxla_math::Flavour;
use fxla_passes::{Gemm, Isolated, Matrix, expand_values};

use super::builder::share;
use crate::schedule::{Body, Phase, Product, RoutineCall, Strided};

/// The phase for a matrix product. Each thread takes a share of the result's columns, or of its rows if they far
/// outnumber the columns.
pub(super) fn product(kernel: &mut FlatKernel, line: u32, gemm: Gemm) -> Phase {
    let Gemm { extents: [rows, columns, inner], matrices: [left, right, result], mut scale, accumulates } = gemm;
    expand_values(kernel, &[], &mut [&mut scale], Flavour::Library);
    let graph = &mut kernel.graph;
    let is_conjugated = [left.is_conjugated, right.is_conjugated];
    let ty = graph.ty(scale);
    let mut matrices = [(left, [rows, inner]), (right, [inner, columns]), (result, [rows, columns])]
        .map(|(matrix, extents)| strided(graph, ty, &matrix, extents));

    let [known_rows, known_columns] = [rows, columns].map(|extent| graph.as_int(extent).unwrap_or(i64::MAX / 4));
    let dim = usize::from(known_rows <= 2 * known_columns);
    let (from, to) = share(graph, [rows, columns][dim]);
    let count = graph.sub(to, from);
    // The left operand has the result's rows, and the right one its columns.
    for matrix in [dim, 2] {
        let Strided { offset, dims, .. } = &mut matrices[matrix];
        let skipped = graph.mul(from, dims[dim].1);
        *offset = graph.add(*offset, skipped);
        dims[dim].0 = count;
    }
    let body = Body::Product(Product { matrices, is_conjugated, scale, accumulates });
    Phase { line, is_parallel: true, is_trivial: true, work: None, body }
}

/// The phase for a routine. One thread makes the call, and the library itself shares the work among threads.
pub(super) fn routine(graph: &mut Graph, line: u32, Isolated { routine, rank, tensors }: Isolated) -> Phase {
    let tensors =
        tensors.iter().map(|(ty, over, place)| strided(graph, *ty, place, over.iter().map(|range| range.extent)));
    let body = Body::Routine(RoutineCall { routine, rank, tensors: tensors.collect() });
    Phase { line, is_parallel: false, is_trivial: true, work: None, body }
}

fn strided(graph: &mut Graph, ty: Type, place: &Matrix, extents: impl IntoIterator<Item = Value>) -> Strided {
    let offset = place.offset.to_value(graph);
    let dims = extents.into_iter().zip(place.strides.iter().map(|stride| stride.to_value(graph))).collect();
    Strided { array: place.array, ty, offset, dims }
}
