//! What becomes of a scalar that the iterations of a loop assign. Its value after one iteration is an expression in a
//! variable that stands for its value before.

use fxla_ir::{Binary, Compare, Graph, Op, Range, Reducer, Type, Unary, Value, Var};

use crate::symbolic::{both, offset, point, subscripts_at, under};

/// The branches that are followed in one value.
const MOST_BRANCHES: usize = 256;

/// An iteration that combines a term with the variable.
///
/// Extrema of reals come in two spellings. `if (x > m) m = x` passes over a NaN term and keeps a NaN start, in any
/// order. `m = max(m, x)` takes a NaN term and forgets it at the next number, so it is a reduction only where the order
/// is free. The order that is then chosen has the NaN last, so as not to hide it.
#[derive(Clone, Copy)]
pub struct Reduction {
    reducer: Reducer,
    pub term: Value,
    /// Whether the result is a NaN, whatever the other terms.
    pub is_spoilt: Value,
    keeps_nan: bool,
}

impl Reduction {
    pub fn of(graph: &mut Graph, value: Value, var: Var, is_order_free: bool) -> Option<Self> {
        let mut search = Search { graph, var, reducer: None, forgets_nan: false, budget: MOST_BRANCHES };
        let [term, is_spoilt] = search.term(value)??;
        let reducer = search.reducer.filter(|_| is_order_free || !search.forgets_nan)?;
        let keeps_nan = is_real_extremum(search.graph, reducer, term) && !search.forgets_nan;
        Some(Self { reducer, term, is_spoilt, keeps_nan })
    }

    pub fn identity(self, graph: &mut Graph) -> Value {
        graph.constant(self.reducer.identity(graph.ty(self.term)))
    }

    /// This iteration's term after those that `earlier` sums up.
    pub fn after(self, graph: &mut Graph, earlier: Value) -> Value {
        graph.binary(self.reducer.combiner(), earlier, self.term)
    }

    /// `before` combined with the term. A logical's terms are truth values.
    pub fn apply(self, graph: &mut Graph, before: Value) -> Value {
        let start = graph.convert(graph.ty(self.term), before);
        let combined = if self.keeps_nan {
            let is_better =
                graph.compare(if self.reducer == Reducer::Max { Compare::Gt } else { Compare::Lt }, self.term, start);
            graph.select(is_better, self.term, start)
        } else if self.reducer == Reducer::Sum && start == self.identity(graph) {
            self.term
        } else {
            self.after(graph, start)
        };
        let nan = self.identity(graph);
        let combined = graph.select(self.is_spoilt, nan, combined);
        graph.convert(graph.ty(before), combined)
    }

    /// The iterations at the points of `over` that pass the mask, as one.
    pub fn total(self, graph: &mut Graph, over: &[Range], mask: Option<Value>) -> Self {
        let total = |graph: &mut Graph, reducer: Reducer, term: Value| {
            let identity = graph.constant(reducer.identity(graph.ty(term)));
            let term = mask.map_or(term, |mask| under(graph, mask, term, identity));
            match graph.op(term).clone() {
                // One reduction over a whole nest can share a pass with the nest's stores.
                Op::Reduce(own, inner, body) if own == reducer => graph.reduce(reducer, &[&inner, over].concat(), body),
                _ => graph.reduce(reducer, over, term),
            }
        };
        let is_spoilt = if self.is_spoilt == graph.bool(false) {
            self.is_spoilt
        } else {
            total(graph, Reducer::Or, self.is_spoilt)
        };
        Self { term: total(graph, self.reducer, self.term), is_spoilt, ..self }
    }
}

fn is_real_extremum(graph: &Graph, reducer: Reducer, term: Value) -> bool {
    matches!(reducer, Reducer::Min | Reducer::Max) && graph.ty(term).is_real()
}

struct Search<'a> {
    graph: &'a mut Graph,
    var: Var,
    reducer: Option<Reducer>,
    forgets_nan: bool,
    budget: usize,
}

