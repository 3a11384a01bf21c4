//! What a nest's items do to one tile.

use itertools::Itertools;

use super::builder::Builder;
use crate::schedule::Lanes;
use fxla_ir::analysis::Polynomial;
use fxla_ir::{ArrayId, Graph, Op, Reducer, Store, Value, Var};
use fxla_passes::nests::{Item, ItemKind, values_mut};
use fxla_passes::{combine, opaque, units_of};

/// An element that later items take from locals.
struct Passed {
    array: ArrayId,
    address: Polynomial,
    units: Vec<Value>,
}

impl Passed {
    fn new(graph: &Graph, store: &Store, units: Vec<Value>) -> Self {
        Self { array: store.array, address: Polynomial::of(graph, store.subscripts[0]), units }
    }
}

impl Builder<'_> {
    /// Writes the steps of all the items for one tile.
    pub(super) fn tile(&mut self, lanes: &Lanes, items: &[Item]) {
        let changing = items.iter().map(|item| item.store.array).collect_vec();
        let mut items = items.to_vec();
        self.transpose_columns(lanes, &mut values_mut(&mut items), &changing);
        self.reduce_together(lanes, &mut values_mut(&mut items), &changing);
        let mut groups = items.chunk_by_mut(|a, b| share_a_mask(&self.kernel.graph, a, b)).collect_vec();
        let stored = groups.iter_mut().map(|group| group.iter_mut().map(|item| &mut item.store.value).collect());
        self.compute_common_values(lanes, stored.collect(), &changing);
        let mut passed = Vec::new();
        for group in groups {
            read_passed(&mut self.kernel.graph, &passed, group);
            let Item { mut store, kind } = group[0].clone();
            if let (ItemKind::Store, Some(mask)) = (kind, store.mask) {
                let unmasked = group.iter().map(|item| Store { mask: None, ..item.store.clone() });
                self.masked_stores(lanes, mask, unmasked.collect());
                continue;
            }
            self.straight_line_all(lanes, store.values_mut());
            match kind {
                ItemKind::Store => self.store(lanes, &store),
                ItemKind::Uncached => {
                    let units = self.store_uncached(lanes, &store);
                    passed.push(Passed::new(&self.kernel.graph, &store, units));
                }
                ItemKind::Fold(reducer) => {
                    let total = self.total(&store, &[]);
                    self.fold_into(lanes, reducer, total, store.value);
                }
                ItemKind::Accumulate(reducer) => self.accumulate_tile(lanes, reducer, &store),
                ItemKind::Passed => self.pass(lanes, &store, &mut passed),
            }
        }
    }

    /// The load of a fold's running total, which has an element for each of `lanes`.
    fn total(&mut self, store: &Store, lanes: &[(Var, i64)]) -> Value {
        let graph = &mut self.kernel.graph;
        let position = lanes.first().map_or(graph.int(0), |(lane, _)| graph.index(*lane));
        graph.insert(Op::Load(store.array, graph.ty(store.value), vec![position]))
    }

    fn accumulate_tile(&mut self, lanes: &Lanes, reducer: Reducer, store: &Store) {
        let total = self.total(store, lanes);
        let graph = &mut self.kernel.graph;
        // Seeing that it may store a total back unchanged, LLVM would mask the store, which is slow.
        let old = if matches!(reducer, Reducer::Min | Reducer::Max) { opaque(graph, total) } else { total };
        let combined = combine(graph, reducer, old, store.value);
        self.assign(lanes, total, combined);
    }

    /// Keeps a temporary's tile in locals.
    fn pass(&mut self, lanes: &Lanes, store: &Store, passed: &mut Vec<Passed>) {
        let unit = self.kernel.array(store.array).element;
        let mut units = units_of(&mut self.kernel.graph, store.value, unit);
        if let Some((mask, old)) = store.mask.zip(passed.iter().rfind(|old| old.array == store.array)) {
            units.iter_mut().zip(&old.units).for_each(|(new, old)| *new = self.kernel.graph.select(mask, *new, *old));
        }
        let units = units.into_iter().map(|unit| self.local(lanes, unit)).collect();
        passed.push(Passed::new(&self.kernel.graph, store, units));
    }
}

/// Whether two neighbouring items are stores for which one test of a mask will do.
fn share_a_mask(graph: &Graph, first: &Item, second: &Item) -> bool {
    [first.kind, second.kind] == [ItemKind::Store; 2]
        && first.store.mask.is_some()
        && first.store.mask == second.store.mask
        && graph.loads(first.store.mask).iter().all(|(_, array, _)| *array != first.store.array)
}

/// Makes `items` take passed elements from their locals.
fn read_passed(graph: &mut Graph, passed: &[Passed], items: &mut [Item]) {
    graph.rewrite_all(&mut values_mut(items), |graph, _, op| {
        let Op::Load(array, _, address) = &op else { return graph.insert(op) };
        let unit = passed.iter().rev().filter(|held| held.array == *array).find_map(|held| {
            held.units.get(Polynomial::of(graph, address[0]).minus(&held.address).as_constant()? as usize)
        });
        unit.copied().unwrap_or_else(|| graph.insert(op))
    });
}
