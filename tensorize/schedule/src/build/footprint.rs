//! How much memory nests touch. A range whose extent is not a constant counts as empty.

use fxla_ir::analysis::Use;
use fxla_ir::{FlatKernel, Graph, Range};
use fxla_passes::nests::{Item, ItemKind, Nest};
use itertools::Itertools;

pub(super) fn points(graph: &Graph, over: &[Range]) -> i64 {
    over.iter().map(|range| graph.as_int(range.extent).unwrap_or(0)).fold(1, i64::saturating_mul)
}

pub(super) fn bytes(kernel: &FlatKernel, used: &Use) -> i64 {
    used.width * kernel.array(used.array).element.bytes() as i64
}

/// About how much memory the nests touch.
pub(super) fn footprint<'a>(kernel: &FlatKernel, nests: impl IntoIterator<Item = &'a Nest>) -> i64 {
    let graph = &kernel.graph;
    let of_nest = |nest: &Nest| {
        let is_kept = |item: &Item| matches!(item.kind, ItemKind::Passed | ItemKind::Fold(_));
        let is_in_memory = |used: &Use| !nest.items.iter().any(|item| item.store.array == used.array && is_kept(item));
        let moves =
            |used: &Use| nest.over.iter().all(|it| used.address.factors().any(|factor| graph.uses(factor, it.var)));
        let uses = nest.items.iter().flat_map(|item| kernel.uses(&item.store)).filter(is_in_memory).filter(moves);
        uses.map(|used| (used.array, points(graph, &nest.over).saturating_mul(bytes(kernel, &used)))).collect_vec()
    };
    nests.into_iter().flat_map(of_nest).into_grouping_map().max().into_values().fold(0, i64::saturating_add)
}
