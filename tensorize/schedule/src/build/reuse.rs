//! Computes once what several steps on one tile would each compute.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::builder::Builder;
use crate::schedule::Lanes;
use fxla_ir::{ArrayId, Binary, Graph, Op, Range, Value};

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

    pub(super) fn replace(&mut self, roots: &mut [&mut Value], replacements: &FxHashMap<Value, Value>) {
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

    /// Computes into locals the costly subexpressions that several of `groups` have in common.
    pub(super) fn compute_common_values(&mut self, lanes: &Lanes, groups: Vec<Vec<&mut Value>>, changing: &[ArrayId]) {
        if groups.len() < 2 {
            return;
        }
        let users =
            groups.iter().flat_map(|group| self.early_values(group.iter().map(|root| **root), changing)).counts();
        let roots = &mut groups.into_iter().flatten().collect_vec();
        let graph = &self.kernel.graph;
        // The search goes on into the parts of a complex value.
        let is_shared = |value: Value| users.get(&value).is_some_and(|users| *users > 1) && fits_a_local(graph, value);
        let outermost = graph
            .reachable_through(roots.iter().map(|root| **root), |value| !is_shared(value) && !graph.is_control(value));
        let kept =
            outermost.into_iter().filter(|value| is_shared(*value) && self.cost(lanes, [*value]) >= WORTH_KEEPING);
        self.keep(lanes, kept.collect(), roots);
    }

    /// Computes into locals the costly parts of `terms` that are the same at every point of `over`.
    pub(super) fn compute_invariants(&mut self, lanes: &Lanes, over: &[Range], terms: &mut [Value]) {
        let graph = &self.kernel.graph;
        let moves = |value: Value| over.iter().any(|range| graph.uses(value, range.var));
        let mut kept = graph.reachable_through(terms.iter().copied(), |value| moves(value) && !graph.is_control(value));
        kept.retain(|value| {
            !moves(*value) && fits_a_local(graph, *value) && self.cost(lanes, [*value]) >= WORTH_KEEPING
        });
        self.keep(lanes, kept, &mut terms.iter_mut().collect_vec());
    }

    /// Computes into locals the clamped subscripts of gathers. In the gather's own loop, LLVM would clamp them one by one.
    pub(super) fn compute_subscripts(&mut self, lanes: &Lanes, roots: &mut [&mut Value]) {
        let graph = &self.kernel.graph;
        let early = self.early_values(roots.iter().map(|root| **root), &[]);
        let address =
            |value: &Value| if let Op::Load(_, _, address) = graph.op(*value) { Some(address[0]) } else { None };
        let is_sum =
            |part| matches!(graph.op(part), Op::Binary(Binary::Add | Binary::Sub | Binary::Mul, ..) | Op::Convert(..));
        let is_clamped = |part: &Value| {
            matches!(graph.op(*part), Op::Binary(Binary::Min | Binary::Max, ..))
                && self.varies(lanes, *part)
                && graph.loads([*part]).iter().any(|(load, ..)| self.varies(lanes, *load))
        };
        let mut subscripts = graph.reachable_through(early.iter().filter_map(address), is_sum);
        subscripts.retain(is_clamped);
        self.keep(lanes, subscripts, roots);
    }

    /// Computes `values`, whose inputs come first, into locals that `roots` then read.
    fn keep(&mut self, lanes: &Lanes, values: Vec<Value>, roots: &mut [&mut Value]) {
        let mut kept = FxHashMap::default();
        for value in values {
            let mut reduced = value;
            self.replace(&mut [&mut reduced], &kept);
            let straight = self.straight_line(lanes, reduced);
            kept.insert(value, self.local(lanes, straight));
        }
        self.replace(roots, &kept);
    }

    /// Replaces each set of rare branches in `roots` that have one condition, such as those of a sine and a cosine. They
    /// then take one test, and their usual values one loop.
    pub(super) fn branch_together(&mut self, lanes: &Lanes, roots: &mut [&mut Value]) {
        let graph = &self.kernel.graph;
        let branch = |value| match *graph.op(value) {
            Op::Rarely(condition, rare, usual)
                if self.varies(lanes, condition) && !graph.has_control([condition, usual]) =>
            {
                Some((condition, (value, [rare, usual])))
            }
            _ => None,
        };
        let early = self.early_values(roots.iter().map(|root| **root), &[]);
        let sets = early.into_iter().filter_map(branch).into_group_map();
        let mut results = FxHashMap::default();
        for (mut condition, set) in sets.into_iter().filter(|(_, set)| set.len() > 1).sorted() {
            let mut branches = set.iter().map(|(_, branches)| *branches).collect_vec();
            // One loop can have several results only if it reads nothing but locals.
            let argument = self.argument(lanes, condition, branches.iter().map(|[_, usual]| *usual).collect());
            self.keep(
                lanes,
                argument.into_iter().collect(),
                &mut branches.iter_mut().flatten().chain([&mut condition]).collect_vec(),
            );
            let locals = self.rare_branches(lanes, condition, &branches, |this, rare| this.straight_line(lanes, rare));
            results.extend(set.into_iter().map(|(value, _)| value).zip(locals));
        }
        self.replace(roots, &results);
    }

    /// The outermost part of `condition` through which alone `values` depend on the lanes.
    fn argument(&self, lanes: &Lanes, condition: Value, values: Vec<Value>) -> Option<Value> {
        let graph = &self.kernel.graph;
        let is_argument = |argument: &Value| {
            let parts = graph.reachable_through(values.iter().copied(), |part| part != *argument);
            parts.into_iter().all(|part| !matches!(graph.op(part), Op::Var(..)) || !self.varies(lanes, part))
        };
        graph.reachable([condition]).into_iter().rev().filter(|part| graph.ty(*part).is_real()).find(is_argument)
    }
}

/// A local has one real for each lane.
fn fits_a_local(graph: &Graph, value: Value) -> bool {
    !matches!(graph.op(value), Op::Loop(_)) && !graph.ty(value).is_complex()
}
