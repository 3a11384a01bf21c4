//! Linear inequalities in integer expressions. As in Fortran, their arithmetic is taken not to overflow.

use std::collections::BTreeMap;

use itertools::Itertools;

use fxla_ir::analysis::{Interval, Intervals};
use fxla_ir::{Binary, Graph, Op, Type, Unary, Value, Var};

/// After this many steps of expansion, a subexpression is treated as one unknown.
const FUEL: u32 = 200;
/// Keeps every sum within an `i128`.
const LARGEST_FACTOR: u128 = 1 << 40;
const ROUNDS: usize = 4;

/// Gives the number for a value without variables, or `None` if that would be costly.
pub(crate) type Known<'a> = &'a mut dyn FnMut(Value) -> Option<i64>;

/// A constant plus multiples of unknown values.
#[derive(Clone, Default)]
pub(super) struct Linear {
    constant: i128,
    factors: BTreeMap<Value, i128>,
}

impl Linear {
    pub fn unknown(value: Value) -> Self {
        Self { constant: 0, factors: [(value, 1)].into() }
    }

    /// The sum of some values, each times a factor.
    pub fn sum(graph: &Graph, mut pending: Vec<(Value, i128)>, known: Known) -> Self {
        let mut sum = Self::default();
        let mut number = |value| graph.free(value).is_empty().then(|| known(value)).flatten().map(i128::from);
        let is_wide = |value| matches!(graph.ty(value), Type::I32 | Type::I64);
        let mut fuel = FUEL;
        while let Some((value, factor)) = pending.pop() {
            if let Some(number) = number(value) {
                sum.constant += factor * number;
                continue;
            }
            fuel = fuel.saturating_sub(1);
            let parts = match *graph.op(value) {
                _ if fuel == 0 || !is_wide(value) => None,
                Op::Convert(_, a) if graph.ty(a).is_integer() => Some(vec![(a, factor)]),
                Op::Unary(Unary::Neg, a) => Some(vec![(a, -factor)]),
                Op::Binary(Binary::Add, a, b) => Some(vec![(a, factor), (b, factor)]),
                Op::Binary(Binary::Sub, a, b) => Some(vec![(a, factor), (b, -factor)]),
                Op::Binary(Binary::Mul, a, b) => [(a, b), (b, a)].into_iter().find_map(|(part, scale)| {
                    let factor = factor * number(scale)?;
                    (factor.unsigned_abs() < LARGEST_FACTOR).then(|| vec![(part, factor)])
                }),
                _ => None,
            };
            match parts {
                Some(parts) => pending.extend(parts),
                None => *sum.factors.entry(value).or_default() += factor,
            }
        }
        sum.factors.retain(|_, factor| *factor != 0);
        sum
    }

    pub fn unknowns(&self) -> impl Iterator<Item = Value> {
        self.factors.keys().copied()
    }

    pub fn plus_constant(self, constant: i128) -> Self {
        Self { constant: self.constant + constant, ..self }
    }

    pub fn negated(mut self) -> Self {
        self.factors.values_mut().for_each(|factor| *factor = -*factor);
        Self { constant: -self.constant, ..self }
    }

    fn plus(&self, other: &Self) -> Self {
        let mut sum = self.clone().plus_constant(other.constant);
        other.factors.iter().for_each(|(value, factor)| *sum.factors.entry(*value).or_default() += factor);
        sum
    }

    fn highest(&self, bounds: &BTreeMap<Value, Interval>) -> i128 {
        let term = |(value, &factor): (&Value, &i128)| (factor * bounds[value].low).max(factor * bounds[value].high);
        self.constant + self.factors.iter().map(term).sum::<i128>()
    }
}

/// Whether the `rows` certainly cannot all be zero or more, whatever the unknowns are.
pub(super) fn are_contradictory(graph: &Graph, rows: &[Linear], known: Known) -> bool {
    let everything = |value| (value, Interval::all(graph.ty(value)));
    let mut bounds: BTreeMap<Value, Interval> = rows.iter().flat_map(Linear::unknowns).map(everything).collect();
    for round in 0..ROUNDS {
        for row in rows {
            let slack = row.highest(&bounds);
            if slack < 0 {
                return true;
            }
            for (value, &factor) in &row.factors {
                bounds.entry(*value).and_modify(|bound| match factor > 0 {
                    true => bound.low = bound.low.max(bound.high - slack / factor),
                    false => bound.high = bound.high.min(bound.low + slack / -factor),
                });
            }
        }
        if round == 1 {
            let var = |(value, bound): (&Value, &Interval)| match graph.op(*value) {
                Op::Var(var, _) => Some((*var, *bound)),
                _ => None,
            };
            let vars = bounds.iter().filter_map(var).collect_vec();
            for (value, bound) in &mut bounds {
                let Interval { low, high } = interval(graph, &vars, *value, known);
                *bound = Interval { low: bound.low.max(low), high: bound.high.min(high) };
                if bound.low > bound.high {
                    return true;
                }
            }
        }
    }
    // Bounds on single unknowns miss that `i - j` cannot be both negative and positive.
    let relations = rows.iter().filter(|row| row.factors.len() > 1);
    relations.array_combinations().any(|[a, b]| a.plus(b).highest(&bounds) < 0)
}

/// The values that an integer can take, with numbers for its parts that have no variable.
pub(crate) fn interval(graph: &Graph, vars: &[(Var, Interval)], value: Value, known: Known) -> Interval {
    let is_arithmetic = |part| {
        let op = graph.op(part);
        !graph.free(part).is_empty()
            && matches!(op, Op::Binary(..) | Op::Convert(..) | Op::Select(..) | Op::Compare(..))
    };
    let mut parts = graph.reachable_through([value], is_arithmetic);
    parts.retain(|part| graph.free(*part).is_empty() && graph.ty(*part).is_integer());
    let numbers = parts.into_iter().filter_map(|part| Some((part, known(part)?))).collect_vec();
    Intervals::of(graph, vars, &numbers, value)
}
