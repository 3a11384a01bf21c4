//! Counts what the statements of one call would do: how often each operation is evaluated, and how each access moves
//! through memory. Placement puts its prices on the counts.

use fxla_ir::evaluate::{Evaluator, Source};
use fxla_ir::{Action, ArrayId, Graph, Op, Scalar, Store, Type, Value};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::before::MemoryBefore;
use crate::outline::{Access, Outline};
use crate::template::Template;

/// The points at which a statement's conditions are tried.
const SAMPLES: u32 = 64;
/// A condition that cannot be tried is taken to hold at one point in this many.
const UNKNOWN_RARITY: u32 = 8;
/// The trips that a `while` loop is taken to make.
const ASSUMED_TRIPS: f64 = 8.0;
/// A shorter range does not fill a vector loop.
const SHORTEST_RUN: i64 = 8;
const CACHE_LINE: f64 = 64.0;

/// One store of one call.
pub struct Survey {
    /// In the template's kernel.
    pub position: usize,
    /// The trips of the repeats around the store, if there are any. The counts are of one trip.
    pub trips: Option<f64>,
    /// The operations that vary from point to point, and the reductions. Loads are in `streams`.
    pub operations: Vec<(Value, Count)>,
    /// The loads that move, and then the store.
    pub streams: Vec<Stream>,
    /// The work that flang's code spends on dense matrices, in vectorised operations.
    pub dense_work: f64,
}

/// How often something is evaluated. A reduction counts once for each term.
#[derive(Clone, Copy)]
pub struct Count {
    /// By code that computes every branch and every masked point.
    pub all: f64,
    /// By code that computes only what the conditions choose.
    pub taken: f64,
}

/// One access, at all its points.
pub struct Stream {
    /// The array, and its subscripts that do not move. Streams of one section mostly share their cache lines.
    pub section: (ArrayId, Vec<Value>),
    pub count: Count,
    pub pace: Pace,
    /// Of the cache lines that it touches.
    pub bytes: f64,
    /// Whether the access stands still along one of the statement's ranges, as the operand of `spread` does.
    pub is_spread: bool,
}

/// How an access moves from one point to the next.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    Consecutive,
    /// Consecutive but for a few jumps, as under `cshift`.
    Shifted,
    Strided,
    /// By subscripts that come from data.
    Gathered,
}

type Values<'a> = Evaluator<'a, MemoryBefore<'a>>;

struct Surveyor<'a> {
    graph: &'a Graph,
    template: &'a Template,
    values: Values<'a>,
    /// The arrays that earlier statements store. What they hold now may be undefined, so it must decide nothing.
    stored: FxHashSet<ArrayId>,
}

pub(crate) fn all<'a>(template: &'a Template, values: Values<'a>) -> Vec<Survey> {
    let mut surveyor = Surveyor { graph: &template.kernel.graph, template, values, stored: FxHashSet::default() };
    let mut repeats = Vec::new();
    let mut surveys = Vec::new();
    for (position, statement) in template.kernel.statements.iter().enumerate() {
        match &statement.action {
            Action::Repeat { trips } => repeats.push(surveyor.values.int(*trips).max(0) as f64),
            Action::Again => repeats.truncate(repeats.len().saturating_sub(1)),
            Action::Store(store) if !template.is_bounds_check(position) => {
                surveys.push(surveyor.survey(position, store, repeats.iter().copied().reduce(|a, b| a * b)));
                surveyor.stored.insert(store.array);
            }
            _ => {}
        }
    }
    surveys
}

