//! The totals of a nest's folds, which live in locals while its loops run.

use itertools::Itertools;

use super::builder::Builder;
use crate::schedule::Lanes;
use fxla_ir::{Reducer, Store, Type, Value};
use fxla_passes::nests::{Item, ItemKind};

/// The running total of one fold.
#[derive(Clone)]
pub(super) struct Total {
    reducer: Reducer,
    term: Value,
    /// Empty unless each lane has a total of its own.
    lanes: Lanes,
    /// Copies the local that holds the total to the fold's destination.
    store: Store,
}

impl Builder<'_> {
    /// Points each fold at a new local, and drops folds that repeat another. `long_tile` is the most lanes that a tile
    /// can have, if there are enough tiles for each lane to get a total of its own.
    pub(super) fn start_folds(&mut self, items: &mut Vec<Item>, long_tile: Option<i64>) -> Vec<Total> {
        let stored = items.iter().map(|item| item.store.array).collect_vec();
        let mut totals = Vec::<Total>::new();
        items.retain_mut(|item| {
            let ItemKind::Fold(reducer) = item.kind else { return true };
            let term = item.store.value;
            let graph = &mut self.kernel.graph;
            let into = |value| Store::new(Vec::new(), item.store.array, item.store.subscripts.clone(), value);
            let is_steady = graph.loads([term]).iter().all(|(_, array, _)| !stored.contains(array));
            if let Some(twin) = totals.iter().find(|total| is_steady && (total.reducer, total.term) == (reducer, term))
            {
                totals.push(Total { store: into(twin.store.value), ..twin.clone() });
                return false;
            }
            // Packing the lanes of a comparison into bytes costs more than folding each tile.
            let lanes = long_tile.filter(|_| graph.ty(term) != Type::Bool).map(|size| (graph.fresh_var(), size));
            let lanes: Lanes = lanes.into_iter().collect();
            let identity = graph.constant(reducer.identity(graph.ty(term)));
            let local = self.local(&lanes, identity);
            let store = into(local);
            item.store.array = self.array_of(local);
            item.kind = if lanes.is_empty() { item.kind } else { ItemKind::Accumulate(reducer) };
            totals.push(Total { reducer, term, lanes, store });
            true
        });
        totals
    }

    /// Stores each total where its fold's result belongs.
    pub(super) fn finish_folds(&mut self, totals: Vec<Total>) {
        for Total { reducer, lanes, mut store, .. } in totals {
            if !lanes.is_empty() {
                store.value = self.fold(&lanes, reducer, store.value);
            }
            self.store(&Vec::new(), &store);
        }
    }
}
