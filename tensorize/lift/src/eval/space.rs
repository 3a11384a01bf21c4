//! Index spaces: the points at which `forall`, `where` and parallel loops run the assignments in them.
//!
//! Each assignment becomes one store over all the points, so a nest runs assignment by assignment. That is what
//! `forall` means, and it is right for any loop whose iterations are independent.

use fxla_ir::{Action, Compare, Graph, Op, Range, Storage, Store, Type, Unary, Value, Var};
use rustc_hash::{FxHashMap, FxHashSet};

use super::symbol::{Symbol, View, point};
use super::{Evaluator, Outcome, linear, refuse};
use crate::host::Trip;
use crate::mlir::{Node, Ssa};

#[derive(Clone, Default)]
pub struct Space<'m> {
    /// One for each enclosing index, innermost first.
    pub over: Vec<Range>,
    /// The bounds of the enclosing loops.
    pub trips: Vec<Trip<'m>>,
    /// Which points of `over` are active.
    pub mask: Option<Value>,
    /// Which elements are active at each point, inside `where`. It implies `mask`.
    pub elements: Option<View>,
    /// Values that no assignment in the space changes.
    pub held: Vec<Ssa<'m>>,
    /// The array expression in hand, if it is evaluated only at the active elements.
    pub masked: Option<Node<'m>>,
    /// The evaluator's depth at the operations that lie directly in the space.
    pub depth: usize,
}

/// The types of memory that a construct may change before its last assignment. `None` stands for any.
pub type Changes = FxHashSet<Option<Type>>;

