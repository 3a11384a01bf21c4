//! The loops of a nest. One that the source runs in order joins the index space too if its iterations turn out to be
//! independent. Otherwise the kernel repeats its body, for all the outer iterations at once.

use fxla_ir::{Action, ArrayId, Binary, Compare, Op, Range, Statement, Storage, Store, Type, Value, Var};
use itertools::Itertools;

use super::carried::{Reduction, after_all, overwrite};
use super::local_arrays::Stride;
use super::nests::is_store;
use super::overlap::wholes;
use super::subroutines::may_assign;
use super::symbol::{Symbol, View, point};
use super::{Evaluator, Outcome, Refusal, linear, refuse};
use crate::host::Trip;
use crate::mlir::{Node, Ssa};
use crate::names::quoted;

#[derive(Clone, Copy)]
pub struct Level<'m> {
    pub index: Ssa<'m>,
    /// The first value, the last and the step.
    pub bounds: [Ssa<'m>; 3],
}

/// A local that a loop assigns.
struct Assigned {
    local: usize,
    before: Symbol,
    /// Stands for it at the start of an iteration.
    var: Var,
}

impl<'m> Evaluator<'_, 'm> {
    /// Runs loops, outermost first, whose iterations the source says are independent.
    pub(super) fn independent_loops(&mut self, node: Node<'m>, levels: &[Level<'m>]) -> Outcome<()> {
        self.all_at_once(node, levels, false)
    }

    pub(super) fn ordered_loops(&mut self, node: Node<'m>, levels: &[Level<'m>]) -> Outcome<()> {
        let lengths = (self.kernel.statements.len(), self.written.len(), self.last_checks.len());
        let (locals, incoming, ordered) = (self.locals.clone(), self.nest.incoming.len(), self.nest.ordered.len());
        let (repeats, arrays) = (self.nest.repeats, self.inlining.arrays.clone());
        let (Err(Refusal::Unsupported(_)), &[level]) = (self.all_at_once(node, levels, true), levels) else {
            return if self.nest.incoming.len() == incoming {
                Ok(())
            } else {
                refuse("its iterations depend on each other")
            };
        };
        self.kernel.statements.truncate(lengths.0);
        self.written.truncate(lengths.1);
        self.last_checks.truncate(lengths.2);
        self.nest.incoming.truncate(incoming);
        self.nest.ordered.truncate(ordered);
        self.faults.clear();
        self.inlining.abandon_calls();
        // The first attempt may have given locals to temporaries from outside the loop, and those keep their numbers.
        self.restore(locals);
        (self.depth, self.nest.repeats, self.inlining.arrays) = (0, repeats, arrays);
        self.scoped(|this| this.one_by_one(node, level))
    }

    /// Runs the body with each local that it assigns holding a variable, and returns those locals.
    fn iteration(&mut self, node: Node<'m>, index: Ssa<'m>) -> Outcome<Vec<Assigned>> {
        // flang carries the user's variable beside the loop's own.
        if let (&[_, own], "fir.do_loop") = (&node.arguments(0)[..], node.name()) {
            let (value, ty) = (self.scalar(index)?, self.element_type(own)?);
            let value = self.graph().convert(ty, value);
            self.bind(own, Symbol::Scalar(value));
        }
        let mut assigned = Vec::new();
        for local in self.assigned_locals(node) {
            let (Ok(before), var) = (self.read_local(local), self.graph().fresh_var()) else {
                self.leave_in(local, None);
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
            self.locals[local] = Some(self.dated(start));
            self.nest.incoming.push(var);
            assigned.push(Assigned { local, before, var });
        }
        let before = self.locals.clone();
        self.storing_body(node, 0)?;
        for local in 0..self.locals.len() {
            // Holding a local changes its expression but not its value. One that was not followed stays unknown.
            if assigned.iter().all(|assigned| assigned.local != local) {
                self.locals[local] = before.get(local).cloned().flatten();
            }
        }
        Ok(assigned)
    }

    fn assigned_locals(&self, node: Node<'m>) -> Vec<usize> {
        let targets = |inner: Node<'m>| match inner.text("callee").and_then(|callee| self.lifter.symbol(callee)) {
            _ if is_store(&inner) => vec![inner.operand(1)],
            Some(callee) if callee.blocks(0).next().is_some() => {
                let pairs = inner.operands().into_iter().zip(callee.arguments(0));
                pairs.filter(|(_, dummy)| may_assign(*dummy)).map(|(actual, _)| actual).collect()
            }
            Some(_) if inner.results().is_empty() => inner.operands(),
            _ => Vec::new(),
        };
        let local = |symbol: &Symbol| match symbol {
            Symbol::View(view) => self.part_of_local(view).map(|(array, _)| self.inlining.arrays[&array]),
            Symbol::Local(local) => Some(*local),
            _ => None,
        };
        let named = |address: Ssa<'m>| {
            // An inner construct's copy of a reduced variable stands for the variable.
            let is_reduced = |whole: &Ssa<'m>| wholes(*whole).nth(1).is_some();
            let is_outside = |whole: &Ssa<'m>| {
                whole.owner().is_none_or(|owner| !node.holds(owner))
                    || whole.definition().is_none() && !is_reduced(whole)
            };
            let own = local(&self.values.get(&wholes(address).find(is_outside)?)?.symbol)?;
            // A private array's descriptor is a local too.
            let described = self.locals.get(own)?.as_ref().and_then(|dated| local(&dated.symbol));
            Some(described.unwrap_or(own)).filter(|local| *local < self.locals.len())
        };
        node.walk().into_iter().flat_map(targets).filter_map(named).unique().collect()
    }

    fn all_at_once(&mut self, node: Node<'m>, levels: &[Level<'m>], is_ordered: bool) -> Outcome<()> {
        let (first, outer, incoming) = (self.kernel.statements.len(), self.space.clone(), self.nest.incoming.len());
        let (changes, ordered) = (self.changes_of(&[node]), self.nest.ordered.len());
        // Stays until the loop has been lifted, which tells the caller whether it was.
        let unfinished = self.graph().fresh_var();
        self.nest.incoming.push(unfinished);
        let last = self.last_index(node, levels[0], &changes)?;
        let (over, mask, assigned) = self.scoped(|this| {
            for &Level { index, bounds: [first, last, step] } in levels {
                this.enter_loop(index, Trip { first, last, step: Some(step), recipe: Vec::new() }, &changes)?;
            }
            let over = this.space.over[..levels.len()].to_vec();
            this.nest.ordered.extend(over.iter().filter(|_| is_ordered).map(|range| range.var));
            let mask = this.space.mask.filter(|_| this.space.mask != outer.mask);
            Ok((over, mask, this.iteration(node, levels[0].index)?))
        })?;

        let (mut unseen, mut left) = (Vec::new(), Vec::new());
        for Assigned { local, before, var } in &assigned {
            let (now, is_shared, graph) = (self.read_local(*local), self.nest.shares(*local), &mut self.kernel.graph);
            let is_private = !is_ordered && !is_shared;
            let after = match (before, now) {
                (&Symbol::Scalar(before), Ok(Symbol::Scalar(value))) => {
                    // Any iteration may be a thread's first.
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
            self.leave_in(*local, after);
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
        last.into_iter().for_each(|(result, value)| self.bind(result, Symbol::Scalar(value)));
        Ok(())
    }

    /// The result of a `do` loop: its variable after the last trip.
    fn last_index(
        &mut self,
        node: Node<'m>,
        level: Level<'m>,
        changes: &super::space::Changes,
    ) -> Outcome<Option<(Ssa<'m>, Value)>> {
        let result = match node.results()[..] {
            [] => return Ok(None),
            [result] => result,
            _ => return refuse("a loop carries values of its own"),
        };
        let ([first, _, step], trips) = self.trips(level, changes)?;
        let (ty, graph) = (self.element_type(result)?, self.graph());
        let distance = graph.mul(trips, step);
        let last = linear::add(graph, first, distance);
        Ok(Some((result, graph.convert(ty, last))))
    }

    fn trips(&mut self, level: Level<'m>, changes: &super::space::Changes) -> Outcome<([Value; 3], Value)> {
        let [first, last, step] = level.bounds.map(|bound| self.subscript(bound));
        let bounds @ [first, last, step] = [first?, last?, step?].map(|bound| self.hold(&[], bound, changes));
        let trips = linear::trips(self.graph(), first, last, step);
        Ok((bounds, self.graph().with(trips, Binary::Max, 0)))
    }

    fn substitute_from(&mut self, first: usize, bindings: &[(Var, Value)]) {
        let values = self.kernel.statements[first..].iter_mut().flat_map(|statement| statement.action.values_mut());
        values.for_each(|value| *value = self.kernel.graph.substitute(*value, bindings));
    }

    fn is_used_from(&self, first: usize, var: Var) -> bool {
        let mut values = self.kernel.statements[first..].iter().flat_map(|statement| statement.action.values());
        values.any(|value| self.kernel.graph.uses(value, var))
    }

    /// Whether no two points of the first range in `over` meet at an element that one of them stores. Each runs the
    /// statements from `first` on, and then computes the values that it has `left` in locals.
    fn keeps_to_own_elements(&mut self, first: usize, left: &[Value], over: &[Range], outer: &[Range]) -> bool {
        let (var, graph) = (over[0].var, &self.kernel.graph);
        let loads = |position: usize, values: Vec<Value>| {
            graph.reachable(values).into_iter().filter_map(move |part| match graph.op(part) {
                Op::Load(array, _, subscripts) => Some((position, *array, subscripts.clone())),
                _ => None,
            })
        };
        let (mut accesses, mut stores) = (loads(usize::MAX, left.to_vec()).collect_vec(), Vec::new());
        for (position, statement) in self.kernel.statements[first..].iter().enumerate() {
            accesses.extend(loads(position, statement.action.values().into_iter().collect()));
            if let Action::Store(store) = &statement.action
                && !self.is_steady(store.array)
            {
                accesses.push((position, store.array, store.subscripts.clone()));
                stores.push((position, store.clone()));
            }
        }
        let is_fixed = |free: &Var| over[1..].iter().chain(outer).any(|range| range.var == *free);
        stores.into_iter().all(|(position, store)| {
            let own = self.provenance(store.array);
            let meets =
                |array: ArrayId| own.as_ref().zip(self.provenance(array)).is_some_and(|(a, b)| a.may_overlap(&b));
            let meeting = accesses.iter().filter(|(_, array, _)| *array == store.array || meets(*array)).collect_vec();
            if store.over.iter().all(|range| range.var != var) {
                // It has become a sum over the loop.
                return meeting.iter().all(|(at, ..)| *at == position);
            }
            let graph = &mut self.kernel.graph;
            store.subscripts.iter().enumerate().any(|(dim, &subscript)| {
                meeting.iter().all(|(_, array, subscripts)| *array == store.array && subscripts[dim] == subscript)
                    && graph.free(subscript).iter().all(|free| *free == var || is_fixed(free))
                    && Stride::of(graph, subscript, var).is_some()
            })
        })
    }

    /// Turns a store that ordered loops repeat on one element, as in `c(i,j) = c(i,j) + a(i,k)*b(k,j)`, into one of a
    /// reduction over them.
    pub(super) fn accumulate(&mut self, name: &str, store: &mut Store, repeated: &[Range]) -> Outcome<()> {
        let graph = &mut self.kernel.graph;
        let (ty, var) = (graph.ty(store.value), graph.fresh_var());
        let (old, running) =
            (graph.insert(Op::Load(store.array, ty, store.subscripts.clone())), graph.insert(Op::Var(var, ty)));
        let value = graph.rewrite(store.value, |graph, part, op| if part == old { running } else { graph.insert(op) });
        let reloads = graph
            .reachable(store.mask.into_iter().chain([value]))
            .into_iter()
            .any(|part| matches!(graph.op(part), Op::Load(array, ..) if *array == store.array));
        let is_ordered = repeated.iter().all(|range| self.nest.ordered.contains(&range.var));
        let Some(reduction) =
            Reduction::of(graph, value, var, false).filter(|_| is_ordered && !reloads && self.nest.repeats == 0)
        else {
            return refuse(format!("several iterations assign to the same element of {name}"));
        };
        let moving = store.mask.filter(|mask| repeated.iter().any(|range| graph.uses(*mask, range.var)));
        store.value = reduction.total(graph, repeated, moving).apply(graph, old);
        store.mask = moving.map(|mask| graph.reduce(fxla_ir::Reducer::Or, repeated, mask)).or(store.mask);
        store.over.retain(|range| !repeated.contains(range));
        // Loops of no trips store nothing.
        let trips = graph.volume(repeated);
        let any = graph.with(trips, Binary::Min, 1);
        match store.over.last_mut() {
            Some(slowest) => slowest.extent = graph.mul(slowest.extent, any),
            None => store.over.push(graph.range(any)),
        }
        Ok(())
    }

    fn one_by_one(&mut self, node: Node<'m>, level: Level<'m>) -> Outcome<()> {
        let changes = self.changes_of(&[node]);
        let (last, ([first, _, step], trips)) = (self.last_index(node, level, &changes)?, self.trips(level, &changes)?);
        let (ty, outer_mask, graph) = (self.element_type(level.index)?, self.space.mask, &mut self.kernel.graph);
        let (trip, trips) = (graph.insert(Op::Trip(self.nest.repeats)), self.space.square(graph, trips));
        let (longest, distance) = (self.space.longest(graph, trips), graph.mul(trip, step));
        let (index, is_reached) = (linear::add(graph, first, distance), graph.compare(Compare::Lt, trip, trips));
        let index = graph.convert(ty, index);
        if !graph.free(trips).is_empty() {
            self.narrow(is_reached);
        }
        self.bind(level.index, Symbol::Scalar(index));
        let [first, last_bound, step] = level.bounds;
        self.space.trips.push(Trip { first, last: last_bound, step: Some(step), recipe: Vec::new() });

        let (start, checks, incoming) =
            (self.kernel.statements.len(), self.last_checks.len(), self.nest.incoming.len());
        self.emit(Action::Repeat { trips: longest });
        self.nest.repeats += 1;
        let assigned = self.iteration(node, level.index)?;
        self.nest.repeats -= 1;
        self.nest.incoming.truncate(incoming);
        let starts = self.carry_over(start, &assigned, outer_mask)?;
        let checks = self.last_checks.split_off(checks);
        self.kernel.statements.extend(checks);
        self.emit(Action::Again);
        self.kernel.statements.splice(start..start, starts);
        last.into_iter().for_each(|(result, value)| self.bind(result, Symbol::Scalar(value)));
        Ok(())
    }

    /// Keeps each scalar that a repeated body assigns in a temporary, and returns the statements that first fill those.
    fn carry_over(
        &mut self,
        start: usize,
        assigned: &[Assigned],
        outer_mask: Option<Value>,
    ) -> Outcome<Vec<Statement>> {
        let (over, line) = (self.space.over.clone(), self.line);
        let (mut starts, mut updates, mut loads) = (Vec::new(), Vec::new(), Vec::new());
        let mut temporary = |this: &mut Self, first: Value| {
            let (ty, graph) = (this.kernel.graph.ty(first), &mut this.kernel.graph);
            let (unit, here) = (if ty == Type::Bool { Type::I8 } else { ty }, point(graph, &over));
            let first = graph.convert(unit, first);
            let array = this.kernel.add_array(
                "a temporary",
                unit,
                over.iter().map(|range| range.extent).collect(),
                Storage::Temporary,
            );
            let store = Store { mask: outer_mask, ..Store::new(over.clone(), array, here.clone(), first) };
            starts.push(Statement { line, action: Action::Store(store.clone()) });
            let load = this.kernel.load(array, here);
            (store, this.graph().convert(ty, load))
        };
        for Assigned { local, before, var } in assigned {
            let (&Symbol::Scalar(before), Ok(Symbol::Scalar(value))) = (before, self.read_local(*local)) else {
                self.leave_in(*local, None);
                continue;
            };
            let is_outer =
                |this: &Self, value| this.nest.incoming.iter().any(|var| this.kernel.graph.uses(value, *var));
            // What an enclosing iteration began with is not known yet, so only the change to it can be kept.
            let after = if is_outer(self, value) {
                None
            } else if !is_outer(self, before) {
                let (store, load) = temporary(self, before);
                loads.push((*var, load));
                updates.push((store, value));
                Some(load)
            } else if let Some(reduction) = Reduction::of(&mut self.kernel.graph, value, *var, self.nest.shares(*local))
            {
                let (identity, never, mut total) =
                    (reduction.identity(self.graph()), self.graph().bool(false), reduction);
                let (store, earlier) = temporary(self, identity);
                updates.push((store, reduction.after(self.graph(), earlier)));
                total.term = earlier;
                if reduction.is_spoilt != never {
                    let (flag, is_spoilt) = temporary(self, never);
                    updates.push((flag, self.graph().or(is_spoilt, reduction.is_spoilt)));
                    total.is_spoilt = is_spoilt;
                }
                Some(total.apply(self.graph(), before))
            } else if let Some((is_assigned, new)) = overwrite(self.graph(), value, *var) {
                let (never, zero) = (self.graph().bool(false), self.kernel.graph.number(self.kernel.graph.ty(new), 0));
                let ((flag, any), (store, kept)) = (temporary(self, never), temporary(self, zero));
                updates.extend([
                    (flag, self.graph().or(any, is_assigned)),
                    (store, self.graph().select(is_assigned, new, kept)),
                ]);
                Some(self.graph().select(any, kept, before))
            } else {
                None
            };
            self.leave_in(*local, after.map(Symbol::Scalar));
        }
        // All new values come from the old ones.
        let mut stores = Vec::new();
        for (store, value) in updates {
            let value = self.kernel.graph.substitute(value, &loads);
            let value = self.kernel.graph.convert(self.kernel.array(store.array).element, value);
            let value = self.keep_in_space(&[], value);
            stores.push(Statement { line, action: Action::Store(Store { value, mask: self.space.mask, ..store }) });
        }
        self.kernel.statements.extend(stores);
        self.substitute_from(start, &loads);
        match assigned.iter().find(|assigned| self.is_used_from(start, assigned.var)) {
            Some(Assigned { local, .. }) => {
                let shared = self.nest.shared.iter().find(|(_, shared)| shared == local);
                let name =
                    shared.map_or("a private array".to_owned(), |(declaration, _)| quoted(declaration.result(0)));
                refuse(format!("the trips of an inner loop depend on each other through {name}"))
            }
            None => Ok(starts),
        }
    }
}
