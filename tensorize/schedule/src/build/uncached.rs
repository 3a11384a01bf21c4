//! Stores that go past the cache. An ordinary store first fetches the line that it overwrites, which is wasted traffic
//! if the nest is so large that the line will have left the cache before its next use.

use itertools::Itertools;

use super::builder::Builder;
use super::stores::Layout;
use crate::schedule::{Lanes, Step};
use fxla_ir::analysis::Use;
use fxla_ir::{FlatKernel, Range, Store, Value};
use fxla_passes::nests::{ItemKind, Nest};

/// A nest that touches fewer bytes, in all and for each thread, may well stay in the last level of cache.
const MIN_BYTES: i64 = 40 << 20;
const MIN_BYTES_PER_THREAD: i64 = 5 << 20;
/// A line that a run covers only in part is slow to store this way, so the run must be much longer than a line.
const MIN_RUN_BYTES: i64 = 2048;
/// The narrowest store that can go past the cache.
const MIN_UNIT_BYTES: usize = 4;

/// Makes [`ItemKind::Uncached`] the stores that gain from it. `vector` has the ranges that run as one.
pub(super) fn mark(kernel: &FlatKernel, nest: &mut Nest, vector: &[Range], threads: i64) {
    let graph = &kernel.graph;
    let extent = |range: &Range| graph.as_int(range.extent).unwrap_or(0);
    let points = |over: &[Range]| over.iter().map(extent).fold(1, i64::saturating_mul);
    let bytes = |used: &Use| used.width * kernel.array(used.array).element.bytes() as i64;
    let least = MIN_BYTES.max(MIN_BYTES_PER_THREAD * threads);
    let uses = nest.items.iter().map(|item| kernel.uses(&item.store)).collect_vec();
    let is_in_memory = |used: &&Use| {
        let is_kept = |kind| matches!(kind, ItemKind::Passed | ItemKind::Fold(_));
        !nest.items.iter().any(|item| item.store.array == used.array && is_kept(item.kind))
    };
    let moves = |used: &&Use| nest.over.iter().all(|range| used.address.factors().any(|it| graph.uses(it, range.var)));
    let streams = uses.iter().flatten().filter(is_in_memory).filter(moves).unique_by(|used| used.array);
    if points(&nest.over).saturating_mul(streams.map(bytes).sum()) < least {
        return;
    }
    let vars = vector.iter().map(|range| range.var).collect_vec();
    for (position, item) in nest.items.iter_mut().enumerate() {
        let stored = uses[position].last().expect("a store's own use comes last");
        let packed = (0..vector.len()).map(|at| stored.width * points(&vector[..at]));
        let is_long_run = stored.address.strides(graph, &vars).is_some_and(|(strides, _)| packed.eq(strides))
            && points(vector).saturating_mul(bytes(stored)) >= MIN_RUN_BYTES
            && kernel.array(stored.array).element.bytes() >= MIN_UNIT_BYTES;
        // A later item can take the value from a local. Any other access would fetch the line after all.
        let fetches = |at: usize, used: &Use| match used.load {
            Some(_) if at > position && used.position_in(stored).is_some() => false,
            None if at == position => false,
            _ => used.conflicts(graph, stored),
        };
        let is_fetched = uses.iter().enumerate().any(|(at, uses)| uses.iter().any(|used| fetches(at, used)));
        if item.kind == ItemKind::Store && item.store.mask.is_none() && is_long_run && !is_fetched {
            item.kind = ItemKind::Uncached;
        }
    }
}

impl Builder<'_> {
    /// Writes a store that [`mark`] chose. Returns the loads of its units from a local.
    pub(super) fn store_uncached(&mut self, lanes: &Lanes, store: &Store) -> Vec<Value> {
        let store = self.tile_store(lanes, store);
        let Layout::Run(start) = store.layout else { unreachable!("only a run is stored past the cache") };
        let store = self.in_locals(lanes, store);
        self.steps.push(Step::WriteUncached { local: self.array_of(store.value), array: store.array, start });
        match store.element[..] {
            [(var, units)] => (0..units).map(|unit| self.kernel.graph.at(store.value, var, unit)).collect(),
            _ => vec![store.value],
        }
    }
}
