//! Phases that call the host's libraries. `fxla-pjrt`'s handlers say how the parameters are laid out.

use itertools::Itertools;

use super::{Body, Phase, Schedule};
use crate::math::Flavour;
use crate::passes::{self, Gemm, Isolated};
use crate::{Binary, Type};

impl Schedule {
    /// Each thread takes a share of the result's columns, or of its rows if there are many more of those.
    pub(super) fn add_gemm(&mut self, line: u32, gemm: Gemm) {
        let Gemm { mut extents, matrices, mut scale, accumulates } = gemm;
        passes::lower(&mut self.kernel, &[], &mut [&mut scale], Flavour::Library);
        let graph = &mut self.kernel.graph;
        let mut layouts = matrices
            .clone()
            .map(|matrix| [&matrix.offset, &matrix.strides[0], &matrix.strides[1]].map(|p| p.to_value(graph)));
        let known = |dim: usize| graph.as_int(extents[dim]).unwrap_or(i64::MAX / 4);
        let dim = usize::from(known(0) <= 2 * known(1));
        let (from, to) = graph.share(extents[dim]);
        extents[dim] = graph.sub(to, from);
        for operand in [dim, 2] {
            let skipped = graph.mul(from, layouts[operand][1 + dim]);
            layouts[operand][0] = graph.add(layouts[operand][0], skipped);
        }
        let is_complex = graph.ty(scale).is_complex();
        let flags =
            [accumulates, matrices[0].is_conjugated, matrices[1].is_conjugated].map(|flag| graph.int(flag.into()));
        let mut scale = passes::units_of(graph, scale, Type::I32);
        scale.resize(4, graph.number(Type::I32, 0));
        let scale = [0, 2].map(|low| {
            let [low, high] = [scale[low], scale[low + 1]].map(|half| graph.convert(Type::I64, half));
            let (low, high) = (graph.with(low, Binary::And, u32::MAX.into()), graph.with(high, Binary::ShiftLeft, 32));
            graph.or(low, high)
        });
        let parameters =
            [&extents[..], layouts.as_flattened(), &flags, &scale, &[graph.int(is_complex.into())]].concat();
        let arrays = matrices.map(|matrix| matrix.array).to_vec();
        let offsets = (3..).step_by(3).zip(arrays.iter().copied()).collect();
        self.phases.push(Phase {
            line,
            is_parallel: true,
            is_trivial: true,
            work: None,
            body: Body::Call { target: "fxla_gemm", arrays, parameters, offsets },
        });
    }

    /// One thread makes the call, and the library shares out its steps.
    pub(super) fn add_routine(&mut self, line: u32, Isolated { routine, rank, tensors }: Isolated) {
        let graph = &mut self.kernel.graph;
        // XLA would copy an array that is passed twice and stored.
        let mut arrays = tensors.iter().rev().map(|(.., place)| place.array).unique().collect_vec();
        arrays.reverse();
        let (mut parameters, mut offsets) = (vec![graph.int(routine as i64), graph.int(rank.into())], Vec::new());
        for (ty, over, place) in tensors {
            let position = arrays.iter().take_while(|array| **array != place.array).count();
            offsets.push((parameters.len() + 1, place.array));
            parameters.extend([graph.int(position as i64), place.offset.to_value(graph)]);
            parameters.extend([graph.int(1 + i64::from(ty.is_complex())), graph.int(over.len() as i64)]);
            parameters.extend(
                over.iter().zip(&place.strides).flat_map(|(range, stride)| [range.extent, stride.to_value(graph)]),
            );
        }
        let body = Body::Call { target: "fxla_routine", arrays, parameters, offsets };
        self.phases.push(Phase { line, is_parallel: false, is_trivial: true, work: None, body });
    }
}