impl Surveyor<'_> {
    fn survey(&mut self, position: usize, store: &Store, trips: Option<f64>) -> Survey {
        let graph = self.graph;
        let outline = &self.template.outlines[position];
        let extents = outline.ranges.iter().map(|range| self.values.int(range.extent).max(0)).collect_vec();
        let extent = |var| outline.ranges.iter().position(|range| range.var == var).map(|at| extents[at] as f64);
        let points = |value: Value| {
            let free = graph.free(value).iter().map(|var| extent(*var));
            let trips = if free.clone().any(|extent| extent.is_none()) { ASSUMED_TRIPS } else { 1.0 };
            let terms = if let Op::Reduce(_, over, _) = graph.op(value) { &over[..] } else { &[] };
            trips * free.flatten().chain(terms.iter().filter_map(|range| extent(range.var))).product::<f64>()
        };
        // Affine subscripts cost nothing once they are in a loop.
        let subscripts = outline.accesses.iter().flat_map(|access| &access.subscripts);
        let irregular = subscripts.filter(|subscript| subscript.affine.is_none()).map(|subscript| subscript.value);
        let roots = irregular.chain([store.value]).chain(store.mask);
        let computed = graph.reachable_through(roots, |value| !matches!(graph.op(value), Op::Load(..)));

        let shares = self.sample(store, outline, &extents);
        let count = |value: Value, all: f64| {
            let share = shares.as_ref().map_or(1.0, |shares| shares.get(&value).copied().unwrap_or(0.0));
            Count { all, taken: all * share }
        };
        let is_operation = |value: &Value| !matches!(graph.op(*value), Op::Load(..)) && points(*value) > 1.0;
        let operations = computed.into_iter().filter(is_operation).map(|value| (value, count(value, points(value))));
        let operations = operations.collect();
        let mut streams = Vec::new();
        for access in &outline.accesses {
            let count = match access.load {
                Some(load) if graph.free(load).is_empty() => continue,
                Some(load) => count(load, points(load)),
                None => count(store.value, store.over.iter().filter_map(|range| extent(range.var)).product()),
            };
            streams.push(self.stream(access, outline, &extents, count));
        }
        let dense_work = outline.dense_work.map_or(0.0, |work| self.values.eval(work).as_f64());
        Survey { position, trips, operations, streams, dense_work }
    }

    fn stream(&mut self, access: &Access, outline: &Outline, extents: &[i64], count: Count) -> Stream {
        let graph = self.graph;
        let element = self.template.kernel.array(access.array).element.bytes() as i64;
        let view = self.values.source.view(access.array).cloned();
        let mut strides = vec![0i64; extents.len()];
        let mut irregular = Vec::new();
        for (dim, subscript) in access.subscripts.iter().enumerate() {
            // A temporary has no view yet. Its first dimension will be the consecutive one.
            let unknown = if dim == 0 { element } else { CACHE_LINE as i64 };
            let stride = view.as_ref().map_or(unknown, |view| view.dims[dim].stride);
            match &subscript.affine {
                Some(affine) => {
                    for &(range, step) in &affine.steps {
                        strides[range] = strides[range].wrapping_add(stride.wrapping_mul(self.values.int(step)));
                    }
                }
                None => irregular.push(subscript.value),
            }
        }
        let least_stride = |shortest: i64| {
            let moving = strides.iter().zip(extents).filter(|(stride, extent)| **stride != 0 && **extent >= shortest);
            moving.map(|(stride, _)| stride.saturating_abs()).min()
        };
        let is_data = |value: Value| matches!(graph.op(value), Op::Load(..)) && !graph.free(value).is_empty();
        let pace = match least_stride(SHORTEST_RUN) {
            Some(stride) if stride == element => Pace::Consecutive,
            _ if graph.reachable(irregular.iter().copied()).into_iter().any(is_data) => Pace::Gathered,
            _ if !irregular.is_empty() => Pace::Shifted,
            Some(_) => Pace::Strided,
            None => Pace::Consecutive,
        };
        let spacing = least_stride(2).filter(|_| irregular.is_empty()).unwrap_or(element) as f64;
        let elements = view.map(|view| view.elements()).filter(|elements| *elements >= 0);
        let fixed = access.subscripts.iter().map(|subscript| subscript.value).filter(|it| graph.free(*it).is_empty());
        let stands_still = |load| outline.ranges.iter().any(|range| !graph.uses(load, range.var));
        Stream {
            section: (access.array, fixed.collect()),
            count,
            pace,
            bytes: elements.map_or(count.all, |elements| count.all.min(elements as f64)) * spacing.min(CACHE_LINE),
            is_spread: access.load.is_some_and(stands_still),
        }
    }

    /// The share of the points at which each value is needed. `None` if the store has no condition.
    fn sample(&mut self, store: &Store, outline: &Outline, extents: &[i64]) -> Option<FxHashMap<Value, f64>> {
        let graph = self.graph;
        let condition = |value: Value| match *graph.op(value) {
            Op::Select(condition, ..) if graph.ty(value) != Type::I64 && !graph.free(value).is_empty() => {
                Some(condition)
            }
            _ => None,
        };
        let conditions = graph.reachable(store.values()).into_iter().filter_map(condition).chain(store.mask);
        let can_try: FxHashMap<Value, bool> = conditions.map(|it| (it, self.can_try(it, outline))).collect();
        if can_try.is_empty() || extents.contains(&0) {
            return None;
        }
        let mut shares = FxHashMap::default();
        let mut needed = FxHashSet::default();
        for sample in 0..SAMPLES {
            for (at, (range, extent)) in outline.ranges.iter().zip(extents).enumerate() {
                self.values.bind(range.var, Scalar::of(Type::I64, spread_out(sample, at, *extent)));
            }
            let mut holds = |condition: Value| match can_try[&condition] {
                true => self.values.eval(condition).is_true(),
                false => sample % UNKNOWN_RARITY == 0,
            };
            let mut pending = store.mask.into_iter().collect_vec();
            if store.mask.is_none_or(&mut holds) {
                pending.extend(store.subscripts.iter().chain([&store.value]));
            }
            while let Some(value) = pending.pop() {
                match (graph.op(value), condition(value)) {
                    _ if !needed.insert(value) => {}
                    (&Op::Select(_, a, b), Some(condition)) => {
                        pending.extend([condition, if holds(condition) { a } else { b }])
                    }
                    (op, _) => pending.extend(op.inputs()),
                }
            }
            needed.drain().for_each(|value| *shares.entry(value).or_default() += 1.0 / f64::from(SAMPLES));
        }
        Some(shares)
    }

    /// Whether a condition is quick to evaluate at one point, from memory that is defined.
    fn can_try(&self, condition: Value, outline: &Outline) -> bool {
        self.graph.reachable([condition]).into_iter().all(|value| match self.graph.op(value) {
            Op::Load(array, ..) => !self.stored.contains(array),
            Op::Var(var, _) => outline.ranges.iter().any(|range| range.var == *var),
            Op::Element(..) => false,
            _ => !self.graph.is_control(value),
        })
    }
}

/// A position below `extent`. Multiples of an irrational number cover a range evenly, and follow no period in the data.
fn spread_out(sample: u32, range: usize, extent: i64) -> i64 {
    const PRIMES: [f64; 7] = [5.0, 2.0, 3.0, 7.0, 11.0, 13.0, 17.0];
    let fraction = (f64::from(sample + 1) * PRIMES[range % PRIMES.len()].sqrt()).fract();
    (fraction * extent as f64) as i64
}
