//! Appends loops, writes and folds to a phase.

use fxla_ir::{ArrayId, Binary, FlatKernel, Graph, Input, Op, Range, Reducer, Storage, Type, Value, Var};
use fxla_passes::nests::{Item, values_mut};
use fxla_passes::{combine, from_key, is_extremum, opaque, to_key};

use crate::schedule::{Lanes, Step};

/// Writes the steps of one phase.
///
/// A *local* is an array of [`Storage::Local`]. Methods name a local by the load that reads it.
pub(super) struct Builder<'a> {
    pub kernel: &'a mut FlatKernel,
    pub steps: Vec<Step>,
    /// The most parts that a launch is expected to have. The steps are correct for any number of parts.
    pub threads: i64,
}

impl Builder<'_> {
    /// Returns the steps that `build` writes, instead of appending them.
    pub fn block(&mut self, build: impl FnOnce(&mut Self)) -> Vec<Step> {
        let outer = std::mem::take(&mut self.steps);
        build(self);
        std::mem::replace(&mut self.steps, outer)
    }

    /// Runs `body` for each index in `from..to`.
    pub fn repeat(&mut self, (from, to): (Value, Value), body: impl FnOnce(&mut Self, Value)) {
        let graph = &mut self.kernel.graph;
        match graph.as_int(from).zip(graph.as_int(to)).map(|(from, to)| to - from) {
            Some(..1) => {}
            Some(1) => body(self, from),
            _ => {
                let var = graph.fresh_var();
                let index = graph.index(var);
                let body = self.block(|this| body(this, index));
                self.steps.push(Step::For { var, from, to, body });
            }
        }
    }

    /// Runs `body` if `condition` holds, as a loop of one trip or none.
    pub fn when(&mut self, condition: Value, body: impl FnOnce(&mut Self)) {
        let trips = (self.kernel.graph.int(0), self.kernel.graph.convert(Type::I64, condition));
        self.repeat(trips, |this, _| body(this));
    }

    /// All of `0..count`, or this thread's share of it.
    pub fn span(&mut self, count: Value, is_shared: bool) -> (Value, Value) {
        if is_shared { share(&mut self.kernel.graph, count) } else { (self.kernel.graph.int(0), count) }
    }

    /// Adds a local with room for one `ty` at each point of `over`. Returns it with the address of each point.
    pub fn local_array(&mut self, over: &[Range], ty: Type) -> (ArrayId, Value) {
        let (array, address) = self.kernel.flat_temporary(over, ty);
        self.kernel.arrays[array.0 as usize].storage = Storage::Local;
        (array, address)
    }

    /// Puts `value` in a new local array, and returns the load that reads it back.
    pub fn local(&mut self, lanes: &Lanes, value: Value) -> Value {
        let over = self.ranges(lanes);
        let ty = self.kernel.graph.ty(value);
        assert!(!ty.is_complex(), "a local has one unit for each lane");
        let (array, address) = self.local_array(&over, ty);
        let load = self.kernel.graph.insert(Op::Load(array, ty, vec![address]));
        self.assign(lanes, load, value);
        load
    }

    pub fn array_of(&self, local: Value) -> ArrayId {
        let Op::Load(array, ..) = self.kernel.graph.op(local) else { unreachable!("a local is named by its load") };
        *array
    }

    pub fn assign(&mut self, lanes: &Lanes, local: Value, value: Value) {
        let array = self.array_of(local);
        let start = self.kernel.graph.int(0);
        self.steps.push(Step::Write { lanes: lanes.clone(), array, start, value });
    }

    /// Combines `value`, in all its lanes, into the scalar local `total`.
    pub fn fold_into(&mut self, lanes: &Lanes, reducer: Reducer, total: Value, mut value: Value) {
        let ty = self.kernel.graph.ty(value);
        let graph = &mut self.kernel.graph;
        if !lanes.is_empty() && is_extremum(graph, reducer, value) {
            let keys = to_key(graph, reducer, value);
            let best = self.fold(lanes, reducer, keys);
            value = from_key(&mut self.kernel.graph, ty, best);
        } else if !lanes.is_empty() && ty == Type::Bool {
            // Packing the lanes of a comparison into bytes costs more than the comparison.
            let wide = graph.convert(Type::I32, value);
            let wide = self.fold(lanes, reducer, wide);
            let lowest = self.kernel.graph.with(wide, Binary::And, 1);
            value = self.kernel.graph.convert(ty, lowest);
        } else if !lanes.is_empty() {
            // LLVM would make a branch of a minimum with its own identity, and then not vectorise it.
            if let (Reducer::Min | Reducer::Max, &Op::Select(counts, term, none)) = (reducer, graph.op(value)) {
                let none = opaque(graph, none);
                value = graph.select(counts, term, none);
            }
            return self.steps.push(Step::Fold { lanes: lanes.clone(), reducer, array: self.array_of(total), value });
        }
        let combined = combine(&mut self.kernel.graph, reducer, total, value);
        self.assign(&Vec::new(), total, combined);
    }

    /// Combines `value`, in all its lanes, into a new scalar local.
    pub fn fold(&mut self, lanes: &Lanes, reducer: Reducer, value: Value) -> Value {
        let identity = self.kernel.graph.constant(reducer.identity(self.kernel.graph.ty(value)));
        let total = self.local(&Vec::new(), identity);
        self.fold_into(lanes, reducer, total, value);
        total
    }

    /// Whether `value` may differ from lane to lane.
    pub fn varies(&self, lanes: &Lanes, value: Value) -> bool {
        lanes.iter().any(|(var, _)| self.kernel.graph.uses(value, *var))
    }

    /// The weight of the arithmetic in `roots` that differs from lane to lane.
    pub fn cost(&self, lanes: &Lanes, roots: impl IntoIterator<Item = Value>) -> f64 {
        let graph = &self.kernel.graph;
        let parts = graph.reachable_through(roots, |part| self.varies(lanes, part)).into_iter();
        let arithmetic = parts.filter(|part| self.varies(lanes, *part) && !matches!(graph.op(*part), Op::Load(..)));
        arithmetic.map(|part| graph.weight(part)).sum()
    }

    pub fn ranges(&mut self, lanes: &Lanes) -> Vec<Range> {
        lanes.iter().map(|&(var, extent)| Range { var, extent: self.kernel.graph.int(extent) }).collect()
    }

    /// Each variable of `over` with its value at the point that has this `position` in array element order.
    pub fn point(&mut self, over: &[Range], mut position: Value) -> Vec<(Var, Value)> {
        let Some((slowest, faster)) = over.split_last() else { return Vec::new() };
        let mut point = Vec::new();
        for range in faster {
            point.push((range.var, self.kernel.graph.rem(position, range.extent)));
            position = self.kernel.graph.div(position, range.extent);
        }
        point.push((slowest.var, position));
        point
    }

    pub fn substituted(&mut self, items: &[Item], bindings: &[(Var, Value)]) -> Vec<Item> {
        let mut items = items.to_vec();
        values_mut(&mut items).into_iter().for_each(|value| *value = self.kernel.graph.substitute(*value, bindings));
        items
    }
}

/// This thread's share of `0..count`.
pub(super) fn share(graph: &mut Graph, count: Value) -> (Value, Value) {
    let [part, parts] = [Input::Part, Input::Parts].map(|input| graph.input(input));
    let bound = |next| {
        let part = graph.with(part, Binary::Add, next);
        let scaled = graph.mul(part, count);
        graph.div(scaled, parts)
    };
    [0, 1].map(bound).into()
}
