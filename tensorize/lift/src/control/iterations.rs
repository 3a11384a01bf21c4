//! The loops of a nest. A loop that the source runs in order joins the index space too, if its iterations turn out to
//! be independent. Otherwise the kernel repeats the loop's body, for all the outer iterations at once.

use fxla_fir::origin::is_store;
use fxla_ir::{Binary, Op, Value, Var};
use itertools::Itertools;

use super::Evaluator;
use super::emulation::{Reduction, after_all};
use super::holding::Changes;
use crate::fir::{Node, Ssa, may_assign, wholes};
use crate::host::LoopBounds;
use crate::refusal::{Outcome, Refusal, refuse};
use crate::symbolic::{Symbol, View, linear};

/// One loop of a nest.
#[derive(Clone, Copy)]
pub struct Level {
    pub index: Ssa,
    /// The first value, the last and the step.
    pub bounds: [Ssa; 3],
}

/// A local that a loop assigns.
pub struct Assigned {
    pub local: usize,
    /// What the local held before the loop.
    pub before: Symbol,
    /// Stands for what the local holds at the start of an iteration.
    pub var: Var,
}

impl Evaluator<'_> {
    /// Runs loops, outermost first, whose iterations the source says are independent.
    pub(super) fn independent_loops(&mut self, node: Node, levels: &[Level]) -> Outcome<()> {
        self.all_at_once(node, levels, false)
    }

    /// Runs loops that the source runs in order: all at once if that can be lifted, and otherwise trip by trip.
    pub(super) fn ordered_loops(&mut self, node: Node, levels: &[Level]) -> Outcome<()> {
        let checkpoint = self.memory.builder.checkpoint();
        let locals = self.memory.locals.clone();
        let local_arrays = self.memory.local_arrays.clone();
        let incoming = self.nest.incoming.len();
        let ordered = self.nest.ordered.len();
        let repeats = self.nest.repeats;
        let (Err(Refusal::Unsupported(_)), &[level]) = (self.all_at_once(node, levels, true), levels) else {
            let is_lifted = self.nest.incoming.len() == incoming;
            return if is_lifted { Ok(()) } else { refuse("its iterations depend on each other") };
        };
        self.abandon_calls();
        self.memory.builder.roll_back(checkpoint);
        // The first attempt may have given locals to temporaries from outside the loop, and those keep their numbers.
        self.memory.restore(locals);
        self.memory.local_arrays = local_arrays;
        self.nest.incoming.truncate(incoming);
        self.nest.ordered.truncate(ordered);
        self.nest.repeats = repeats;
        self.scoped(|this| this.one_by_one(node, level))
    }

    /// Runs a loop's body once, and returns the locals that the body assigns. Each starts out as a new variable.
    pub(super) fn iteration(&mut self, node: Node, index: Ssa) -> Outcome<Vec<Assigned>> {
        // flang carries the user's variable beside the loop's own.
        if let (&[_, own], "fir.do_loop") = (&node.arguments(0)[..], node.name()) {
            let value = self.memory.scalar(index)?;
            let ty = self.module.element_type(own)?;
            let value = self.graph().convert(ty, value);
            self.memory.bind(own, Symbol::Scalar(value));
        }
        let mut assigned = Vec::new();
        for local in self.assigned_locals(node) {
            let var = self.graph().fresh_var();
            let Ok(before) = self.memory.read_local(local) else {
                self.memory.leave_in(local, None);
                continue;
            };
            let graph = self.graph();
            let start = match &before {
                Symbol::Scalar(value) => Symbol::Scalar(graph.insert(Op::Var(var, graph.ty(*value)))),
                Symbol::View(view) if !view.variable => {
                    Symbol::View(View { element: graph.insert(Op::Var(var, graph.ty(view.element))), ..view.clone() })
                }
                _ => continue,
            };
            self.memory.set_local(local, start);
            self.nest.incoming.push(var);
            assigned.push(Assigned { local, before, var });
        }
        let before = self.memory.locals.clone();
        self.storing_body(node, 0)?;
        for local in 0..self.memory.locals.len() {
            // Undo `hold_locals`, which changes a local's expression but not its value.
            if assigned.iter().all(|assigned| assigned.local != local) {
                self.memory.locals[local] = before.get(local).cloned().flatten();
            }
        }
        Ok(assigned)
    }

    fn assigned_locals(&self, node: Node) -> Vec<usize> {
        let targets = |inner: Node| match inner.string("callee").and_then(|callee| self.module.symbol(callee)) {
            _ if is_store(inner) => vec![inner.operand(1)],
            Some(callee) if callee.has_region(0) => {
                let pairs = inner.operands().into_iter().zip(callee.arguments(0));
                pairs.filter(|(_, dummy)| may_assign(*dummy)).map(|(actual, _)| actual).collect()
            }
            Some(_) if inner.results().is_empty() => inner.operands(),
            _ => Vec::new(),
        };
        let local = |symbol: &Symbol| match symbol {
            Symbol::View(view) => self.memory.part_of_local(view).map(|(array, _)| self.memory.local_arrays[&array]),
            Symbol::Local(local) => Some(*local),
            _ => None,
        };
        let named = |address: Ssa| {
            // An inner construct's copy of a reduced variable stands for the variable.
            let is_reduced = |whole: &Ssa| wholes(*whole).nth(1).is_some();
            let is_outside =
                |whole: &Ssa| !node.holds(whole.owner()) || whole.definition().is_none() && !is_reduced(whole);
            let own = local(self.memory.bound(wholes(address).find(is_outside)?)?)?;
            // A private array's descriptor is a local too.
            let described = self.memory.locals.get(own)?.as_ref().and_then(|dated| local(&dated.symbol));
            Some(described.unwrap_or(own)).filter(|local| *local < self.memory.locals.len())
        };
        node.walk_by_level().into_iter().flat_map(targets).filter_map(named).unique().collect()
    }

    /// Adds the loops to the index space. With `is_ordered`, refuses unless the iterations prove to be independent.
    fn all_at_once(&mut self, node: Node, levels: &[Level], is_ordered: bool) -> Outcome<()> {
        let first = self.memory.builder.kernel.statements.len();
        let outer = self.space.clone();
        let incoming = self.nest.incoming.len();
        let changes = self.changes_of(&[node]);
        let ordered = self.nest.ordered.len();
        // This marker is removed only once the loop is lifted, so it shows `ordered_loops` whether that happened.
        let unfinished = self.graph().fresh_var();
        self.nest.incoming.push(unfinished);
        let last = self.last_index(node, levels[0], &changes)?;
        let (over, mask, assigned) = self.scoped(|this| {
            for &Level { index, bounds: [first, last, step] } in levels {
                this.enter_loop(index, LoopBounds { first, last, step: Some(step), recipe: Vec::new() }, &changes)?;
            }
            let over = this.space.over[..levels.len()].to_vec();
            this.nest.ordered.extend(over.iter().filter(|_| is_ordered).map(|range| range.var));
            let mask = this.space.mask.filter(|_| this.space.mask != outer.mask);
            Ok((over, mask, this.iteration(node, levels[0].index)?))
        })?;

        let mut unseen = Vec::new();
        let mut left = Vec::new();
        for Assigned { local, before, var } in &assigned {
            let now = self.memory.read_local(*local);
            let is_shared = self.nest.shares(*local);
            let graph = &mut self.memory.builder.kernel.graph;
            let is_private = !is_ordered && !is_shared;
            let after = match (before, now) {
                (&Symbol::Scalar(before), Ok(Symbol::Scalar(value))) => {
                    // Any iteration may be its thread's first, and see a private scalar's first value.
                    unseen.extend(
                        (is_private && Reduction::of(graph, value, *var, true).is_none()).then_some((*var, before)),
                    );
                    let is_alone = assigned.iter().all(|other| other.var == *var || !graph.uses(value, other.var));
                    let after = after_all(graph, &over, mask, [before, value], *var, !is_ordered || is_shared)
                        .filter(|_| is_alone);
                    if is_ordered && after.is_none() {
                        return refuse("an iteration reads a variable that an earlier one assigned");
                    }
                    left.push(value);
                    after.map(Symbol::Scalar)
                }
                (Symbol::View(before), _) if is_private && graph.free(before.element).is_empty() => {
                    unseen.push((*var, before.element));
                    None
                }
                _ => None,
            };
            self.memory.leave_in(*local, after);
        }
        self.substitute_from(first, &unseen);
        self.drop_unused_temporaries(first, last.map(|(_, value)| value));
        if assigned.iter().any(|assigned| self.is_used_from(first, assigned.var)) {
            return refuse("an iteration reads a variable that an earlier one assigned");
        } else if is_ordered
            && !(0..over.len()).all(|at| self.keeps_to_own_elements(first, &left, &over[at..], &outer.over))
        {
            return refuse("its iterations depend on each other");
        }
        self.nest.incoming.truncate(incoming);
        self.nest.ordered.truncate(ordered);
        last.into_iter().for_each(|(result, value)| self.memory.bind(result, Symbol::Scalar(value)));
        Ok(())
    }

    /// The result of a `do` loop: its variable after the last trip.
    pub(super) fn last_index(&mut self, node: Node, level: Level, changes: &Changes) -> Outcome<Option<(Ssa, Value)>> {
        let result = match node.results()[..] {
            [] => return Ok(None),
            [result] => result,
            _ => return refuse("a loop carries values of its own"),
        };
        let ([first, _, step], trips) = self.trips(level, changes)?;
        let ty = self.module.element_type(result)?;
        let graph = self.graph();
        let distance = graph.mul(trips, step);
        let last = linear::add(graph, first, distance);
        Ok(Some((result, graph.convert(ty, last))))
    }

    /// A loop's bounds, held against `changes`, and its number of trips.
    pub(super) fn trips(&mut self, level: Level, changes: &Changes) -> Outcome<([Value; 3], Value)> {
        let [first, last, step] = level.bounds.map(|bound| self.memory.subscript(bound));
        let bounds @ [first, last, step] = [first?, last?, step?].map(|bound| self.hold(&[], bound, changes));
        let trips = linear::trips(self.graph(), first, last, step);
        Ok((bounds, self.graph().with(trips, Binary::Max, 0)))
    }

    pub(super) fn substitute_from(&mut self, first: usize, bindings: &[(Var, Value)]) {
        let values = self.memory.builder.kernel.statements[first..]
            .iter_mut()
            .flat_map(|statement| statement.action.values_mut());
        values.for_each(|value| *value = self.memory.builder.kernel.graph.substitute(*value, bindings));
    }

    pub(super) fn is_used_from(&self, first: usize, var: Var) -> bool {
        let mut values =
            self.memory.builder.kernel.statements[first..].iter().flat_map(|statement| statement.action.values());
        values.any(|value| self.memory.builder.kernel.graph.uses(value, var))
    }
}
