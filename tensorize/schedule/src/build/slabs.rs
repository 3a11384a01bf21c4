//! Runs nests of different shapes in turns, one *slab* at a time, so that each nest finds in cache what the previous
//! one used. A slab is a few points of a nest's slowest range, with all of its other ranges.

use itertools::Itertools;

use super::builder::Builder;
use fxla_ir::analysis::Use;
use fxla_ir::{Binary, Compare, FlatKernel, Input, Range, Value};
use fxla_passes::nests::{ItemKind, Nest, values, values_mut};

/// Points of the largest nest in one slab, unless a single plane has more.
const SLAB: i64 = 2048;
/// With fewer points than this the arrays stay in cache anyway.
const MIN_POINTS: i64 = 100_000;
const MIN_SLABS_PER_THREAD: i64 = 8;

/// The extent of a nest's slowest range and its total of points, if the nest is large and can be cut into slabs.
fn shape(kernel: &FlatKernel, nest: &Nest) -> Option<(i64, i64)> {
    let extents: Vec<i64> = nest.over.iter().map(|range| kernel.graph.as_int(range.extent)).collect::<Option<_>>()?;
    let points = extents.iter().copied().fold(1, i64::saturating_mul);
    let folds = nest.items.iter().any(|item| matches!(item.kind, ItemKind::Fold(_)));
    let extent = *extents.last()?;
    let points = points.saturating_mul(terms_per_point(kernel, nest)?);
    (points >= MIN_POINTS && !folds).then_some((extent, points))
}

/// The length of the nest's longest reduction. `None` unless its reductions stay within planes, as those of columns do.
fn terms_per_point(kernel: &FlatKernel, nest: &Nest) -> Option<i64> {
    let graph = &kernel.graph;
    let inner = graph.ranges_in(&nest.over, values(&nest.items)).split_off(nest.over.len());
    let along = slowest(nest).var;
    let moves = |used: &Use, var| used.address.factors().any(|factor| graph.uses(factor, var));
    let is_reduced = |used: &Use| moves(used, along) && inner.iter().any(|range| moves(used, range.var));
    let reduced = nest.items.iter().flat_map(|item| kernel.uses(&item.store)).filter(is_reduced).collect_vec();
    let is_in_planes = inner.is_empty() == reduced.is_empty()
        && reduced.iter().all(|used| used.meets_only_in_plane(graph, along, used, along));
    inner.iter().try_fold(1, |longest, range| Some(graph.as_int(range.extent)?.max(longest))).filter(|_| is_in_planes)
}

fn slowest(nest: &Nest) -> Range {
    nest.over[nest.over.len() - 1]
}

/// Points of the slowest range in each slab, and how many whole slabs all the nests have.
fn cut(kernel: &FlatKernel, nests: &[&Nest]) -> Option<(i64, i64)> {
    let shapes: Vec<(i64, i64)> = nests.iter().map(|nest| shape(kernel, nest)).collect::<Option<_>>()?;
    let (shortest, longest) = shapes.iter().map(|(extent, _)| *extent).minmax().into_option()?;
    let plane = shapes.iter().map(|(extent, points)| points / extent).max()?;
    let thickness = 1 << (SLAB / plane).max(1).ilog2();
    (longest - shortest <= shortest / 16).then_some((thickness, shortest / thickness))
}

/// Whether `next` may follow the `earlier` nests in each slab, and would find their data in cache.
pub(super) fn joins(kernel: &FlatKernel, earlier: &[Nest], next: &Nest, threads: i64) -> bool {
    let all = earlier.iter().chain([next]).collect_vec();
    if cut(kernel, &all).is_none_or(|(_, slabs)| slabs < MIN_SLABS_PER_THREAD * threads) {
        return false;
    }
    let uses = |nest: &Nest| {
        let uses = nest.items.iter().flat_map(|item| kernel.uses(&item.store));
        let along = slowest(nest).var;
        uses.map(move |used| (used, along)).collect_vec()
    };
    let ours = uses(next);
    let theirs = earlier.iter().flat_map(uses).collect_vec();
    let pairs = || ours.iter().cartesian_product(&theirs);
    let moves = |(used, along): &(Use, _)| used.address.factors().any(|factor| kernel.graph.uses(factor, *along));
    pairs().any(|(a, b)| a.0.array == b.0.array && moves(a) && moves(b))
        && pairs()
            .all(|((a, i), (b, j))| !a.conflicts(&kernel.graph, b) || a.meets_only_in_plane(&kernel.graph, *i, b, *j))
}

impl Builder<'_> {
    /// The part of a nest that has `extent` points of its slowest range, from `first` on.
    pub(super) fn slab(&mut self, nest: &Nest, first: Value, extent: i64) -> Nest {
        let mut piece = nest.clone();
        let var = slowest(nest).var;
        let graph = &mut self.kernel.graph;
        piece.over.pop();
        piece.over.extend((extent > 1).then(|| Range { var, extent: graph.int(extent) }));
        let index = if extent > 1 { graph.index(var) } else { graph.int(0) };
        let position = [(var, graph.add(index, first))];
        piece.items.iter_mut().for_each(|item| item.store.over.clone_from(&piece.over));
        values_mut(&mut piece.items).into_iter().for_each(|value| *value = graph.substitute(*value, &position));
        piece
    }

    /// Writes the loop over this thread's share of the slabs. The last thread also takes what is left of each nest.
    pub(super) fn slabs(&mut self, nests: &[Nest]) {
        let (thickness, slabs) = cut(self.kernel, &nests.iter().collect_vec()).expect("the nests were joined");
        let run = |this: &mut Self, nest: &Nest, first, extent: i64| {
            let piece = this.slab(nest, first, extent);
            this.nest(piece, false);
        };
        let count = self.kernel.graph.int(slabs);
        let share = self.span(count, true);
        self.repeat(share, |this, slab| {
            let first = this.kernel.graph.with(slab, Binary::Mul, thickness);
            nests.iter().for_each(|nest| run(this, nest, first, thickness));
        });
        let graph = &mut self.kernel.graph;
        let [part, parts] = [Input::Part, Input::Parts].map(|input| graph.input(input));
        let next = graph.with(part, Binary::Add, 1);
        let done = graph.int(slabs * thickness);
        let is_last = graph.compare(Compare::Eq, next, parts);
        let left =
            nests.iter().filter_map(|nest| Some((nest, graph.as_int(slowest(nest).extent)? - slabs * thickness)));
        let left = left.filter(|(_, extent)| *extent > 0).collect_vec();
        if !left.is_empty() {
            self.when(is_last, |this| left.into_iter().for_each(|(nest, extent)| run(this, nest, done, extent)));
        }
    }
}