impl<'m> Evaluator<'_, 'm> {
    /// Runs `body`, and then leaves whatever part of the space it has entered.
    pub(super) fn scoped<T>(&mut self, body: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        let outer = self.space.clone();
        let outcome = body(self);
        self.space = outer;
        outcome
    }

    /// Enters a loop from `first` to `last`, and binds its index. Bounds that depend on outer indices give the
    /// longest range, and a mask.
    pub(super) fn enter_loop(&mut self, index: Ssa<'m>, trip: Trip<'m>, changes: &Changes) -> Outcome<()> {
        let ty = self.element_type(index)?;
        let step = trip.step.map_or(Ok(self.graph().int(1)), |step| self.subscript(step))?;
        let bounds = [self.subscript(trip.first)?, self.subscript(trip.last)?, step];
        let [first, last, step] = bounds.map(|bound| self.hold(&[], bound, changes));
        let graph = &mut self.kernel.graph;
        let (zero, count) = (graph.int(0), linear::trips(graph, first, last, step));
        let stalls = graph.compare(Compare::Eq, step, zero);
        let varies = !graph.free(count).is_empty();
        let count = self.space.square(graph, count);
        let extent = self.space.longest(graph, count);
        let range = graph.range(extent);
        let position = graph.index(range.var);
        let (offset, is_reached) = (graph.mul(position, step), graph.compare(Compare::Lt, position, count));
        let value = linear::add(graph, first, offset);
        let value = graph.convert(ty, value);

        self.fault(stalls, "the stride of a loop is zero".to_owned());
        self.settle_faults();
        self.space.over.insert(0, range);
        self.space.trips.push(trip);
        if varies {
            self.narrow(is_reached);
        }
        self.bind(index, Symbol::Scalar(value));
        self.space.held.push(index);
        Ok(())
    }

    /// Leaves active only the points at which `condition` holds.
    pub(super) fn narrow(&mut self, condition: Value) {
        let condition = self.space.square(&mut self.kernel.graph, condition);
        self.space.mask = Some(both(&mut self.kernel.graph, self.space.mask, condition));
    }

    /// What the assignments among `nodes` may change, leaving out the last, which reads before it stores.
    pub(super) fn changes(&self, mut assignments: Vec<Node<'m>>) -> Changes {
        assignments.pop();
        assignments.into_iter().map(|node| self.changed_by(node)).collect()
    }

    pub(super) fn changed_by(&self, assignment: Node<'m>) -> Option<Type> {
        self.type_of(self.target_of(assignment)).element.stored().ok().map(Type::part)
    }

    pub(super) fn target_of(&self, assignment: Node<'m>) -> Ssa<'m> {
        match assignment.body(1).last() {
            Some(end) => end.body(0).last().filter(|_| end.name() == "hlfir.elemental_addr").unwrap_or(end).operand(0),
            None => assignment.operand(1),
        }
    }

    /// `value` as it is now, at each active point and each of `elements`, whatever `changes` do later.
    pub(super) fn hold(&mut self, elements: &[Range], value: Value, changes: &Changes) -> Value {
        let graph = &self.kernel.graph;
        let may_change = |part: Value| match *graph.op(part) {
            Op::Load(array, ty, _) => {
                (changes.contains(&Some(ty.part())) || changes.contains(&None)) && !self.is_steady(array)
            }
            _ => false,
        };
        if changes.is_empty() || !graph.reachable([value]).into_iter().any(may_change) {
            return value;
        }
        // What depends on an earlier iteration cannot be stored, but its other parts can.
        let is_open = |part: Value| self.nest.incoming.iter().any(|var| graph.uses(part, *var));
        if !is_open(value) {
            return self.keep_in_space(elements, value);
        }
        let is_bound = |var: &Var| elements.iter().chain(&self.space.over).any(|range| range.var == *var);
        let mut parts = graph.reachable_through([value], |part| !graph.free(part).iter().all(is_bound));
        parts.retain(|part| graph.free(*part).iter().all(is_bound) && !graph.op(*part).is_aggregate());
        let uses = where_used(self.graph(), value, &parts);
        let hold = |part: Value| {
            let graph = self.graph();
            let zero = graph.number(graph.ty(part), 0);
            let guarded = if reads_element(graph, part) { under(graph, uses[&part], part, zero) } else { part };
            let held = self.hold(elements, guarded, changes);
            (part, if held == guarded { part } else { held })
        };
        let held: FxHashMap<_, _> = parts.into_iter().map(hold).collect();
        self.graph().rewrite(value, |graph, part, op| held.get(&part).copied().unwrap_or_else(|| graph.insert(op)))
    }

    /// Stores `value` in a temporary, and returns what reads it back.
    pub(super) fn keep_in_space(&mut self, elements: &[Range], value: Value) -> Value {
        let graph = &self.kernel.graph;
        let (ty, varies) = (graph.ty(value), !graph.free(value).is_empty() || reads_element(graph, value));
        let graph = &mut self.kernel.graph;
        let mut kept = if ty == Type::Bool { graph.convert(Type::I8, value) } else { value };
        kept = self.space.square(graph, kept);
        let mut elements = elements.to_vec();
        let within = self.space.square_ranges(graph, &mut elements);
        for condition in within.into_iter().chain(self.space.mask).filter(|_| !elements.is_empty() || varies) {
            let zero = graph.number(graph.ty(kept), 0);
            kept = under(graph, condition, kept, zero);
        }
        let all = elements.iter().chain(&self.space.over).copied();
        let over: Vec<Range> = all.filter(|range| graph.uses(kept, range.var)).collect();
        let load = self.kernel.materialise(self.line, &over, kept);
        self.graph().convert(ty, load)
    }

    /// Runs an operation that stores nothing, at each active point.
    pub(super) fn execute_in_space(&mut self, node: Node<'m>) -> Outcome<()> {
        let nested = usize::from(!self.space.over.is_empty());
        let is_risky = nested > 0 && !is_harmless(node);
        self.inside.insert(node, !is_risky || self.space.mask.is_none());
        self.roots.risky.extend(is_risky.then_some(node));
        self.depth += nested;
        self.space.depth = self.depth;
        self.execute(node)?;
        self.depth -= nested;
        self.settle_faults();
        Ok(())
    }

    /// Runs the body of a `fir.do_loop` that stores nothing. If the host may look at the loop, it may look inside.
    pub(super) fn region_of_loop(&mut self, node: Node<'m>) -> Outcome<()> {
        self.scoped(|this| {
            if this.inlining.frames.is_empty() && this.inside.get(&node) == Some(&true) {
                for inner in node.body(0) {
                    let is_risky = !is_harmless(inner);
                    this.inside.insert(inner, !is_risky || this.space.mask.is_none());
                    this.roots.risky.extend(is_risky.then_some(inner));
                }
                let [first, last, step] = [0, 1, 2].map(|position| node.operand(position));
                this.space.trips.push(Trip { first, last, step: Some(step), recipe: Vec::new() });
            }
            this.region(node, 0).map(drop)
        })
    }

    /// Adds the checks for the faults that arise at any active point.
    pub(super) fn settle_faults(&mut self) {
        for fault in &mut self.faults {
            for value in [&mut fault.condition, &mut fault.status] {
                *value = self.space.square(&mut self.kernel.graph, *value);
            }
        }
        if let Some(mask) = self.space.mask {
            self.faults_only_if(0, mask, true);
        }
        if !self.space.over.is_empty() {
            self.faults_anywhere(0, &self.space.over.clone());
        }
        self.check_faults();
    }

    /// Makes the faults from `first` on, which arose in the elements of `node`, count only where the mask holds.
    pub(super) fn faults_under_mask(&mut self, first: usize, node: Node<'m>, over: &[Range]) -> Outcome<()> {
        let mask = self.space.elements.clone().filter(|mask| mask.over.len() == over.len());
        if let Some(mask) = mask.filter(|_| self.space.masked == Some(node)) {
            let here = point(self.graph(), over);
            let active = mask.at(self.graph(), &here)?;
            self.faults_only_if(first, active, true);
        }
        Ok(())
    }

    /// Adds a store that happens at each active point and element.
    pub(super) fn store_in_space(&mut self, name: &str, mut store: Store) -> Outcome<()> {
        let graph = &mut self.kernel.graph;
        let here = point(graph, &store.over);
        store.mask = match &self.space.elements {
            Some(mask) => Some(mask.at(graph, &here)?),
            None => self.space.mask,
        };
        let mut repeated = Vec::new();
        if !self.space.over.is_empty() {
            let is_shared = |range: &Range| !store.subscripts.iter().any(|&at| graph.uses(at, range.var));
            repeated.extend(self.space.over.iter().copied().filter(is_shared));
            if store.reallocate.is_some() {
                return refuse(format!("several iterations may allocate {name}"));
            }
            if let Some(within) = self.space.square_ranges(graph, &mut store.over) {
                let reached = both(graph, self.space.mask, within);
                store.mask = Some(
                    store
                        .mask
                        .filter(|_| self.space.elements.is_some())
                        .map_or(reached, |mask| both(graph, Some(reached), mask)),
                );
            }
            store.values_mut().into_iter().for_each(|value| *value = self.space.square(graph, *value));
            store.over.extend(&self.space.over);
            store.over.sort_by_key(|range| store.subscripts.iter().position(|&at| graph.uses(at, range.var)));
        }
        if let Some(mask) = store.mask {
            store.value = graph.only_if(store.value, mask);
        }
        if matches!(self.kernel.array(store.array).storage, Storage::Table(_)) {
            return refuse(format!("it assigns to the constant {name}"));
        }
        self.check_sections(&store);
        if !repeated.is_empty() {
            self.accumulate(name, &mut store, &repeated)?;
        }
        self.emit(Action::Store(store));
        for held in self.space.held.clone() {
            self.bind(held, self.values[&held].symbol.clone());
        }
        Ok(())
    }
}

