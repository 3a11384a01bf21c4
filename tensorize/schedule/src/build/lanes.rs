//! Chooses which ranges of a nest run as vectors.

use itertools::Itertools;

use super::columns;
use fxla_ir::analysis::{Polynomial, Use};
use fxla_ir::{FlatKernel, Graph, Op, Range, Var};
use fxla_passes::nests::{Item, ItemKind, Nest, values, values_mut};

/// A range shorter than this makes a poor vector by itself.
pub(super) const SHORT: i64 = 24;
/// Elements in the widest vector register.
pub(super) const VECTOR: i64 = 16;
/// The assumed size of an extent that is only known at launch.
const TYPICAL_EXTENT: f64 = 200.0;
/// The cost of starting a vector operation, in accesses of one element.
const ENTRY_COST: f64 = 20.0;

fn uses(kernel: &FlatKernel, nest: &Nest) -> Vec<Use> {
    let of_item = |item: &Item| {
        let mut uses = kernel.uses(&item.store);
        uses.retain(|used| used.load.is_some() || matches!(item.kind, ItemKind::Store | ItemKind::Uncached));
        uses
    };
    nest.items.iter().flat_map(of_item).collect()
}

/// Joins neighbouring ranges along which every access is contiguous.
pub(super) fn collapse(kernel: &mut FlatKernel, nest: &mut Nest) {
    for position in (1..nest.over.len()).rev() {
        let (fast, slow) = (nest.over[position - 1], nest.over[position]);
        let graph = &kernel.graph;
        let extent = Polynomial::of(graph, fast.extent);
        let is_contiguous = |used: &Use| {
            used.address
                .affine(graph, &[fast.var, slow.var])
                .is_some_and(|(strides, _)| strides[0].times(&extent) == strides[1])
        };
        let roots = nest.items.iter().flat_map(|item| item.store.mask.into_iter().chain([item.store.value]));
        let outside_addresses = graph.reachable_through(roots, |value| !matches!(graph.op(value), Op::Load(..)));
        let is_named = outside_addresses
            .iter()
            .any(|v| matches!(graph.op(*v), Op::Var(var, _) if [fast.var, slow.var].contains(var)));
        if is_named || !nest.items.iter().flat_map(|item| kernel.uses(&item.store)).all(|used| is_contiguous(&used)) {
            continue;
        }
        let graph = &mut kernel.graph;
        nest.over.remove(position);
        nest.over[position - 1].extent = graph.mul(fast.extent, slow.extent);
        values_mut(&mut nest.items).into_iter().for_each(|value| *value = graph.at(*value, slow.var, 0));
        nest.items.iter_mut().for_each(|item| item.store.over.clone_from(&nest.over));
    }
}

pub(super) fn size(graph: &Graph, range: &Range) -> f64 {
    graph.as_int(range.extent).map_or(TYPICAL_EXTENT, |extent| extent as f64)
}

/// The cost of one element of an access, when `lane` is the vector.
fn access_cost(graph: &Graph, used: &Use, lane: Var) -> f64 {
    let stride = match used.address.strides(graph, &[lane]) {
        Some((stride, _)) => stride[0].abs(),
        // A shift is regular once its loop is split; a vector subscript is not.
        None if used.address.factors().all(|f| graph.loads([f]).is_empty() && !matches!(graph.op(f), Op::Input(_))) => {
            2
        }
        None => i64::MAX,
    };
    match (stride, used.load) {
        (0, Some(_)) => 0.25,
        _ if stride == used.width => 1.0,
        (..=4, Some(_)) => 2.0,
        (_, Some(_)) => 5.0,
        (_, None) => 8.0,
    }
}

/// The ranges to run as a vector, fastest first. The last one is cut into tiles. Empty if the reductions inside the
/// nest would make better vectors.
pub(super) fn choose(kernel: &FlatKernel, nest: &Nest) -> Vec<Range> {
    let graph = &kernel.graph;
    let uses = uses(kernel, nest);
    let inner = graph.ranges_in(&nest.over, values(&nest.items)).split_off(nest.over.len());
    let moves = |used: &Use, range: &Range| used.address.factors().any(|factor| graph.uses(factor, range.var));
    let repeats =
        |used: &Use| inner.iter().filter(|range| moves(used, range)).map(|range| size(graph, range)).product::<f64>();
    let along = |used: &Use, range: &Range| access_cost(graph, used, range.var) + ENTRY_COST / size(graph, range);
    let cost = |range: &Range| uses.iter().map(|used| repeats(used) * along(used, range)).sum::<f64>();
    let inside = |used: &Use| {
        let best = inner.iter().filter(|range| moves(used, range)).map(|range| along(used, range)).reduce(f64::min);
        repeats(used) * best.unwrap_or(ENTRY_COST)
    };
    let Some(best) = nest.over.iter().min_by(|a, b| cost(a).total_cmp(&cost(b))) else { return Vec::new() };
    let is_better_inside = !inner.is_empty() && uses.iter().map(inside).sum::<f64>() < cost(best);
    if is_better_inside && !columns::need_lanes(graph, best.var, values(&nest.items)) {
        return Vec::new();
    }
    if let [fast, slow, ..] = nest.over[..]
        && let Some(extent) = graph.as_int(fast.extent).filter(|extent| *extent < SHORT)
    {
        let is_packed = |used: &&Use| {
            used.address
                .strides(graph, &[fast.var, slow.var])
                .is_some_and(|(s, _)| s == [used.width, used.width * extent])
        };
        let stores = uses.iter().filter(|used| used.load.is_none()).collect_vec();
        if !stores.is_empty() && stores.iter().all(is_packed) {
            return vec![fast, slow];
        }
    }
    vec![*best]
}

/// Whether some load jumps along `lane` but is contiguous along another range, as in a transpose.
pub(super) fn is_crosswise(kernel: &FlatKernel, nest: &Nest, lane: Var) -> bool {
    let stride = |used: &Use, var| used.address.strides(&kernel.graph, &[var]).map(|(stride, _)| stride[0].abs());
    let is_contiguous = |used: &Use| nest.over.iter().any(|range| matches!(stride(used, range.var), Some(1..=2)));
    uses(kernel, nest).iter().any(|used| stride(used, lane).is_some_and(|stride| stride >= 64) && is_contiguous(used))
}
