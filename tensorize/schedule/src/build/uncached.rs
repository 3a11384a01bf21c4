//! Stores that go past the cache. An ordinary store first fetches the line that it overwrites, which is wasted traffic
//! if the nest is so large that the line will have left the cache before its next use.

use itertools::Itertools;

use super::builder::Builder;
use super::footprint::{bytes, footprint, points};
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

/// Whether nests that touch this many bytes store past the cache where they can.
pub fn stores_past_cache(bytes: i64, threads: i64) -> bool {
    bytes >= MIN_BYTES.max(MIN_BYTES_PER_THREAD * threads)
}

/// Makes [`ItemKind::Uncached`] the stores that may gain from it, in nests that run together.
pub(super) fn propose(kernel: &FlatKernel, nests: &mut [Nest], threads: i64) {
    if !stores_past_cache(footprint(kernel, &*nests), threads) {
        return;
    }
    let items = (0..).zip(&*nests).flat_map(|(number, nest)| nest.items.iter().map(move |item| (number, item)));
    let uses = items.map(|(number, item)| (number, kernel.uses(&item.store))).collect_vec();
    for (position, item) in nests.iter_mut().flat_map(|nest| &mut nest.items).enumerate() {
        let (own_nest, own_uses) = &uses[position];
        let stored = own_uses.last().expect("a store's own use comes last");
        // A later item of the nest can take the value from a local. Any other access would fetch the line after all.
        let fetches = |at: usize, used: &Use| match used.load {
            Some(_) if at > position && uses[at].0 == *own_nest && used.position_in(stored).is_some() => false,
            None if at == position => false,
            _ => used.conflicts(&kernel.graph, stored),
        };
        let is_fetched = || uses.iter().enumerate().any(|(at, (_, uses))| uses.iter().any(|used| fetches(at, used)));
        if item.kind == ItemKind::Store && item.store.mask.is_none() && !is_fetched() {
            item.kind = ItemKind::Uncached;
        }
    }
}

/// Makes ordinary again the proposed stores that do not write long runs along `vector`.
pub(super) fn confirm(kernel: &FlatKernel, nest: &mut Nest, vector: &[Range]) {
    let graph = &kernel.graph;
    let vars = vector.iter().map(|range| range.var).collect_vec();
    for item in nest.items.iter_mut().filter(|item| item.kind == ItemKind::Uncached) {
        let stored = kernel.uses(&item.store).pop().expect("a store's own use comes last");
        let packed = (0..vector.len()).map(|at| stored.width * points(graph, &vector[..at]));
        let is_long_run = stored.address.strides(graph, &vars).is_some_and(|(strides, _)| packed.eq(strides))
            && points(graph, vector).saturating_mul(bytes(kernel, &stored)) >= MIN_RUN_BYTES
            && kernel.array(stored.array).element.bytes() >= MIN_UNIT_BYTES;
        if !is_long_run {
            item.kind = ItemKind::Store;
        }
    }
}

impl Builder<'_> {
    /// Writes a store that [`confirm`] kept. Returns the loads of its units from a local.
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
