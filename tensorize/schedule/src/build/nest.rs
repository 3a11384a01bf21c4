//! The loops of a nest: which one threads share, and how the vector range is cut into tiles.

use itertools::Itertools;

use super::builder::Builder;
use super::lanes::{self, SHORT, VECTOR};
use super::sharing::{MIN_TRIPS_PER_THREAD, shared_ranges};
use super::{columns, stores, uncached};
use crate::schedule::Lanes;
use fxla_ir::analysis::{Interval, Polynomial};
use fxla_ir::{Binary, Compare, Input, Op, Range, Value, Var};
use fxla_passes::nests::{Item, ItemKind, Nest, values, values_mut};
use fxla_passes::{decide_comparisons, is_extremum};

/// Elements in a tile that has a reduction or a loop, each trip of which revisits the tile.
const REDUCING_TILE: i64 = 512;
/// Bytes of each array in a tile that several items work on. Nothing is fetched from memory while the later items run,
/// so the tile is short enough for the processor to be starting on the next tile already.
const TILE_BYTES: i64 = 512;
/// The same for a tile with an uncached store, which takes a call.
const UNCACHED_TILE_BYTES: i64 = 1024;
/// Elements in a tile whose stores test their masks or go one by one, or whose lanes each have a short column.
const SCATTERING_TILE: i64 = 128;
/// Elements in a tile that is touched once.
const STREAMING_TILE: i64 = 4096;
/// Elements in a tile with a transposing load: few enough that the cache lines it brings in last until the next row
/// needs them.
const CROSSWISE_TILE: i64 = 64;
/// A range whose extent is an operand runs in tiles of each of these sizes in turn.
const CASCADE: [i64; 3] = [64, 8, 1];
/// From this many tiles on, a fold repays setting up and combining a total for each lane.
const MIN_ACCUMULATED_TILES: i64 = 16;
/// Each piece of a split range is compiled again.
const MAX_PIECES: usize = 7;

/// How the range that runs as a vector is cut into tiles.
struct Tiling {
    /// Short ranges that every tile holds whole.
    whole: Lanes,
    range: Range,
    /// The wanted number of points of `range` in each tile.
    size: i64,
    /// Whether the threads share the tiles among them.
    is_shared: bool,
    /// Ranges that run inside the loop over tiles.
    inside: Vec<Range>,
}

