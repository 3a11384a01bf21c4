//! A normal form for subscripts. As in Fortran, their arithmetic is taken not to overflow.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::{Binary, Graph, Op, Type, Unary, Value, Var, descend};

/// After this many steps of expansion, a subexpression stays an opaque factor.
const FUEL: u32 = 400;

/// A sum of products of opaque integer values. Maps each product, as its sorted factors, to a coefficient that is never
/// zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Polynomial(BTreeMap<Vec<Value>, i64>);

impl Polynomial {
    pub fn of(graph: &Graph, value: Value) -> Self {
        let mut polynomial = Self::expand(graph, value, &mut FUEL.clone());
        while polynomial.join_quotient_and_remainder(graph) {}
        polynomial
    }

    pub fn constant(n: i64) -> Self {
        Self::default().plus_term(Vec::new(), n)
    }

    fn expand(graph: &Graph, value: Value, fuel: &mut u32) -> Self {
        let whole = || Self::default().plus_term(vec![value], 1);
        if let Some(n) = graph.as_int(value) {
            return Self::constant(n);
        }
        let wide = |ty| matches!(ty, Type::I32 | Type::I64);
        if *fuel == 0 || !wide(graph.ty(value)) {
            return whole();
        }
        *fuel -= 1;
        let mut of = |input| descend(|| Self::expand(graph, input, fuel));
        match *graph.op(value) {
            Op::Convert(_, a) if wide(graph.ty(a)) => of(a),
            Op::Unary(Unary::Neg, a) => Self::default().minus(&of(a)),
            Op::Binary(Binary::Add, a, b) => of(a).plus(&of(b), 1),
            Op::Binary(Binary::Sub, a, b) => of(a).minus(&of(b)),
            Op::Binary(Binary::Mul, a, b) => match (of(a), of(b)) {
                (a, b) if a.0.len() * b.0.len() <= 64 => a.times(&b),
                _ => whole(),
            },
            _ => whole(),
        }
    }

    /// Turns `x % n + n * (x / n)` into `x`, which makes a reshape of contiguous memory free.
    fn join_quotient_and_remainder(&mut self, graph: &Graph) -> bool {
        let division = |product: &[Value], wanted| match (product, product.first().map(|value| graph.op(*value))) {
            (&[_], Some(&Op::Binary(op, x, n))) if op == wanted => Some((x, graph.as_int(n).filter(|n| *n > 0)?)),
            _ => None,
        };
        let pair = self.0.iter().cartesian_product(&self.0).find_map(|((remainder, &scale), (quotient, &other))| {
            let (x, n) = division(remainder, Binary::Rem)?;
            let matches = division(quotient, Binary::Div) == Some((x, n)) && scale.checked_mul(n) == Some(other);
            matches.then(|| (remainder.clone(), quotient.clone(), x, scale))
        });
        let Some((remainder, quotient, x, scale)) = pair else { return false };
        self.0.retain(|product, _| *product != remainder && *product != quotient);
        *self = std::mem::take(self).plus(&Self::expand(graph, x, &mut FUEL.clone()), scale);
        true
    }

    fn plus_term(mut self, product: Vec<Value>, coefficient: i64) -> Self {
        let sum = self.0.remove(&product).unwrap_or(0).wrapping_add(coefficient);
        if sum != 0 {
            self.0.insert(product, sum);
        }
        self
    }

    /// `self + scale * other`.
    pub fn plus(self, other: &Self, scale: i64) -> Self {
        other.0.iter().fold(self, |sum, (product, n)| sum.plus_term(product.clone(), n.wrapping_mul(scale)))
    }

    pub fn minus(self, other: &Self) -> Self {
        self.plus(other, -1)
    }

    pub fn times(&self, other: &Self) -> Self {
        self.0.iter().cartesian_product(&other.0).fold(Self::default(), |sum, ((a, m), (b, n))| {
            sum.plus_term(a.iter().chain(b).copied().sorted().collect(), m.wrapping_mul(*n))
        })
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.0.keys().all(Vec::is_empty).then(|| self.0.values().sum())
    }

    pub fn constant_term(&self) -> i64 {
        self.0.get(&Vec::new()).copied().unwrap_or(0)
    }

    /// The terms all of whose factors `keep` accepts.
    pub fn terms_of(&self, keep: impl Fn(Value) -> bool) -> Self {
        let kept = self.0.iter().filter(|(product, _)| product.iter().all(|factor| keep(*factor)));
        Self(kept.map(|(product, coefficient)| (product.clone(), *coefficient)).collect())
    }

    /// Whether every coefficient is even.
    pub fn is_even(&self) -> bool {
        self.0.values().all(|coefficient| coefficient % 2 == 0)
    }

    pub fn factors(&self) -> impl Iterator<Item = Value> {
        self.0.keys().flatten().copied()
    }

    /// Splits the polynomial into a coefficient for each of `vars` and a remainder, none of which use `vars`. `None`
    /// unless the polynomial is affine in `vars`.
    pub fn affine(&self, graph: &Graph, vars: &[Var]) -> Option<(Vec<Self>, Self)> {
        let mut parts = vec![Self::default(); vars.len() + 1];
        for (product, &coefficient) in &self.0 {
            let (moving, fixed): (Vec<Value>, _) =
                product.iter().partition(|factor| vars.iter().any(|var| graph.uses(**factor, *var)));
            let position = match moving[..] {
                [] => vars.len(),
                [factor] => vars.iter().position(|var| *graph.op(factor) == Op::Var(*var, Type::I64))?,
                _ => return None,
            };
            parts[position].0.insert(fixed, coefficient);
        }
        let rest = parts.pop()?;
        Some((parts, rest))
    }

    /// As [`Self::affine`], with constant coefficients.
    pub fn strides(&self, graph: &Graph, vars: &[Var]) -> Option<(Vec<i64>, Self)> {
        let (coefficients, rest) = self.affine(graph, vars)?;
        Some((coefficients.iter().map(Self::as_constant).collect::<Option<_>>()?, rest))
    }

    /// The polynomial as an `i64` expression. The constant is added last, so that neighbouring addresses share the
    /// other terms.
    pub fn to_value(&self, graph: &mut Graph) -> Value {
        self.0.iter().rev().fold(graph.int(0), |sum, (product, &coefficient)| {
            let term = product.iter().fold(graph.int(coefficient), |term, factor| {
                let factor = graph.convert(Type::I64, *factor);
                graph.mul(term, factor)
            });
            graph.add(sum, term)
        })
    }
}
