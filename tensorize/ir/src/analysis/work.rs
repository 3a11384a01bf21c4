//! How much an expression costs, in units of one vectorised addition or load for one element.

use std::collections::BTreeMap;

use crate::{Action, Binary, Graph, Kernel, Op, Range, Routine, Statement, Store, Type, Unary, Value};

/// The trips that a loop of unknown length is taken to make.
const ASSUMED_TRIPS: f64 = 8.0;
/// The cost of one term of a reduction in flang's code, where each term waits for the one before.
const NATIVE_TERM: f64 = 50.0;
/// The cost of each point of a Fourier transform.
const TRANSFORMED_POINT: f64 = 100.0;

impl Kernel {
    /// The most that one point of a statement is taken to cost in flang's code, with the trips of any inner loop.
    pub fn native_work_per_point(&self) -> f64 {
        let per_point = |statement: &Statement| self.graph.native_work_per_point(statement.action.values());
        self.assumed_trips() * self.statements.iter().map(per_point).fold(2.0, f64::max)
    }

    /// The same for each statement, allowing for conditions that seldom hold.
    pub fn likely_work_per_point(&self) -> impl Iterator<Item = f64> {
        let trips = self.assumed_trips();
        self.statements.iter().map(move |it| trips * self.graph.likely_work_per_point(&it.action).max(2.0))
    }

    fn assumed_trips(&self) -> f64 {
        let has_repeat = self.statements.iter().any(|statement| matches!(statement.action, Action::Repeat { .. }));
        let has_loop = self.graph.values().any(|value| matches!(self.graph.op(value), Op::Loop(_)));
        if has_repeat || has_loop { ASSUMED_TRIPS * ASSUMED_TRIPS } else { 1.0 }
    }
}

impl Graph {
    /// Whether a store seems to overwrite an element that it loads at another point, so that flang's code needs a
    /// temporary. Subscripts that differ and do not move are taken to keep two sections apart.
    pub fn overwrites_input(&self, store: &Store) -> bool {
        // A reduction to a scalar is over before the first store.
        let moving = self.reachable_through(store.values(), |value| !self.free(value).is_empty());
        moving.into_iter().any(|value| match self.op(value) {
            Op::Load(array, _, subscripts) if *array == store.array && !self.free(value).is_empty() => {
                let is_apart =
                    |(a, b): (&Value, &Value)| a != b && self.free(*a).is_empty() && self.free(*b).is_empty();
                *subscripts != store.subscripts && !subscripts.iter().zip(&store.subscripts).any(is_apart)
            }
            _ => false,
        })
    }

    /// The cost of one operation on real data. Subscript arithmetic is nearly free once it is in a loop.
    pub fn weight(&self, value: Value) -> f64 {
        let parts = if self.ty(value).is_complex() { 3.0 } else { 1.0 };
        match self.op(value) {
            Op::Math(..) => 30.0 * parts,
            Op::Binary(Binary::Div | Binary::Rem, ..) | Op::Unary(Unary::Sqrt, _) => 5.0,
            Op::Convert(ty, from) if ty.is_integer() && self.ty(*from).is_real() => 10.0,
            Op::Load(..) | Op::Reduce(..) | Op::Prefix { .. } => 2.0 * parts,
            Op::Const(_) | Op::Var(..) => 0.0,
            _ if self.ty(value) == Type::I64 => 0.0,
            _ => parts,
        }
    }

    /// As [`Self::weight`], for the code that flang generates, which calls the C library for each element and takes the
    /// terms of a reduction one after another.
    fn native_weight(&self, value: Value) -> f64 {
        match self.op(value) {
            Op::Math(..) | Op::Reduce(..) => 12.0 * self.weight(value),
            _ => self.weight(value),
        }
    }

    /// The most that one point of `roots`, or one term of their reductions, costs in flang's code.
    pub fn native_work_per_point(&self, roots: Vec<Value>) -> f64 {
        self.native_work_of(self.reachable(roots))
    }

    /// The same for an action, but at most a few times what it costs where none of its conditions holds.
    pub fn likely_work_per_point(&self, action: &Action) -> f64 {
        const MOST_FOR_BRANCHES: f64 = 8.0;
        let mut roots = match action {
            Action::Store(Store { mask: Some(mask), .. }) => vec![*mask],
            _ => action.values(),
        };
        let choice = |value: Value| match *self.op(value) {
            Op::Select(condition, ..) if !self.free(condition).is_empty() => Some(condition),
            _ => None,
        };
        let outside_choices = |roots: &[Value]| self.reachable_through(roots.to_vec(), |it| choice(it).is_none());
        roots.extend(outside_choices(&roots).into_iter().filter_map(choice));
        let sure = self.native_work_of(outside_choices(&roots)).max(2.0);
        self.native_work_per_point(action.values()).min(MOST_FOR_BRANCHES * sure)
    }

