//! Spares a nest's tiles some steps. An element that several items store is stored once, and a temporary that is cheap,
//! or that only one item reads, is computed where it is read.

use itertools::Itertools;

use super::masks::COSTLY;
use fxla_ir::analysis::Use;
use fxla_ir::{Binary, FlatKernel, Graph, Op, Unary, Value};
use fxla_passes::nests::{Item, ItemKind, Nest, values_mut};

/// Masks are compared for every combination of at most this many conditions.
const MAX_CONDITIONS: usize = 8;
/// Up to this weight, computing a value again costs less than a step that keeps it.
const CHEAP: f64 = 4.0;

pub(super) fn forward(kernel: &mut FlatKernel, nest: &mut Nest) {
    if nest.over.is_empty() {
        return;
    }
    for first in 0..nest.items.len() {
        if let Some(stores) = overwriting(kernel, nest, first) {
            store_once(kernel, nest, &stores);
        }
    }
    let mut position = 0;
    while position < nest.items.len() {
        position += usize::from(!inline(kernel, nest, position));
    }
}

/// The weight of the arithmetic that is done for each point.
fn weight(graph: &Graph, value: Value) -> f64 {
    let is_computed = |part: Value| !graph.free(part).is_empty() && !matches!(graph.op(part), Op::Load(..));
    let parts = graph.reachable_through([value], is_computed);
    parts.into_iter().filter(|part| is_computed(*part)).map(|part| graph.weight(part)).sum()
}

/// The use that is the item's own store, if it is of one unit at each point.
fn stored_unit(kernel: &FlatKernel, nest: &Nest, item: &Item) -> Option<Use> {
    let is_unit = kernel.array(item.store.array).element == kernel.graph.ty(item.store.value);
    kernel.uses(&item.store).pop().filter(|stored| is_unit && stored.meets_only_in_step(stored, &nest.over))
}

/// The positions of the items from `first` on that store the same element, if between them they store it at every
/// point, as the branches of a `where` with a last `elsewhere` do.
fn overwriting(kernel: &FlatKernel, nest: &Nest, first: usize) -> Option<Vec<usize>> {
    let graph = &kernel.graph;
    let is_store = |at: &usize| nest.items[*at].kind == ItemKind::Store;
    let array = nest.items[first].store.array;
    let stores = (first..nest.items.len()).filter(|at| is_store(at) && nest.items[*at].store.array == array);
    let stores = Some(stores.collect_vec()).filter(|stores| stores.len() > 1 && stores[0] == first)?;
    let stored = stored_unit(kernel, nest, &nest.items[first])?;
    let is_same = |used: &Use| used.position_in(&stored).is_some();
    let stores =
        stores.into_iter().filter(|at| stored_unit(kernel, nest, &nest.items[*at]).is_some_and(|it| is_same(&it)));
    let stores = Some(stores.collect_vec()).filter(|stores| stores.len() > 1)?;
    let last = stores[stores.len() - 1];
    let is_apart = (first..=last).all(|at| {
        let is_forwarded = |used: &Use| if used.load.is_some() { is_same(used) } else { stores.contains(&at) };
        kernel.uses(&nest.items[at].store).iter().all(|used| is_forwarded(used) || !used.conflicts(graph, &stored))
    });
    // A costly value is better left under its mask, which may skip it.
    let is_cheap = stores
        .iter()
        .map(|at| &nest.items[*at].store)
        .all(|store| store.mask.is_none() || !graph.has_control([store.value]) && weight(graph, store.value) < COSTLY);
    (is_apart && is_cheap && covers_all(graph, &nest.items, &stores)).then_some(stores)
}

/// Whether at each point at least one of the `stores` passes its mask.
fn covers_all(graph: &Graph, items: &[Item], stores: &[usize]) -> bool {
    let Some(masks) = stores.iter().map(|at| items[*at].store.mask).collect::<Option<Vec<_>>>() else { return true };
    let is_logic = |part| matches!(graph.op(part), Op::Unary(Unary::Not, _) | Op::Binary(Binary::And | Binary::Or, ..));
    let conditions_of = |mask| graph.reachable_through([mask], is_logic).into_iter().filter(|part| !is_logic(*part));
    let conditions = masks.iter().flat_map(|mask| conditions_of(*mask)).unique().collect_vec();
    let keeps_its_truth = |condition: &Value| {
        let users = stores.iter().zip(&masks).filter(|(_, mask)| conditions_of(**mask).contains(condition));
        let (first, last) = users.map(|(at, _)| *at).minmax().into_option().unwrap_or_default();
        !changes(graph, &items[first..last], *condition)
    };
    conditions.len() <= MAX_CONDITIONS
        && conditions.iter().all(keeps_its_truth)
        && (0..1 << conditions.len()).all(|truths| masks.iter().any(|mask| holds(graph, *mask, &conditions, truths)))
}