impl Builder<'_> {
    /// Writes the loops of a nest. With `is_shared`, each thread runs only its own part of them.
    pub(super) fn nest(&mut self, mut nest: Nest, is_shared: bool) {
        lanes::collapse(self.kernel, &mut nest);
        let mut vector = lanes::choose(self.kernel, &nest);
        let is_crosswise = vector.len() == 1 && lanes::is_crosswise(self.kernel, &nest, vector[0].var);
        uncached::confirm(self.kernel, &mut nest, if is_crosswise { &[] } else { &vector });
        let graph = &self.kernel.graph;
        let trips = |range: &Range| graph.as_int(range.extent).unwrap_or(i64::MAX);
        let mut outer = nest.over.iter().copied().filter(|range| !vector.contains(range)).collect_vec();
        // A short first range runs inside the tile, or else each of its points would take a pass over memory.
        let is_short = |range: &&Range| vector.len() == 1 && **range != vector[0] && trips(range) < SHORT;
        let mut inside = outer.drain(..nest.over.iter().take_while(is_short).count()).collect_vec();
        let shared = &if is_shared { shared_ranges(graph, &outer, vector.last(), self.threads) } else { Vec::new() };
        let is_streaming = inside.is_empty() && self.is_streaming(&nest, &vector);
        let wanted = if is_crosswise {
            inside.append(&mut outer);
            CROSSWISE_TILE
        } else if is_streaming {
            STREAMING_TILE
        } else {
            self.revisited_tile_size(&nest, &vector)
        };
        let tiling = vector.pop().map(|range| {
            let whole: Lanes = vector.iter().map(|range| (range.var, trips(range))).collect();
            let size = wanted / whole.iter().map(|(_, extent)| extent).product::<i64>();
            let is_shared = shared.contains(&range.var);
            let round = size * self.threads;
            let size = match trips(&range) {
                // There are few tiles, so size them to divide evenly among the threads.
                extent if is_shared && extent < MIN_TRIPS_PER_THREAD * round => {
                    let tiles = (extent + round - 1) / round * self.threads;
                    ((extent + tiles * VECTOR - 1) / (tiles * VECTOR) * VECTOR).min(size)
                }
                _ => size,
            };
            Tiling { whole, range, size, is_shared, inside }
        });

        let points =
            nest.over.iter().fold(1i64, |points, range| points.saturating_mul(graph.as_int(range.extent).unwrap_or(1)));
        let is_long = |tiling: &&Tiling| tiling.whole.is_empty() && points >= MIN_ACCUMULATED_TILES * tiling.size;
        let long = tiling.as_ref().filter(is_long).filter(|_| !is_streaming);
        let totals = self.start_folds(&mut nest.items, long.map(|tiling| longest_tile(tiling.size)));
        self.loops(&outer, shared, &nest.items, &mut |this, items| match &tiling {
            Some(tiling) => this.tiles(tiling, shared, items),
            None => this.tile(&Vec::new(), items),
        });
        self.finish_folds(totals);
    }

    /// Whether every store to memory is unmasked, and takes one step along the fastest range of `vector`.
    fn stores_are_plain(&self, nest: &Nest, vector: &[Range]) -> bool {
        let graph = &self.kernel.graph;
        let is_plain = |Item { store, kind }: &Item| {
            let width = self.kernel.uses(store).pop().map(|stored| stored.width);
            let stride =
                vector.first().and_then(|lane| Polynomial::of(graph, store.subscripts[0]).strides(graph, &[lane.var]));
            let is_one_step = |stride| Some(stride) == width || width == Some(1) && stores::is_writable(stride);
            *kind != ItemKind::Store || store.mask.is_none() && stride.is_some_and(|(stride, _)| is_one_step(stride[0]))
        };
        nest.items.iter().all(is_plain)
    }

    /// Whether the nest is one simple item, which touches each tile only once.
    fn is_streaming(&self, nest: &Nest, vector: &[Range]) -> bool {
        let graph = &self.kernel.graph;
        let has_control = graph.has_control(values(&nest.items));
        match (&nest.items[..], vector) {
            ([Item { store, kind: ItemKind::Fold(reducer) }], [_]) => {
                !has_control && !is_extremum(graph, *reducer, store.value)
            }
            ([Item { store, kind: ItemKind::Store }], [_]) => {
                !has_control && self.stores_are_plain(nest, vector) && !graph.ty(store.value).is_complex()
            }
            _ => false,
        }
    }

    /// The elements wanted in a tile that several steps work on.
    fn revisited_tile_size(&self, nest: &Nest, vector: &[Range]) -> i64 {
        let graph = &self.kernel.graph;
        if vector.last().is_some_and(|lane| columns::need_lanes(graph, lane.var, values(&nest.items))) {
            return SCATTERING_TILE;
        } else if graph.has_control(values(&nest.items)) {
            return REDUCING_TILE;
        } else if vector.len() > 1 || !self.stores_are_plain(nest, vector) {
            return SCATTERING_TILE;
        }
        let is_data = |value: &Value| matches!(graph.op(*value), Op::Load(..)) && !graph.free(*value).is_empty();
        let loads = graph.reachable(values(&nest.items)).into_iter().filter(is_data);
        let widest = loads.map(|load| graph.ty(load).bytes() as i64).fold(4, i64::max);
        let has_call = nest.items.iter().any(|item| item.kind == ItemKind::Uncached);
        (if has_call { UNCACHED_TILE_BYTES } else { TILE_BYTES }) / widest
    }

    /// Writes a loop for each of `over`, around `body`. The ranges of `shared` make one loop, which the threads split.
    fn loops(&mut self, over: &[Range], shared: &[Var], items: &[Item], body: &mut dyn FnMut(&mut Self, &[Item])) {
        let Some(slowest) = over.last() else { return body(self, items) };
        let count = over.iter().rev().take_while(|range| shared.contains(&range.var)).count();
        let (rest, joined) = over.split_at(over.len() - count.max(1));
        let trips = if count > 1 { self.kernel.graph.volume(joined) } else { slowest.extent };
        let span = self.span(trips, count > 0);
        self.repeat(span, |this, index| {
            let point = this.point(joined, index);
            let items = this.substituted(items, &point);
            this.loops(rest, shared, &items, body);
        });
    }

    /// Writes the loops over the tiles of the vector range.
    fn tiles(&mut self, tiling: &Tiling, shared: &[Var], items: &[Item]) {
        let Range { var, extent } = tiling.range;
        // `count` tiles of `size` from `first` on.
        let run = |this: &mut Self, items: &[Item], first: Value, size: i64, count: Value| {
            let graph = &mut this.kernel.graph;
            let span = if tiling.is_shared && graph.as_int(count) == Some(1) {
                // No part has fewer of the other tiles than the first.
                let part = graph.input(Input::Part);
                (part, graph.int(1))
            } else {
                this.span(count, tiling.is_shared)
            };
            this.repeat(span, |this, tile| {
                let graph = &mut this.kernel.graph;
                let skipped = graph.with(tile, Binary::Mul, size);
                let lane = graph.fresh_var();
                let mut position = graph.add(first, skipped);
                let mut lanes = tiling.whole.clone();
                if size > 1 {
                    let index = graph.index(lane);
                    position = graph.add(position, index);
                    lanes.push((lane, size));
                }
                let items = this.substituted(items, &[(var, position)]);
                this.loops(&tiling.inside, shared, &items, &mut |this, items| this.tile(&lanes, items));
            });
        };
        let Some(extent) = self.kernel.graph.as_int(extent) else {
            let mut first = self.kernel.graph.int(0);
            // A range over the threads' partial totals is too short to be worth a vector.
            let is_few = *self.kernel.graph.op(extent) == Op::Input(Input::Parts);
            for size in CASCADE.into_iter().filter(|size| *size == 1 || !is_few && *size <= tiling.size) {
                let left = self.kernel.graph.sub(extent, first);
                let count = self.kernel.graph.with(left, Binary::Div, size);
                run(self, items, first, size, count);
                let done = self.kernel.graph.with(count, Binary::Mul, size);
                first = self.kernel.graph.add(first, done);
            }
            return;
        };
        for (piece, items) in self.pieces(items, var, extent) {
            let length = piece.end - piece.start;
            let is_few = tiling.is_shared && length < MIN_TRIPS_PER_THREAD * self.threads * tiling.size;
            let size = if is_few { tiling.size.min(length) } else { tile_size(length, tiling.size) };
            for (first, size, count) in
                [(piece.start, size, length / size), (piece.end - length % size, length % size, 1)]
            {
                if size > 0 {
                    let [first, count] = [first, count].map(|n| self.kernel.graph.int(n));
                    run(self, &items, first, size, count);
                }
            }
        }
    }

    /// Cuts `0..extent` wherever a comparison with `var` changes its answer, so that the comparison folds away in each
    /// piece.
    fn pieces(&mut self, items: &[Item], var: Var, extent: i64) -> Vec<(std::ops::Range<i64>, Vec<Item>)> {
        let mut done = Vec::new();
        let mut pending = vec![(0..extent, items.to_vec())];
        while let Some((piece, mut items)) = pending.pop() {
            let known = [(var, Interval::new(piece.start, piece.end - 1))];
            decide_comparisons(&mut self.kernel.graph, &mut values_mut(&mut items), &known);
            let cut = self.cuts(&items, var).into_iter().find(|cut| piece.start < *cut && *cut < piece.end);
            match cut.filter(|_| done.len() + pending.len() + 2 <= MAX_PIECES) {
                Some(cut) => pending.extend([(cut..piece.end, items.clone()), (piece.start..cut, items)]),
                None => done.push((piece, items)),
            }
        }
        done
    }

    /// The values of `var` at which some comparison, minimum or maximum in `items` changes its answer.
    fn cuts(&self, items: &[Item], var: Var) -> Vec<i64> {
        let graph = &self.kernel.graph;
        let cuts = |value| {
            let (op, a, b) = match *graph.op(value) {
                Op::Compare(op, a, b) => (op, a, b),
                Op::Binary(Binary::Min, a, b) => (Compare::Le, a, b),
                Op::Binary(Binary::Max, a, b) => (Compare::Ge, a, b),
                _ => return None,
            };
            let difference = (graph.ty(a).is_integer() && graph.free(value) == [var])
                .then(|| Polynomial::of(graph, a).minus(&Polynomial::of(graph, b)))?;
            let (stride, rest) = difference.strides(graph, &[var]).filter(|(stride, _)| stride[0] != 0)?;
            let stride = i128::from(stride[0]);
            let rest = i128::from(rest.as_constant()?);
            let answer = |at: i128| {
                Interval { low: stride * at + rest, high: stride * at + rest }.decides(op, Interval::new(0, 0))
            };
            let near = -rest / stride;
            Some(
                (near - 1..=near + 1)
                    .filter(|at| answer(*at) != answer(at - 1))
                    .filter_map(|at| i64::try_from(at).ok())
                    .collect_vec(),
            )
        };
        graph.reachable(values(items)).into_iter().filter_map(cuts).flatten().collect()
    }
}

fn longest_tile(wanted: i64) -> i64 {
    wanted + wanted / 2
}

/// A tile size near `wanted`, preferably a divisor of `length`, which saves compiling a second, shorter tile.
fn tile_size(length: i64, wanted: i64) -> i64 {
    if length <= longest_tile(wanted) {
        return length;
    }
    let divides = |size: &i64| length % size == 0 && size % 32 == 0;
    (wanted / 2..=wanted).rev().find(divides).unwrap_or(wanted.max(1))
}
