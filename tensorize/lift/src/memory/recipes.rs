//! Recipes: the operations of a statement that the host copies, to compute where a root lies before the launch.

use rustc_hash::FxHashSet;

use super::Memory;
use super::identities::Identity;
use crate::fir::{Node, Ssa, can_repeat, quoted};
use crate::host::Root;
use crate::refusal::{Outcome, Refusal, refuse};

impl Memory<'_> {
    /// The operations that the host must copy to compute `wanted`, each after the operations that it uses.
    pub(super) fn recipe(&self, wanted: Vec<Ssa>) -> Outcome<Vec<Node>> {
        let name = quoted(wanted[0]);
        let mut recipe = Vec::new();
        let mut seen = FxHashSet::default();
        let mut pending: Vec<(Ssa, bool)> = wanted.into_iter().map(|value| (value, false)).collect();
        while let Some((value, operands_done)) = pending.pop() {
            let value = self.actual(value);
            // A temporary's slot lies outside the statement, but the kernel keeps its contents elsewhere.
            if !self.values.contains_key(&value) && !self.is_inside(value) {
                continue;
            }
            let safe = |node: &Node| self.is_hoistable(*node) || node.operands().is_empty();
            let Some(node) = value.definition().filter(|&node| can_repeat(node)).filter(safe) else {
                return refuse(format!("where {name} lies is not known before the statement runs"));
            };
            if operands_done {
                recipe.push(node);
            } else if seen.insert(node) {
                if node.is("fir.load") && self.may_have_changed(node.result()) {
                    return Err(Refusal::AfterEarlierStores);
                }
                pending.push((value, true));
                pending.extend(node.operands().into_iter().map(|operand| (operand, false)));
            }
        }
        Ok(recipe)
    }

    /// If the host may evaluate `root` only when the enclosing loops run, records those loops in the root and in the
    /// identity, which is returned.
    pub(super) fn confine(&mut self, root: &mut Root, identity: usize) -> Outcome<usize> {
        if !root.recipe.iter().any(|node| self.roots.risky.contains(node)) {
            return Ok(identity);
        }
        for mut trip in self.around.loops.clone() {
            trip.recipe = self.recipe([trip.first, trip.last].into_iter().chain(trip.step).collect())?;
            if trip.recipe.iter().any(|node| self.roots.risky.contains(node)) {
                return refuse(format!("where {} lies is not known before the statement runs", quoted(root.value)));
            }
            root.loops.push(trip);
        }
        let bounds = root.loops.iter().flat_map(|trip| [trip.first, trip.last].into_iter().chain(trip.step));
        Ok(self.roots.identities.number(Identity::InLoops(identity, bounds.collect())))
    }
}
