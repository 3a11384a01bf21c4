//! The range of values that an integer expression can take.

use crate::{Binary, Compare, Graph, Op, Type, Value, Var, descend};

/// Past this many steps the answer is "any value".
const FUEL: u32 = 3000;

/// The integers from `low` to `high`, both included. The ends are wide enough that arithmetic on two `i64`s cannot
/// overflow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: i128,
    pub high: i128,
}

impl Interval {
    pub fn new(low: i64, high: i64) -> Self {
        Self { low: low.into(), high: high.into() }
    }

    /// Every value of an integer type.
    pub fn all(ty: Type) -> Self {
        let unused = 64 - ty.bits().min(64);
        Self::new(i64::MIN >> unused, i64::MAX >> unused)
    }

    fn hull(values: [i128; 4]) -> Self {
        Self { low: values.into_iter().fold(i128::MAX, i128::min), high: values.into_iter().fold(i128::MIN, i128::max) }
    }

    pub fn within(self, other: Self) -> bool {
        other.low <= self.low && self.high <= other.high
    }

    /// The result of `self op other`, if every pair of values from the two intervals gives the same one.
    pub fn decides(self, op: Compare, other: Self) -> Option<bool> {
        let either = |always: bool, never: bool| (always || never).then_some(always);
        match op {
            Compare::Lt => either(self.high < other.low, self.low >= other.high),
            Compare::Eq => {
                either(self == other && self.low == self.high, self.high < other.low || other.high < self.low)
            }
            Compare::Gt => other.decides(Compare::Lt, self),
            Compare::Ge => self.decides(Compare::Lt, other).map(|less| !less),
            Compare::Le => other.decides(Compare::Lt, self).map(|less| !less),
            Compare::Ne => self.decides(Compare::Eq, other).map(|equal| !equal),
        }
    }
}

/// Interval analysis of integer expressions. [`Self::of`] is the entry point.
pub struct Intervals<'a> {
    graph: &'a Graph,
    vars: &'a [(Var, Interval)],
    known: &'a [(Value, i64)],
    /// The intervals that the conditions of the enclosing selects imply.
    assumed: Vec<(Value, Interval)>,
    fuel: u32,
}

impl<'a> Intervals<'a> {
    /// An interval that holds `value`, given an interval for each of `vars` and a number for each of `known`.
    pub fn of(graph: &'a Graph, vars: &'a [(Var, Interval)], known: &'a [(Value, i64)], value: Value) -> Interval {
        Self { graph, vars, known, assumed: Vec::new(), fuel: FUEL }.interval(value)
    }

    fn interval(&mut self, value: Value) -> Interval {
        let all = Interval::all(self.graph.ty(value));
        let known = || self.known.iter().find(|(known, _)| *known == value).map(|(_, n)| *n);
        if let Some(n) = self.graph.as_int(value).or_else(known) {
            return Interval::new(n, n);
        }
        if let Some((_, interval)) = self.assumed.iter().rfind(|(assumed, _)| *assumed == value) {
            return *interval;
        }
        if self.fuel == 0 {
            return all;
        }
        self.fuel -= 1;
        descend(|| self.compute(value)).filter(|interval| interval.within(all)).unwrap_or(all)
    }

    fn compute(&mut self, value: Value) -> Option<Interval> {
        match *self.graph.op(value) {
            Op::Var(var, _) => self.vars.iter().find(|(bound, _)| *bound == var).map(|(_, interval)| *interval),
            Op::Convert(_, a) if self.graph.ty(a) == Type::Bool => Some(Interval::new(0, 1)),
            Op::Convert(_, a) if self.graph.ty(a).is_integer() => Some(self.interval(a)),
            Op::Binary(op, a, b) => binary(op, self.interval(a), self.interval(b)),
            Op::Select(condition, a, b) => match (self.branch(condition, true, a), self.branch(condition, false, b)) {
                (Some(a), Some(b)) => Some(Interval::hull([a.low, a.high, b.low, b.high])),
                (a, b) => a.or(b),
            },
            _ => None,
        }
    }

    /// The interval of `value` when `condition` is `truth`, or `None` if the condition is never `truth`.
    fn branch(&mut self, condition: Value, truth: bool, value: Value) -> Option<Interval> {
        let Op::Compare(op, mut left, right) = *self.graph.op(condition) else { return Some(self.interval(value)) };
        if !self.graph.ty(left).is_integer() {
            return Some(self.interval(value));
        }
        let before = self.interval(left);
        let limit = self.interval(right);
        if before.decides(op, limit) == Some(!truth) {
            return None;
        }
        let mut after = before;
        match (op, truth) {
            (Compare::Lt, true) | (Compare::Ge, false) => after.high = before.high.min(limit.high - 1),
            (Compare::Le, true) | (Compare::Gt, false) => after.high = before.high.min(limit.high),
            (Compare::Gt, true) | (Compare::Le, false) => after.low = before.low.max(limit.low + 1),
            (Compare::Ge, true) | (Compare::Lt, false) => after.low = before.low.max(limit.low),
            _ => {}
        }
        // Bound `x` rather than `x + c`: if the branch adds another constant, folding has merged the two, and `x + c`
        // no longer occurs there.
        if let Op::Binary(Binary::Add, inner, offset) = *self.graph.op(left)
            && let Some(offset) = self.graph.as_int(offset)
            && before != Interval::all(self.graph.ty(left))
        {
            (left, after) = (inner, binary(Binary::Sub, after, Interval::new(offset, offset))?);
        }
        self.assumed.push((left, after));
        let interval = self.interval(value);
        self.assumed.pop();
        Some(interval)
    }
}

fn binary(op: Binary, a: Interval, b: Interval) -> Option<Interval> {
    let corners = |f: fn(i128, i128) -> i128| {
        Interval::hull([f(a.low, b.low), f(a.low, b.high), f(a.high, b.low), f(a.high, b.high)])
    };
    match op {
        Binary::Add => Some(corners(|x, y| x + y)),
        Binary::Sub => Some(corners(|x, y| x - y)),
        Binary::Mul => Some(corners(|x, y| x * y)),
        Binary::Min => Some(corners(i128::min)),
        Binary::Max => Some(corners(i128::max)),
        Binary::Div if b.low > 0 => Some(corners(|x, y| x / y)),
        Binary::Rem if b.low > 0 && a.low == a.high && b.low == b.high => Some(corners(|x, y| x % y)),
        Binary::Rem if b.low > 0 => {
            Some(Interval { low: a.low.clamp(1 - b.high, 0), high: a.high.clamp(0, b.high - 1) })
        }
        Binary::And if b.low >= 0 => Some(Interval { low: 0, high: b.high }),
        _ => None,
    }
}