/// Whether a value has a subscript, which may be out of range where the program does not evaluate it.
fn reads_element(graph: &Graph, value: Value) -> bool {
    let is_element = |part: Value| matches!(graph.op(part), Op::Load(_, _, subscripts) if !subscripts.is_empty());
    graph.reachable([value]).into_iter().any(is_element)
}

/// For each of `parts` of `value`, where the branches that other parts decide lead to it.
fn where_used(graph: &mut Graph, value: Value, parts: &[Value]) -> FxHashMap<Value, Value> {
    let (always, never) = (graph.bool(true), graph.bool(false));
    let mut uses = FxHashMap::from_iter([(value, always)]);
    for user in graph.reachable_through([value], |part| !parts.contains(&part)).into_iter().rev() {
        let Some(&reached) = uses.get(&user).filter(|_| !parts.contains(&user)) else { continue };
        let inputs = match *graph.op(user) {
            Op::Select(condition, a, b) if parts.contains(&condition) => {
                let opposite = graph.unary(Unary::Not, condition);
                vec![(condition, reached), (a, graph.and(reached, condition)), (b, graph.and(reached, opposite))]
            }
            ref op => op.inputs().into_iter().map(|input| (input, reached)).collect(),
        };
        for (input, here) in inputs {
            let elsewhere = uses.entry(input).or_insert(never);
            *elsewhere = graph.or(*elsewhere, here);
        }
    }
    uses
}

/// Whether both hold, where the second is evaluated only if the first does.
pub fn both(graph: &mut Graph, first: Option<Value>, second: Value) -> Value {
    let never = graph.bool(false);
    first.map_or(second, |first| under(graph, first, second, never))
}

/// `value`, evaluated only where `condition` holds.
pub fn under(graph: &mut Graph, condition: Value, value: Value, otherwise: Value) -> Value {
    let value = graph.only_if(value, condition);
    graph.select(condition, value, otherwise)
}

/// Whether the host may run the operation even if the space has no active point.
pub fn is_harmless(node: Node) -> bool {
    match node.name() {
        "arith.divsi" | "arith.remsi" | "arith.divui" | "arith.remui" => false,
        "arith.constant" | "fir.address_of" => true,
        "fir.load" => always_exists(node.operand(0)),
        // The runtime reads what a root points at.
        "hlfir.designate" => always_exists(node.result(0)),
        _ => !node.operands().into_iter().any(is_optional),
    }
}

fn always_exists(address: Ssa) -> bool {
    address.definition().is_some_and(|node| match node.name() {
        "hlfir.declare" | "fir.declare" => !is_optional(address),
        "hlfir.designate" => node.group(2).is_empty() && always_exists(node.operand(0)),
        _ => false,
    })
}

pub fn is_optional(value: Ssa) -> bool {
    value.definition().is_some_and(|node| node.has_flag("fortran_attrs", "optional"))
}
