//! The loops of a nest. A loop that the source runs in order joins the index space too, if its iterations turn out to
//! be independent. Otherwise the kernel repeats the loop's body, for all the outer iterations at once.

use fxla_fir::origin::is_store;
use fxla_ir::{Action, ArrayId, Binary, Compare, Op, Range, Reducer, Statement, Storage, Store, Type, Value, Var};
use itertools::Itertools;

use super::Evaluator;
use super::emulation::{Reduction, Stride, after_all, overwrite};
use super::space::Changes;
use crate::fir::{Node, Ssa, may_assign, quoted, wholes};
use crate::host::LoopBounds;
use crate::refusal::{Outcome, Refusal, refuse};
use crate::symbolic::{Symbol, View, linear, point};

/// One loop of a nest.
#[derive(Clone, Copy)]
pub struct Level {
    pub index: Ssa,
    /// The first value, the last and the step.
    pub bounds: [Ssa; 3],
}

/// A local that a loop assigns.
struct Assigned {
    local: usize,
    /// What the local held before the loop.
    before: Symbol,
    /// Stands for what the local holds at the start of an iteration.
    var: Var,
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

    /// Runs a loop's body once, and returns the locals that the body assigns. Each of those starts out as a new
    /// variable.
    fn iteration(&mut self, node: Node, index: Ssa) -> Outcome<Vec<Assigned>> {
        // flang carries the user's variable beside the loop's own.
        if let (&[_, own], "fir.do_loop") = (&node.arguments(0)[..], node.name()) {
            let value = self.memory.scalar(index)?;
            let ty = self.module.element_type(own)?;
            let value = self.graph().convert(ty, value);
            self.memory.bind(own, Symbol::Scalar(value));
        }
        let mut assigned = Vec::new();
        for local in self.assigned_locals(node) {
            let (Ok(before), var) = (self.memory.read_local(local), self.graph().fresh_var()) else {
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
                    // Any iteration may be its thread's first, so a private scalar starts each one with its first
                    // value.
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
    fn last_index(&mut self, node: Node, level: Level, changes: &Changes) -> Outcome<Option<(Ssa, Value)>> {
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
    fn trips(&mut self, level: Level, changes: &Changes) -> Outcome<([Value; 3], Value)> {
        let [first, last, step] = level.bounds.map(|bound| self.memory.subscript(bound));
        let bounds @ [first, last, step] = [first?, last?, step?].map(|bound| self.hold(&[], bound, changes));
        let trips = linear::trips(self.graph(), first, last, step);
        Ok((bounds, self.graph().with(trips, Binary::Max, 0)))
    }

    fn substitute_from(&mut self, first: usize, bindings: &[(Var, Value)]) {
        let values = self.memory.builder.kernel.statements[first..]
            .iter_mut()
            .flat_map(|statement| statement.action.values_mut());
        values.for_each(|value| *value = self.memory.builder.kernel.graph.substitute(*value, bindings));
    }

    fn is_used_from(&self, first: usize, var: Var) -> bool {
        let mut values =
            self.memory.builder.kernel.statements[first..].iter().flat_map(|statement| statement.action.values());
        values.any(|value| self.memory.builder.kernel.graph.uses(value, var))
    }

    /// Whether no two points of the first range in `over` use an element that one of them stores. Each point runs the
    /// statements from `first` on, and then computes the values that it has `left` in locals.
    fn keeps_to_own_elements(&mut self, first: usize, left: &[Value], over: &[Range], outer: &[Range]) -> bool {
        let var = over[0].var;
        let graph = &self.memory.builder.kernel.graph;
        let loads = |position: usize, values: Vec<Value>| {
            graph.reachable(values).into_iter().filter_map(move |part| match graph.op(part) {
                Op::Load(array, _, subscripts) => Some((position, *array, subscripts.clone())),
                _ => None,
            })
        };
        let mut accesses = loads(usize::MAX, left.to_vec()).collect_vec();
        let mut stores = Vec::new();
        for (position, statement) in self.memory.builder.kernel.statements[first..].iter().enumerate() {
            accesses.extend(loads(position, statement.action.values().into_iter().collect()));
            if let Action::Store(store) = &statement.action
                && !self.memory.is_steady(store.array)
            {
                accesses.push((position, store.array, store.subscripts.clone()));
                stores.push((position, store.clone()));
            }
        }
        let is_fixed = |free: &Var| over[1..].iter().chain(outer).any(|range| range.var == *free);
        stores.into_iter().all(|(position, store)| {
            let own = self.memory.provenance(store.array);
            let meets = |array: ArrayId| {
                own.as_ref().zip(self.memory.provenance(array)).is_some_and(|(a, b)| a.may_overlap(&b))
            };
            let meeting = accesses.iter().filter(|(_, array, _)| *array == store.array || meets(*array)).collect_vec();
            if store.over.iter().all(|range| range.var != var) {
                // `accumulate` has made the store a reduction over the loop.
                return meeting.iter().all(|(at, ..)| *at == position);
            }
            let graph = &mut self.memory.builder.kernel.graph;
            store.subscripts.iter().enumerate().any(|(dim, &subscript)| {
                meeting.iter().all(|(_, array, subscripts)| *array == store.array && subscripts[dim] == subscript)
                    && graph.free(subscript).iter().all(|free| *free == var || is_fixed(free))
                    && Stride::of(graph, subscript, var).is_some()
            })
        })
    }

    /// Turns a store that ordered loops repeat on one element, as in `c(i,j) = c(i,j) + a(i,k)*b(k,j)`, into one store
    /// of a reduction over the `repeated` ranges.
    pub(super) fn accumulate(&mut self, name: &str, store: &mut Store, repeated: &[Range]) -> Outcome<()> {
        let graph = &mut self.memory.builder.kernel.graph;
        let ty = graph.ty(store.value);
        let var = graph.fresh_var();
        let old = graph.insert(Op::Load(store.array, ty, store.subscripts.clone()));
        let running = graph.insert(Op::Var(var, ty));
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
        store.mask = moving.map(|mask| graph.reduce(Reducer::Or, repeated, mask)).or(store.mask);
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

    /// Runs a loop as a `repeat` of the kernel.
    fn one_by_one(&mut self, node: Node, level: Level) -> Outcome<()> {
        let changes = self.changes_of(&[node]);
        let last = self.last_index(node, level, &changes)?;
        let ([first, _, step], trips) = self.trips(level, &changes)?;
        let ty = self.module.element_type(level.index)?;
        let outer_mask = self.space.mask;
        let graph = &mut self.memory.builder.kernel.graph;
        let trip = graph.insert(Op::Trip(self.nest.repeats));
        let trips = self.space.square(graph, trips);
        let longest = self.space.longest(graph, trips);
        let distance = graph.mul(trip, step);
        let index = linear::add(graph, first, distance);
        let is_reached = graph.compare(Compare::Lt, trip, trips);
        let index = graph.convert(ty, index);
        if !graph.free(trips).is_empty() {
            self.narrow(is_reached);
        }
        self.memory.bind(level.index, Symbol::Scalar(index));
        let [first, last_bound, step] = level.bounds;
        self.memory.around.loops.push(LoopBounds { first, last: last_bound, step: Some(step), recipe: Vec::new() });

        let start = self.memory.builder.kernel.statements.len();
        let checks = self.memory.builder.last_checks.len();
        let incoming = self.nest.incoming.len();
        self.memory.builder.emit(Action::Repeat { trips: longest });
        self.nest.repeats += 1;
        let assigned = self.iteration(node, level.index)?;
        self.nest.repeats -= 1;
        self.nest.incoming.truncate(incoming);
        let starts = self.carry_over(start, &assigned, outer_mask)?;
        let checks = self.memory.builder.last_checks.split_off(checks);
        self.memory.builder.kernel.statements.extend(checks);
        self.memory.builder.emit(Action::Again);
        self.memory.builder.kernel.statements.splice(start..start, starts);
        last.into_iter().for_each(|(result, value)| self.memory.bind(result, Symbol::Scalar(value)));
        Ok(())
    }

    /// Keeps each scalar that a repeated body assigns in a temporary. Returns the statements that fill the temporaries
    /// before the first trip.
    fn carry_over(
        &mut self,
        start: usize,
        assigned: &[Assigned],
        outer_mask: Option<Value>,
    ) -> Outcome<Vec<Statement>> {
        let over = self.space.over.clone();
        let line = self.memory.builder.line;
        let mut starts = Vec::new();
        let mut updates = Vec::new();
        let mut loads = Vec::new();
        let mut temporary = |this: &mut Self, first: Value| {
            let ty = this.memory.builder.kernel.graph.ty(first);
            let graph = &mut this.memory.builder.kernel.graph;
            let unit = if ty == Type::Bool { Type::I8 } else { ty };
            let here = point(graph, &over);
            let first = graph.convert(unit, first);
            let array = this.memory.builder.kernel.add_array(
                "a temporary",
                unit,
                over.iter().map(|range| range.extent).collect(),
                Storage::Temporary,
            );
            let store = Store { mask: outer_mask, ..Store::new(over.clone(), array, here.clone(), first) };
            starts.push(Statement { line, action: Action::Store(store.clone()) });
            let load = this.memory.builder.kernel.load(array, here);
            (store, this.graph().convert(ty, load))
        };
        for Assigned { local, before, var } in assigned {
            let (&Symbol::Scalar(before), Ok(Symbol::Scalar(value))) = (before, self.memory.read_local(*local)) else {
                self.memory.leave_in(*local, None);
                continue;
            };
            let is_outer = |this: &Self, value| {
                this.nest.incoming.iter().any(|var| this.memory.builder.kernel.graph.uses(value, *var))
            };
            // What an enclosing iteration began with is not known yet, so only the change to it can be kept.
            let after = if is_outer(self, value) {
                None
            } else if !is_outer(self, before) {
                let (store, load) = temporary(self, before);
                loads.push((*var, load));
                updates.push((store, value));
                Some(load)
            } else if let Some(reduction) =
                Reduction::of(&mut self.memory.builder.kernel.graph, value, *var, self.nest.shares(*local))
            {
                let identity = reduction.identity(self.graph());
                let never = self.graph().bool(false);
                let mut total = reduction;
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
                let never = self.graph().bool(false);
                let zero = self.memory.builder.kernel.graph.number(self.memory.builder.kernel.graph.ty(new), 0);
                let (flag, any) = temporary(self, never);
                let (store, kept) = temporary(self, zero);
                updates.extend([
                    (flag, self.graph().or(any, is_assigned)),
                    (store, self.graph().select(is_assigned, new, kept)),
                ]);
                Some(self.graph().select(any, kept, before))
            } else {
                None
            };
            self.memory.leave_in(*local, after.map(Symbol::Scalar));
        }
        // All new values come from the old ones.
        let mut stores = Vec::new();
        for (store, value) in updates {
            let value = self.memory.builder.kernel.graph.substitute(value, &loads);
            let value =
                self.memory.builder.kernel.graph.convert(self.memory.builder.kernel.array(store.array).element, value);
            let value = self.keep_in_space(&[], value);
            stores.push(Statement { line, action: Action::Store(Store { value, mask: self.space.mask, ..store }) });
        }
        self.memory.builder.kernel.statements.extend(stores);
        self.substitute_from(start, &loads);
        match assigned.iter().find(|assigned| self.is_used_from(start, assigned.var)) {
            Some(Assigned { local, .. }) => {
                let shared = self.nest.shared.iter().find(|(_, shared)| shared == local);
                let name = shared.map_or("a private array".to_owned(), |(declaration, _)| quoted(declaration.result()));
                refuse(format!("the trips of an inner loop depend on each other through {name}"))
            }
            None => Ok(starts),
        }
    }
}