    fn native_work_of(&self, values: Vec<Value>) -> f64 {
        let term = |value| match self.op(value) {
            Op::Reduce(..) => NATIVE_TERM,
            Op::Apply(apply) if apply.routine.is_transform() => TRANSFORMED_POINT,
            // A solve's work grows faster than its points do, so only a very small one is sure to be cheap.
            Op::Apply(_) => 3000.0,
            _ => 0.0,
        };
        values.into_iter().map(|value| self.native_weight(value) + term(value)).sum()
    }

    /// The ranges that `roots` run through: `over`, then those of their reductions, outermost first.
    pub fn ranges_in(&self, over: &[Range], roots: impl IntoIterator<Item = Value>) -> Vec<Range> {
        let mut ranges = over.to_vec();
        for value in self.reachable(roots).into_iter().rev() {
            let bound = match self.op(value) {
                Op::Reduce(_, inner, _) => inner.clone(),
                Op::Prefix { over, .. } => vec![*over],
                Op::Apply(apply) => apply.ranges().copied().collect(),
                _ => Vec::new(),
            };
            for range in bound {
                if !ranges.contains(&range) {
                    ranges.push(range);
                }
            }
        }
        ranges
    }

    /// An `f64` expression, without variables, for the cost of storing `roots` at each point of `over`.
    pub fn work(&mut self, over: &[Range], roots: &[Value]) -> Value {
        self.weighed(over, roots, Self::weight, 0.0)
    }

    /// As [`Self::work`], for the code that flang generates.
    pub fn native_work(&mut self, over: &[Range], roots: &[Value]) -> Value {
        self.weighed(over, roots, Self::native_weight, NATIVE_TERM)
    }

    /// What flang's code spends on the dense matrices that the reshapes in `roots` stand for.
    pub fn dense_work(&mut self, roots: Vec<Value>) -> Value {
        self.reachable(roots).into_iter().fold(self.real(Type::F64, 0.0), |total, value| match self.op(value).clone() {
            Op::Apply(apply) if apply.routine == Routine::Reshape => {
                let rows = apply.result.first();
                let work = self.times_points(NATIVE_TERM, apply.result.iter().chain(rows).copied());
                self.add(total, work)
            }
            _ => total,
        })
    }

    fn times_points(&mut self, weight: f64, over: impl Iterator<Item = Range>) -> Value {
        over.fold(self.real(Type::F64, weight), |term, range| {
            let extent = self.with(range.extent, Binary::Max, 0);
            let extent = self.convert(Type::F64, extent);
            self.mul(term, extent)
        })
    }

    /// Sums each value's `weight` times the points of the ranges that the value uses. Each term of a reduction adds
    /// `per_term`.
    fn weighed(&mut self, over: &[Range], roots: &[Value], weight: fn(&Self, Value) -> f64, per_term: f64) -> Value {
        let ranges = self.ranges_in(over, roots.iter().copied());
        let mut weights = BTreeMap::from([((0..over.len()).collect::<Vec<_>>(), 2.0)]);
        let values = self.reachable(roots.iter().copied());
        let terms: Vec<Value> = values
            .iter()
            .filter_map(|value| if let Op::Reduce(.., body) = self.op(*value) { Some(*body) } else { None })
            .collect();
        for value in values {
            if let Op::Apply(apply) = self.op(value) {
                let (over, weight) = match apply.routine.is_transform() {
                    true => (apply.result.clone(), TRANSFORMED_POINT),
                    false => (apply.operands[0].0.iter().chain(apply.result.last()).copied().collect(), 1.0),
                };
                *weights.entry((0..ranges.len()).filter(|&at| over.contains(&ranges[at])).collect()).or_default() +=
                    weight;
            }
            let used: Vec<usize> = (0..ranges.len()).filter(|&at| self.uses(value, ranges[at].var)).collect();
            let trips = if used.len() < self.free(value).len() { ASSUMED_TRIPS } else { 1.0 };
            *weights.entry(used).or_default() +=
                (weight(self, value) + if terms.contains(&value) { per_term } else { 0.0 }) * trips;
        }
        weights.into_iter().fold(self.real(Type::F64, 0.0), |total, (used, weight)| {
            let term = self.times_points(weight, used.into_iter().map(|at| ranges[at]));
            self.add(total, term)
        })
    }
}
