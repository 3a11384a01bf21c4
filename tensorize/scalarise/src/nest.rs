//! Writes one nest: a fork whose threads share the points, or code that runs once if the nest has no ranges.

use fxla_ir::{ArrayId, Binary, Compare, FlatKernel, Range, Reducer, Type, Value};
use fxla_loops::{self as loops, Bound, Builder, Fork, Op, Reduction};
use fxla_passes::nests::{Item, ItemKind, Nest};
use fxla_passes::units_of;
use itertools::Itertools;

use crate::blocks::Carrying;
use crate::writer::{Writer, in_memory};

/// A nest with every expression that writing it takes, since the graph cannot grow while it is being written.
pub struct Pass {
    line: u32,
    over: Vec<Range>,
    steps: Vec<Step>,
}

/// One item of a nest.
struct Step {
    array: ArrayId,
    unit: Type,
    /// The value, as consecutive elements of the array.
    units: Vec<Value>,
    effect: Effect,
}

enum Effect {
    Store {
        index: Value,
        mask: Option<Value>,
    },
    /// The loads of later items that read the value, each with the position of its unit.
    Pass(Vec<(Value, usize)>),
    Fold(Reducer),
}

impl Step {
    fn new(kernel: &mut FlatKernel, Item { store, kind }: &Item, later: &[Item]) -> Self {
        let unit = kernel.array(store.array).element;
        let effect = match kind {
            ItemKind::Store | ItemKind::Uncached => Effect::Store { index: store.subscripts[0], mask: store.mask },
            ItemKind::Fold(reducer) | ItemKind::Accumulate(reducer) => Effect::Fold(*reducer),
            ItemKind::Passed => {
                let stored = kernel.uses(store).pop().expect("the last use is the store");
                let uses = later.iter().flat_map(|item| kernel.uses(&item.store));
                let uses = uses.filter(|used| used.array == store.array);
                Effect::Pass(uses.filter_map(|used| Some((used.load?, used.position_in(&stored)? as usize))).collect())
            }
        };
        Self { array: store.array, unit, units: units_of(&mut kernel.graph, store.value, unit), effect }
    }

    fn store(&self, writer: &mut Writer, index: Value) {
        let values = writer.values(&[&[index], &self.units[..]].concat());
        let first = writer.address(self.array, self.unit, values[0]);
        for (position, value) in values[1..].iter().enumerate() {
            let address = writer.b.offset(first, position * self.unit.bytes());
            let value = writer.b.convert(in_memory(self.unit), *value);
            writer.b.store(address, value);
        }
    }

    /// Combines the threads' totals into the array, which has one element.
    fn finish_fold(&self, writer: &mut Writer, reducer: Reducer, total: loops::Value) {
        let [zero, one] = [0, 1].map(|n| writer.b.index(n));
        let variable = writer.address(self.array, self.unit, zero);
        let b = &mut *writer.b;
        let ty = in_memory(self.unit);
        // The reduction has a barrier before it reads the variable, so the variable needs none of its own.
        let (thread, _) = b.thread();
        let is_first = b.test(Compare::Eq, thread, 0);
        let first = b.begin_if(is_first);
        let identity = b.constant(reducer.identity(self.unit).convert(ty));
        b.store(variable, identity);
        b.end_if(first);
        let total = b.convert(ty, total);
        let partial = b.variable(total);
        let combine =
            |b: &mut Builder, x: &[loops::Value], y: &[loops::Value]| vec![b.binary(reducer.combiner(), x[0], y[0])];
        Reduction { ty, parts: 1, count: one, partial: &|_, _| partial, variable: &|_, _| variable, combine }.write(b);
    }
}

impl Pass {
    pub fn new(kernel: &mut FlatKernel, Nest { line, over, items }: &Nest) -> Self {
        let steps = (0..items.len()).map(|at| Step::new(kernel, &items[at], &items[at + 1..])).collect();
        Self { line: *line, over: over.clone(), steps }
    }

    fn folds(&self) -> impl Iterator<Item = (&Step, Reducer)> {
        self.steps
            .iter()
            .filter_map(|step| if let Effect::Fold(reducer) = step.effect { Some((step, reducer)) } else { None })
    }

    pub fn write(&self, writer: &mut Writer) {
        writer.b.line = self.line;
        if self.over.is_empty() {
            return self.write_point(writer, &mut []);
        }
        let extents = writer.values(&self.over.iter().map(|range| range.extent).collect_vec());
        let b = &mut *writer.b;
        let [zero, one] = [0, 1].map(|n| b.index(n));
        let extents = extents.into_iter().map(|extent| b.binary(Binary::Max, extent, zero)).collect_vec();
        let count = extents.iter().fold(one, |count, extent| b.times(count, *extent));
        b.perform(Op::Fork(Fork { count: zero, is_exact: false, is_league: false }));
        let [first, end, step] =
            [Bound::First, Bound::End, Bound::Step].map(|x| b.emit(Type::I64, Op::Share(x, count)));
        let identities = self.folds().map(|(fold, reducer)| b.constant(reducer.identity(fold.unit)));
        let first = [first].into_iter().chain(identities).collect_vec();

        let trips = Carrying::begin(b, &first);
        let mut state = trips.state.clone();
        let goes_on = b.compare(Compare::Lt, state[0], end);
        trips.go_on_if(b, goes_on);
        let indices = b.coordinates(state[0], &extents);
        writer.bind(self.over.iter().map(|range| range.var).zip_eq(indices));
        self.write_point(writer, &mut state[1..]);
        state[0] = writer.b.plus(state[0], step);
        let last = trips.end(writer.b, &state);

        self.folds().zip_eq(&last[1..]).for_each(|((fold, reducer), total)| fold.finish_fold(writer, reducer, *total));
        writer.b.perform(Op::Join);
    }

    /// `totals` has one value for each fold.
    fn write_point(&self, writer: &mut Writer, totals: &mut [loops::Value]) {
        let mut totals = totals.iter_mut();
        for step in &self.steps {
            let mut passed = Vec::new();
            match step.effect {
                Effect::Store { index, mask: None } => step.store(writer, index),
                Effect::Store { index, mask: Some(mask) } => {
                    let mask = writer.value(mask);
                    let passes = writer.b.begin_if(mask);
                    writer.scoped(|writer| step.store(writer, index));
                    writer.b.end_if(passes);
                }
                Effect::Pass(ref loads) => {
                    let units = writer.values(&step.units);
                    passed = loads.iter().map(|(load, position)| (*load, units[*position])).collect();
                }
                Effect::Fold(reducer) => {
                    let total = totals.next().expect("each fold has a total");
                    let term = writer.value(step.units[0]);
                    *total = writer.b.binary(reducer.combiner(), *total, term);
                }
            }
            writer.forget(step.array);
            passed.into_iter().for_each(|(load, unit)| writer.learn(load, unit));
        }
    }
}
