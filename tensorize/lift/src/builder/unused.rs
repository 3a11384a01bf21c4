//! Drops the arrays that were made while lifting and that no statement needs.

use fxla_ir::{Action, ArrayId, Kernel, Op, Value};
use rustc_hash::FxHashMap;

/// The array that an operation reads or asks about.
fn array_of(op: &mut Op) -> Option<&mut ArrayId> {
    match op {
        Op::Load(array, ..) | Op::Extent(array, _) | Op::Lower(array, _) | Op::Present(array) => Some(array),
        _ => None,
    }
}

/// Renumbers the arrays that the statements need, and returns their old numbers.
pub fn drop_unused_arrays(kernel: &mut Kernel) -> Vec<ArrayId> {
    let mut used = vec![false; kernel.arrays.len()];
    let mut values: Vec<Value> = Vec::new();
    for statement in &kernel.statements {
        values.extend(statement.action.values());
        if let Action::Store(store) = &statement.action {
            used[store.array.0 as usize] = true;
            values.extend(&kernel.array(store.array).extents);
        }
    }
    // Declared extents may name further variables.
    let reachable = loop {
        let reachable = kernel.graph.reachable(values.iter().copied());
        let before = values.len();
        for &value in &reachable {
            if let Some(&mut array) = array_of(&mut kernel.graph.op(value).clone())
                && !std::mem::replace(&mut used[array.0 as usize], true)
            {
                values.extend(&kernel.array(array).extents);
            }
        }
        if values.len() == before {
            break reachable;
        }
    };

    let kept: Vec<ArrayId> = (0..used.len() as u32).filter(|&id| used[id as usize]).map(ArrayId).collect();
    let renumbered: FxHashMap<ArrayId, ArrayId> = kept.iter().copied().zip((0..).map(ArrayId)).collect();
    let mut rebuilt = FxHashMap::default();
    for value in reachable {
        let mut op = kernel.graph.op(value).map(|input| rebuilt[&input]);
        array_of(&mut op).into_iter().for_each(|array| *array = renumbered[array]);
        rebuilt.insert(value, kernel.graph.insert(op));
    }
    let mut used = used.into_iter();
    kernel.arrays.retain(|_| used.next() == Some(true));
    kernel.arrays.iter_mut().flat_map(|array| &mut array.extents).for_each(|extent| *extent = rebuilt[extent]);
    for statement in &mut kernel.statements {
        statement.action.values_mut().into_iter().for_each(|value| *value = rebuilt[value]);
        if let Action::Store(store) = &mut statement.action {
            store.array = renumbered[&store.array];
        }
    }
    kernel.compact();
    kept
}