/// `truths` has a bit for each of `conditions`.
fn holds(graph: &Graph, mask: Value, conditions: &[Value], truths: u32) -> bool {
    let holds = |part| holds(graph, part, conditions, truths);
    match *graph.op(mask) {
        Op::Unary(Unary::Not, a) => !holds(a),
        Op::Binary(Binary::And, a, b) => holds(a) && holds(b),
        Op::Binary(Binary::Or, a, b) => holds(a) || holds(b),
        _ => conditions.iter().positions(|condition| *condition == mask).any(|bit| truths >> bit & 1 == 1),
    }
}

/// Whether `items` store into an array that `value` loads.
fn changes(graph: &Graph, items: &[Item], value: Value) -> bool {
    graph.loads([value]).iter().any(|(_, array, _)| items.iter().any(|item| item.store.array == *array))
}

/// Replaces the loads that `item` makes of the element `stored`.
fn replace_loads(kernel: &mut FlatKernel, item: &mut Item, stored: &Use, new: Value) {
    let is_same = |used: &Use| used.array == stored.array && used.position_in(stored).is_some();
    let loads = kernel.uses(&item.store).into_iter().filter(is_same).filter_map(|used| used.load).collect_vec();
    if !loads.is_empty() {
        let roots = &mut values_mut(std::slice::from_mut(item));
        kernel.graph.rewrite_all(roots, |graph, old, op| if loads.contains(&old) { new } else { graph.insert(op) });
    }
}

/// Makes all but the last of `stores` pass their values on, and takes away their masks.
fn store_once(kernel: &mut FlatKernel, nest: &mut Nest, stores: &[usize]) {
    let (first, last) = (stores[0], stores[stores.len() - 1]);
    let stored = kernel.uses(&nest.items[first].store).pop().expect("a store's own use comes last");
    let is_load = |used: &Use| used.load.is_some() && used.conflicts(&kernel.graph, &stored);
    let is_read = nest.items[first + 1..=last].iter().any(|item| kernel.uses(&item.store).iter().any(is_load));
    // What the element holds so far. Unless it is read, its value in memory cannot reach the end.
    let mut held = is_read.then(|| {
        let store = &nest.items[first].store;
        kernel.graph.insert(Op::Load(store.array, kernel.graph.ty(store.value), store.subscripts.clone()))
    });
    for (at, item) in nest.items.iter_mut().enumerate().take(last + 1).skip(first) {
        if let Some(held) = held {
            replace_loads(kernel, item, &stored, held);
        }
        if !stores.contains(&at) {
            continue;
        }
        if let Some((mask, held)) = item.store.mask.take().zip(held) {
            item.store.value = kernel.graph.select(mask, item.store.value, held);
        }
        if at < last {
            let (store, load) = kernel.temporary_over(nest.over.clone(), item.store.value);
            *item = Item { store, kind: ItemKind::Passed };
            held = Some(load);
        }
    }
}

/// Moves the value of the item at `position` into the items that read it, if it is passed and that saves time. Returns
/// whether the item has gone.
fn inline(kernel: &mut FlatKernel, nest: &mut Nest, position: usize) -> bool {
    let graph = &kernel.graph;
    let item @ Item { store, kind: ItemKind::Passed } = &nest.items[position] else { return false };
    let value = store.value;
    let reads = |item: &Item| graph.loads(item.store.values()).iter().any(|(_, array, _)| *array == store.array);
    let readers = nest.items.iter().positions(reads).collect_vec();
    let is_only_store = nest.items.iter().filter(|other| other.store.array == store.array).count() == 1;
    let (Some(stored), Some(&last)) = (stored_unit(kernel, nest, item), readers.last()) else { return false };
    // A reader with a reduction or a loop might compute the value at each trip, and one with a mask in both its parts.
    let is_plain = |at: &usize| *at > position && !graph.has_control(nest.items[*at].store.values());
    let is_used_once = readers.len() == 1 && nest.items[last].store.mask.is_none();
    let gains = is_only_store
        && store.mask.is_none()
        && !graph.has_control([value])
        && readers.iter().all(is_plain)
        && (is_used_once || weight(graph, value) <= CHEAP)
        && !changes(graph, &nest.items[position..last], value);
    if gains {
        readers.into_iter().for_each(|at| replace_loads(kernel, &mut nest.items[at], &stored, value));
        nest.items.remove(position);
    }
    gains
}
