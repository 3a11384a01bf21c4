//! The scalar statements that wait for a sweep's folds, and so run after the whole sweep.

use fxla_ir::analysis::Use;
use fxla_ir::{ArrayId, FlatKernel, Storage};
use fxla_passes::nests::{Item, ItemKind, Nest};
use itertools::Itertools;
use rustc_hash::FxHashSet;

/// Nests with no ranges, in order.
pub(super) struct Results {
    pub nests: Vec<Nest>,
}

impl Results {
    /// Takes the results out of `nests`, and drops those that are overwritten unread, with their folds. `None` if what
    /// is left needs a result, or changes what a result loads.
    pub fn take(kernel: &FlatKernel, nests: &mut Vec<Nest>) -> Option<Self> {
        let totals = items(nests).filter(|item| is_fold(item)).map(|item| item.store.array).collect_vec();
        let mut late: FxHashSet<ArrayId> = totals.iter().copied().collect();
        let is_result = |item: &Item, late: &FxHashSet<ArrayId>| {
            let is_scalar = item.store.over.is_empty() && !is_fold(item);
            is_scalar && kernel.uses(&item.store).iter().any(|used| late.contains(&used.array))
        };
        while let Some(array) = items(nests)
            .find(|item| !late.contains(&item.store.array) && is_result(item, &late))
            .map(|it| it.store.array)
        {
            late.insert(array);
        }
        let take = |nest: &mut Nest| {
            let items = nest.items.extract_if(.., |item| is_result(item, &late)).collect();
            Nest { line: nest.line, over: Vec::new(), items }
        };
        let mut results = Self { nests: nests.iter_mut().map(take).collect() };
        let ours = uses(kernel, &results.nests);
        let theirs = uses(kernel, nests);
        let is_total = |used: &Use| used.load.is_none() && totals.contains(&used.array);
        let clashes = |(ours, theirs): (&Use, &Use)| !is_total(theirs) && ours.conflicts(&kernel.graph, theirs);
        if ours.iter().cartesian_product(&theirs).any(clashes) {
            return None;
        }

        results.drop_unread(kernel);
        let read = uses(kernel, &results.nests).iter().map(|used| used.array).collect_vec();
        for nest in nests.iter_mut() {
            nest.items.retain(|item| !is_fold(item) || read.contains(&item.store.array));
        }
        nests.retain(|nest| !nest.items.is_empty());
        results.nests.retain(|nest| !nest.items.is_empty());
        Some(results)
    }

    fn drop_unread(&mut self, kernel: &FlatKernel) {
        // The stores that come later with no load in between, and the arrays that are loaded later.
        let mut overwritten: Vec<Use> = Vec::new();
        let mut loaded = FxHashSet::default();
        for nest in self.nests.iter_mut().rev() {
            for position in (0..nest.items.len()).rev() {
                let store = &nest.items[position].store;
                let mut loads = kernel.uses(store);
                let stored = loads.pop().expect("a store is its own last use");
                let is_unread =
                    kernel.array(store.array).storage == Storage::Temporary && !loaded.contains(&store.array);
                if is_unread || overwritten.iter().any(|later| covers(later, &stored)) {
                    nest.items.remove(position);
                    continue;
                }
                overwritten.extend(store.mask.is_none().then_some(stored));
                overwritten.retain(|later| loads.iter().all(|load| load.array != later.array));
                loaded.extend(loads.iter().map(|load| load.array));
            }
        }
    }

    /// Whether the results of one trip may outlast the next trip, or be loaded by it.
    pub fn carry_over(&self, kernel: &FlatKernel) -> bool {
        let results = items(&self.nests).map(|item| item.store.array).collect_vec();
        let mut fresh: Vec<Use> = Vec::new();
        items(&self.nests).any(|item| {
            let mut loads = kernel.uses(&item.store);
            let stored = loads.pop().expect("a store is its own last use");
            let is_old = |load: &Use| results.contains(&load.array) && !fresh.iter().any(|store| covers(store, load));
            let carries = item.store.mask.is_some() || !covers(&stored, &stored) || loads.iter().any(is_old);
            fresh.push(stored);
            carries
        })
    }
}

pub(super) fn is_fold(item: &Item) -> bool {
    matches!(item.kind, ItemKind::Fold(_))
}

fn items(nests: &[Nest]) -> impl Iterator<Item = &Item> {
    nests.iter().flat_map(|nest| &nest.items)
}

fn uses(kernel: &FlatKernel, nests: &[Nest]) -> Vec<Use> {
    items(nests).flat_map(|item| kernel.uses(&item.store)).collect()
}

/// Whether `store` is at a constant address, and writes all of `other`.
fn covers(store: &Use, other: &Use) -> bool {
    store.array == other.array && store.address.as_constant().is_some() && other.position_in(store).is_some()
}
