//! What the declared shapes of some arrays say about the sizes of the arrays that conform with them.

use std::collections::BTreeMap;

use super::Polynomial;
use crate::{Action, ArrayId, Kernel, Op, Value};

impl Kernel {
    /// A likely upper limit for each range's extent, where a declared shape gives one. The limit may guide a choice,
    /// but proves nothing: a mask can keep a longer range from running past an array.
    pub fn likely_extents(&self, declared: impl Fn(ArrayId, usize) -> Option<i64>) -> BTreeMap<Value, i64> {
        let graph = &self.graph;
        let mut most = BTreeMap::new();
        for statement in &self.statements {
            let Action::Store(store) = &statement.action else { continue };
            let loads = graph.reachable(store.values()).into_iter().filter_map(|value| match graph.op(value) {
                Op::Load(array, _, subscripts) => Some((*array, subscripts)),
                _ => None,
            });
            let accesses = loads.chain([(store.array, &store.subscripts)]);
            let fixed: Vec<(Polynomial, i64)> = accesses
                .flat_map(|(array, subscripts)| subscripts.iter().enumerate().map(move |(dim, at)| (array, dim, *at)))
                .filter_map(|(array, dim, at)| {
                    let extent = graph.as_int(self.array(array).extents[dim]).or_else(|| declared(array, dim))?;
                    Some((Polynomial::of(graph, at), extent))
                })
                .collect();
            for range in graph.ranges_in(&store.over, store.values()) {
                let runs_through = |subscript: &Polynomial| {
                    subscript.strides(graph, &[range.var]).is_some_and(|(strides, _)| strides != [0])
                };
                let limits = fixed.iter().filter(|(subscript, _)| runs_through(subscript)).map(|(_, n)| *n);
                let known = [graph.as_int(range.extent), most.get(&range.extent).copied()];
                most.extend(limits.chain(known.into_iter().flatten()).min().map(|n| (range.extent, n)));
            }
        }
        most
    }
}
