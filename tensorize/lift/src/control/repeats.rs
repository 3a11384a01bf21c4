//! A loop of a nest whose trips depend on each other becomes a `repeat` of the kernel, which runs each trip for all the
//! outer iterations at once.

use fxla_ir::{Action, Compare, Op, Statement, Storage, Store, Type, Value};

use super::Evaluator;
use super::emulation::{Reduction, overwrite};
use super::iterations::{Assigned, Level};
use crate::fir::{Node, quoted};
use crate::host::LoopBounds;
use crate::refusal::{Outcome, refuse};
use crate::symbolic::{Symbol, linear, point};

impl Evaluator<'_> {
    /// Runs a loop as a `repeat` of the kernel.
    pub(super) fn one_by_one(&mut self, node: Node, level: Level) -> Outcome<()> {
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
            // The local's value at the start of an enclosing iteration is not known yet. Keep only the change to it.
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
