//! Puts statements into as few passes over memory as their dependences allow.

use itertools::Itertools;

use crate::nests::{Item, ItemKind, Nest};
use fxla_ir::analysis::Use;
use fxla_ir::{ArrayId, FlatKernel, Range, Storage, Store};

/// Work that is scheduled as a whole.
pub enum Task<Method> {
    Nest(Nest),
    /// A statement that is fused with no other, with its line and the way in which the device runs it.
    Alone(u32, Store, Method),
}

impl<Method> Task<Method> {
    fn stores(&self) -> Vec<&Store> {
        match self {
            Task::Nest(nest) => nest.items.iter().map(|item| &item.store).collect(),
            Task::Alone(_, store, _) => vec![store],
        }
    }

    fn uses(&self, kernel: &FlatKernel) -> Vec<Use> {
        self.stores().into_iter().flat_map(|store| kernel.uses(store)).collect()
    }
}

fn conflict(kernel: &FlatKernel, ours: &[Use], theirs: &[Use]) -> bool {
    ours.iter().cartesian_product(theirs).any(|(a, b)| a.conflicts(&kernel.graph, b))
}

/// `item` with the variables of `over` in place of its own.
fn renamed(kernel: &mut FlatKernel, item: &Item, over: &[Range]) -> Item {
    let graph = &mut kernel.graph;
    let mut item = item.clone();
    let bindings =
        item.store.over.iter().zip(over).map(|(ours, theirs)| (ours.var, graph.index(theirs.var))).collect_vec();
    item.store.values_mut().into_iter().for_each(|value| *value = graph.substitute(*value, &bindings));
    item.store.over = over.to_vec();
    item
}

/// `item` over the variables of `nest`, if the item and the nest can run tile by tile, in either order.
fn fitted(kernel: &mut FlatKernel, item: &Item, nest: &Nest) -> Option<Item> {
    let extents = |over: &[Range]| over.iter().map(|range| range.extent).collect_vec();
    if extents(&item.store.over) != extents(&nest.over) {
        return None;
    }
    let item = renamed(kernel, item, &nest.over);
    let ours = kernel.uses(&item.store);
    let theirs = nest.items.iter().flat_map(|item| kernel.uses(&item.store)).collect_vec();
    let is_safe = |(a, b): (&Use, &Use)| !a.conflicts(&kernel.graph, b) || a.meets_only_in_step(b, &nest.over);
    (nest.over.is_empty() || ours.iter().cartesian_product(&theirs).all(is_safe)).then_some(item)
}

/// How many of the item's arrays `others` bring into cache anyway.
fn sharing<'a>(kernel: &FlatKernel, item: &Item, others: impl IntoIterator<Item = &'a Item>) -> usize {
    let arrays = |item: &Item| {
        let usual = kernel.graph.usual(item.store.values());
        let moves =
            |used: &Use| used.load.is_none_or(|load| usual.contains(&load) && !kernel.graph.free(load).is_empty());
        kernel.uses(&item.store).into_iter().filter(moves).map(|used| used.array).unique().collect_vec()
    };
    let theirs: Vec<ArrayId> = others.into_iter().flat_map(arrays).collect();
    arrays(item).iter().filter(|array| theirs.contains(array)).count()
}

/// Adds `item` to the nest that it shares the most arrays with, among those that dependences let it join, or else to a
/// new nest.
pub fn place<Method>(kernel: &mut FlatKernel, tasks: &mut Vec<Task<Method>>, line: u32, item: Item) {
    let uses = kernel.uses(&item.store);
    let earliest = tasks.iter().rposition(|task| conflict(kernel, &uses, &task.uses(kernel))).unwrap_or(0);
    let candidates = tasks.iter_mut().skip(earliest).filter_map(|task| {
        let Task::Nest(nest) = task else { return None };
        let item = fitted(kernel, &item, nest)?;
        Some((sharing(kernel, &item, &nest.items), nest, item))
    });
    match candidates.max_by_key(|(shared, ..)| *shared) {
        Some((_, nest, item)) => nest.items.push(item),
        None => {
            // A new nest gets new variables. A hoisted statement still has those of the reduction that it came from,
            // and that reduction may later join this nest.
            let over = item.store.over.iter().map(|range| kernel.graph.range(range.extent)).collect_vec();
            tasks.push(Task::Nest(Nest { line, items: vec![renamed(kernel, &item, &over)], over }));
        }
    }
}

/// Moves each item down to a later nest, if it shares more arrays with that nest than with its own.
pub fn sink<Method>(kernel: &mut FlatKernel, tasks: &mut [Task<Method>]) {
    for source in (0..tasks.len()).rev() {
        let (earlier, later) = tasks.split_at_mut(source + 1);
        let Task::Nest(nest) = &mut earlier[source] else { continue };
        for position in (0..nest.items.len()).rev() {
            let item = &nest.items[position];
            let uses = kernel.uses(&item.store);
            if nest.items[position + 1..].iter().any(|next| conflict(kernel, &uses, &kernel.uses(&next.store))) {
                continue;
            }
            let shared = sharing(kernel, item, nest.items[..position].iter().chain(&nest.items[position + 1..]));
            for task in later.iter_mut() {
                if let Task::Nest(target) = task
                    && sharing(kernel, item, &target.items) > shared
                    && let Some(item) = fitted(kernel, item, target)
                {
                    target.items.insert(0, item);
                    nest.items.remove(position);
                    break;
                } else if conflict(kernel, &uses, &task.uses(kernel)) {
                    break;
                }
            }
        }
    }
}

/// Marks as [`ItemKind::Passed`] each store into a temporary that is used only in the same nest, at the same point.
pub fn pass_temporaries<Method>(kernel: &FlatKernel, tasks: &mut [Task<Method>]) {
    let uses = tasks.iter().map(|task| task.uses(kernel)).collect_vec();
    for (position, task) in tasks.iter_mut().enumerate() {
        let Task::Nest(nest) = task else { continue };
        for item in nest.items.iter_mut().filter(|item| item.kind == ItemKind::Store) {
            let array = item.store.array;
            let Some(stored) = kernel.uses(&item.store).pop() else { continue };
            let is_passed = |(task, used): (usize, &Use)| {
                let is_whole = used.load.is_some() || used.width == stored.width;
                task == position
                    && is_whole
                    && used.position_in(&stored).is_some()
                    && used.meets_only_in_step(&stored, &nest.over)
            };
            let all = uses.iter().enumerate().flat_map(|(task, uses)| uses.iter().map(move |used| (task, used)));
            if kernel.array(array).storage == Storage::Temporary
                && all.filter(|(_, used)| used.array == array).all(is_passed)
            {
                item.kind = ItemKind::Passed;
            }
        }
    }
}
