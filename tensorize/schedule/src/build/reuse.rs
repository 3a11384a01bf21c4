//! Computes once what several steps on one tile would each compute.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::builder::Builder;
use crate::schedule::Lanes;
use fxla_ir::{ArrayId, Op, Range, Value};

/// From this weight on, a value is cheaper to keep in a local than to compute again.
const WORTH_KEEPING: f64 = 10.0;

impl Builder<'_> {
    /// The subexpressions of `roots` that can be computed before any root is stored: those that load no array of
    /// `changing`, and lie in no reduction, loop or rare branch. Inputs come first.
    fn early_values(&self, roots: impl IntoIterator<Item = Value>, changing: &[ArrayId]) -> Vec<Value> {
        let graph = &self.kernel.graph;
        let roots = roots.into_iter().collect_vec();
        let mut late = FxHashSet::default();
        for value in graph.reachable(roots.clone()) {
            let is_changing = matches!(graph.op(value), Op::Load(array, ..) if changing.contains(array));
            if is_changing || graph.op(value).inputs().iter().any(|input| late.contains(input)) {
                late.insert(value);
            }
        }
        let mut early = graph.reachable_through(roots, |value| !graph.is_control(value));
        early.retain(|value| !late.contains(value));
        early
    }

    fn replace(&mut self, roots: &mut [&mut Value], replacements: &FxHashMap<Value, Value>) {
        if !replacements.is_empty() {
            self.kernel.graph.rewrite_all(roots, |graph, old, op| {
                replacements.get(&old).copied().unwrap_or_else(|| graph.insert(op))
            });
        }
    }

    /// Replaces the reductions in `roots` by their totals. Reductions over equal extents run in one loop, to share
    /// loads and arithmetic.
    pub(super) fn reduce_together(&mut self, lanes: &Lanes, roots: &mut [&mut Value], changing: &[ArrayId]) {
        let mut groups: Vec<(bool, Vec<Range>, Vec<Value>)> = Vec::new();
        for value in self.early_values(roots.iter().map(|root| **root), changing) {
            let Op::Reduce(_, over, _) = self.kernel.graph.op(value) else { continue };
            let varies = self.varies(lanes, value);
            let fits =
                |other: &[Range]| other.iter().map(|range| range.extent).eq(over.iter().map(|range| range.extent));
            match groups.iter_mut().find(|(is_varying, other, _)| *is_varying == varies && fits(other)) {
                Some((.., members)) => members.push(value),
                None => groups.push((varies, over.clone(), vec![value])),
            }
        }
        let mut results = FxHashMap::default();
        for (varies, over, members) in groups {
            let graph = &mut self.kernel.graph;
            let over = over.iter().map(|range| graph.range(range.extent)).collect_vec();
            let renamed = |member: &Value| {
                let Op::Reduce(reducer, own, body) = graph.op(*member).clone() else { return None };
                let names = own.iter().zip(&over).map(|(own, common)| (own.var, graph.index(common.var))).collect_vec();
                Some((reducer, graph.substitute(body, &names)))
            };
            let terms = members.iter().filter_map(renamed).collect_vec();
            let distinct = terms.iter().copied().unique().collect_vec();
            let totals = if varies {
                self.reduce_in_each_lane(lanes, &over, &distinct)
            } else {
                self.reduce_along_own_lanes(&over, &distinct)
            };
            let total = |term| distinct.iter().position(|other| other == term).map(|position| totals[position]);
            results.extend(members.into_iter().zip(terms.iter().filter_map(total)));
        }
        self.replace(roots, &results);
    }

    /// Computes into locals the costly subexpressions that several of `roots` have in common.
    pub(super) fn compute_common_values(&mut self, lanes: &Lanes, roots: &mut [&mut Value], changing: &[ArrayId]) {
        if roots.len() < 2 {
            return;
        }
        let users = roots.iter().flat_map(|root| self.early_values([**root], changing)).counts();
        let graph = &self.kernel.graph;
        // A local has one real for each lane, so the search goes on into the parts of a complex value.
        let fits_a_local = |value: Value| !matches!(graph.op(value), Op::Loop(_)) && !graph.ty(value).is_complex();
        let is_shared = |value: Value| users.get(&value).is_some_and(|users| *users > 1) && fits_a_local(value);
        let outermost = graph
            .reachable_through(roots.iter().map(|root| **root), |value| !is_shared(value) && !graph.is_control(value));
        let is_costly = |value: Value| {
            let parts = graph.reachable_through([value], |part| self.varies(lanes, part)).into_iter();
            let arithmetic = parts.filter(|part| self.varies(lanes, *part) && !matches!(graph.op(*part), Op::Load(..)));
            arithmetic.map(|part| graph.weight(part)).sum::<f64>() >= WORTH_KEEPING
        };
        let mut kept = FxHashMap::default();
        for value in outermost.into_iter().filter(|value| is_shared(*value) && is_costly(*value)).collect_vec() {
            let mut reduced = value;
            self.replace(&mut [&mut reduced], &kept);
            let straight = self.straight_line(lanes, reduced);
            kept.insert(value, self.local(lanes, straight));
        }
        self.replace(roots, &kept);
    }
}
