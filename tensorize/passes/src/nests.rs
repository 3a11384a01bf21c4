//! Nests: stores that have been fused, before they become loops.

use fxla_ir::{Range, Reducer, Store, Value};

/// Stores with the same ranges, which run one after the other on each tile or point.
#[derive(Clone)]
pub struct Nest {
    pub line: u32,
    pub over: Vec<Range>,
    pub items: Vec<Item>,
}

/// One store of a nest.
#[derive(Clone)]
pub struct Item {
    /// The store's ranges are the nest's.
    pub store: Store,
    pub kind: ItemKind,
}

/// What an item does with its value.
#[derive(Clone, Copy, PartialEq)]
pub enum ItemKind {
    /// The value is stored in memory.
    Store,
    /// As `Store`, for a store that goes past the CPU's cache. Later items take the value from locals.
    Uncached,
    /// The value is for a temporary that only later items read, at the same point, so it stays in locals.
    Passed,
    /// The values of all points are combined, and stored once.
    Fold(Reducer),
    /// A long fold while its loops run: each lane has a total of its own, in a local array.
    Accumulate(Reducer),
}

impl Nest {
    pub fn of(line: u32, store: Store) -> Self {
        Self { line, over: store.over.clone(), items: vec![Item { store, kind: ItemKind::Store }] }
    }
}

pub fn values_mut(items: &mut [Item]) -> Vec<&mut Value> {
    items.iter_mut().flat_map(|item| item.store.values_mut()).collect()
}

pub fn values(items: &[Item]) -> Vec<Value> {
    items.iter().flat_map(|item| item.store.values()).collect()
}