impl Search<'_> {
    /// The term that `value` combines with the variable and whether it spoils it, or `Some(None)` for the variable
    /// itself.
    fn term(&mut self, value: Value) -> Option<Option<[Value; 2]>> {
        self.budget = self.budget.checked_sub(1)?;
        let (var, never) = (self.var, self.graph.bool(false));
        let uses = |graph: &Graph, value| graph.uses(value, var);
        let graph = &mut *self.graph;
        let is_nan = |value| graph.as_const(value).is_some_and(|known| known.ty.is_real() && known.as_f64().is_nan());
        let (found, a, b, otherwise) = match *graph.op(value) {
            Op::Var(own, _) => return (own == var).then_some(None),
            Op::Convert(ty, a) if ty == Type::Bool || graph.ty(a) == Type::Bool => {
                let term = self.term(a)?;
                return term.is_none_or(|[term, _]| self.graph.ty(term) == Type::Bool).then_some(term);
            }
            // What an inner loop's reduction has become.
            Op::Select(spoils, nan, rest) if is_nan(nan) && !uses(graph, spoils) => {
                let [term, is_spoilt] = self.term(rest)?.filter(|_| self.forgets_nan)?;
                return Some(Some([term, self.graph.or(is_spoilt, spoils)]));
            }
            Op::Select(condition, a, b) if !uses(graph, condition) => {
                let [a, b] = [self.term(a)?, self.term(b)?];
                let Some(ty) = a.or(b).map(|[term, _]| self.graph.ty(term)) else { return Some(None) };
                let nothing = [self.graph.constant(self.reducer?.identity(ty)), never];
                return Some(Some(
                    [0, 1].map(|at| self.graph.select(condition, a.unwrap_or(nothing)[at], b.unwrap_or(nothing)[at])),
                ));
            }
            Op::Select(condition, a, b) => match *graph.op(condition) {
                Op::Compare(order @ (Compare::Lt | Compare::Le | Compare::Gt | Compare::Ge), x, y)
                    if (x, y) == (a, b) || (x, y) == (b, a) =>
                {
                    let takes_greater = matches!(order, Compare::Gt | Compare::Ge) == (x == a);
                    (if takes_greater { Reducer::Max } else { Reducer::Min }, a, b, Some(b))
                }
                _ => return None,
            },
            Op::Binary(Binary::Sub, a, b) if !uses(graph, b) => (Reducer::Sum, a, graph.unary(Unary::Neg, b), None),
            Op::Compare(Compare::Ne, a, b) if graph.ty(a) == Type::Bool => (Reducer::Xor, a, b, None),
            Op::Binary(op, a, b) => {
                use Reducer::{And, Max, Min, Or, Product, Sum, Xor};
                (
                    [Sum, Product, Min, Max, And, Or, Xor].into_iter().find(|reducer| reducer.combiner() == op)?,
                    a,
                    b,
                    None,
                )
            }
            _ => return None,
        };
        let (running, new) = if uses(graph, a) { (a, b) } else { (b, a) };
        if uses(graph, new) || *self.reducer.get_or_insert(found) != found {
            return None;
        }
        // A comparison with a NaN is false.
        let is_real = is_real_extremum(graph, found, new);
        self.forgets_nan |= is_real && otherwise != Some(running);
        let spoils = if is_real && otherwise == Some(new) { graph.compare(Compare::Ne, new, new) } else { never };
        Some(Some(match self.term(running)? {
            Some([earlier, _]) if self.graph.ty(earlier) != self.graph.ty(new) => return None,
            Some([earlier, is_spoilt]) => {
                [self.graph.binary(found.combiner(), earlier, new), self.graph.or(is_spoilt, spoils)]
            }
            None => [new, spoils],
        }))
    }
}

/// Where the branches in `value` choose something other than `old`.
pub fn differs(graph: &mut Graph, value: Value, old: Value) -> Value {
    fn within(graph: &mut Graph, value: Value, old: Value, budget: &mut usize) -> Value {
        match *graph.op(value) {
            Op::Select(condition, a, b) if *budget > 0 => {
                *budget -= 1;
                let [a, b] = [a, b].map(|branch| within(graph, branch, old, budget));
                graph.select(condition, a, b)
            }
            _ => graph.bool(value != old),
        }
    }
    within(graph, value, old, &mut { MOST_BRANCHES })
}

/// Where an iteration assigns a value that does not depend on the old one, and that value.
pub fn overwrite(graph: &mut Graph, value: Value, var: Var) -> Option<(Value, Value)> {
    let old = graph.insert(Op::Var(var, graph.ty(value)));
    let choices = graph.reachable_through([value], |part| graph.uses(part, var));
    let only_chooses = choices.into_iter().filter(|part| graph.uses(*part, var)).all(|part| match *graph.op(part) {
        Op::Select(condition, ..) => !graph.uses(condition, var),
        _ => part == old,
    });
    let (is_assigned, zero) = (differs(graph, value, old), graph.number(graph.ty(value), 0));
    only_chooses.then(|| (is_assigned, graph.substitute(value, &[(var, zero)])))
}

/// The variable after the iterations at the points of `over` that pass the mask. `None` unless it is reduced, or
/// simply overwritten.
pub fn after_all(
    graph: &mut Graph,
    over: &[Range],
    mask: Option<Value>,
    [before, value]: [Value; 2],
    var: Var,
    is_order_free: bool,
) -> Option<Value> {
    if let Some(reduction) = Reduction::of(graph, value, var, is_order_free) {
        return Some(reduction.total(graph, over, mask).apply(graph, before));
    }
    let (is_assigned, value) = overwrite(graph, value, var)?;
    let is_assigned = both(graph, mask, is_assigned);
    let extents: Vec<Value> = over.iter().map(|range| range.extent).collect();
    let (zero, none) = (graph.int(0), graph.int(-1));
    let last = if is_assigned == graph.bool(true) {
        let points = graph.volume(over);
        graph.add(points, none)
    } else {
        let here = point(graph, over);
        let position = offset(graph, &here, &extents);
        let position = graph.select(is_assigned, position, none);
        graph.reduce(Reducer::Max, over, position)
    };
    let (any, last) = (graph.compare(Compare::Ge, last, zero), graph.max(last, zero));
    let subscripts = over.iter().map(|range| range.var).zip(subscripts_at(graph, last, &extents));
    let value = graph.substitute(value, &subscripts.collect::<Vec<_>>());
    Some(under(graph, any, value, before))
}
