//! What becomes of a scalar that the iterations of a loop assign. Its value after one iteration is an expression in a
//! variable that stands for its value before.

use fxla_ir::{Binary, Compare, Graph, Op, Range, Reducer, Type, Unary, Value, Var};

use super::space::{both, under};
use super::symbol::{offset, point, subscripts_at};

/// The branches that are followed in one value.
const MOST_BRANCHES: usize = 256;

/// An iteration that combines a term with the variable.
#[derive(Clone, Copy)]
pub struct Reduction {
    pub reducer: Reducer,
    pub term: Value,
}

impl Reduction {
    pub fn of(graph: &mut Graph, value: Value, var: Var) -> Option<Self> {
        let (mut reducer, mut budget) = (None, MOST_BRANCHES);
        let term = term(graph, value, var, &mut reducer, &mut budget)??;
        Some(Self { reducer: reducer?, term })
    }

    pub fn identity(self, graph: &mut Graph) -> Value {
        graph.constant(self.reducer.identity(graph.ty(self.term)))
    }

    /// `before` combined with `total`. A logical's terms are truth values.
    pub fn apply(self, graph: &mut Graph, before: Value, total: Value) -> Value {
        let start = graph.convert(graph.ty(total), before);
        let is_fresh = self.reducer == Reducer::Sum && start == self.identity(graph);
        let combined = if is_fresh { total } else { graph.binary(self.reducer.combiner(), start, total) };
        graph.convert(graph.ty(before), combined)
    }

    /// The terms at the points of `over` that pass the mask, combined.
    pub fn total(self, graph: &mut Graph, over: &[Range], mask: Option<Value>) -> Value {
        let identity = self.identity(graph);
        let term = mask.map_or(self.term, |mask| under(graph, mask, self.term, identity));
        match graph.op(term).clone() {
            // One reduction over a whole nest can share a pass with the nest's stores.
            Op::Reduce(reducer, inner, body) if reducer == self.reducer => {
                graph.reduce(reducer, &[&inner, over].concat(), body)
            }
            _ => graph.reduce(self.reducer, over, term),
        }
    }
}

/// The term that `value` combines with the variable, which is `Some(None)` where it is the variable itself.
fn term(
    graph: &mut Graph,
    value: Value,
    var: Var,
    reducer: &mut Option<Reducer>,
    budget: &mut usize,
) -> Option<Option<Value>> {
    *budget = budget.checked_sub(1)?;
    let uses = |graph: &Graph, value| graph.uses(value, var);
    let (found, a, b) = match *graph.op(value) {
        Op::Var(own, _) => return (own == var).then_some(None),
        Op::Convert(ty, a) if ty == Type::Bool || graph.ty(a) == Type::Bool => {
            let term = term(graph, a, var, reducer, budget)?;
            return term.is_none_or(|term| graph.ty(term) == Type::Bool).then_some(term);
        }
        Op::Select(condition, a, b) if !uses(graph, condition) => {
            let [a, b] = [term(graph, a, var, reducer, budget)?, term(graph, b, var, reducer, budget)?];
            let Some(ty) = a.or(b).map(|term| graph.ty(term)) else { return Some(None) };
            let identity = graph.constant((*reducer)?.identity(ty));
            return Some(Some(graph.select(condition, a.unwrap_or(identity), b.unwrap_or(identity))));
        }
        Op::Select(condition, a, b) => match *graph.op(condition) {
            Op::Compare(order @ (Compare::Lt | Compare::Le | Compare::Gt | Compare::Ge), x, y)
                if (x, y) == (a, b) || (x, y) == (b, a) =>
            {
                let takes_greater = matches!(order, Compare::Gt | Compare::Ge) == (x == a);
                (if takes_greater { Reducer::Max } else { Reducer::Min }, a, b)
            }
            _ => return None,
        },
        Op::Binary(Binary::Sub, a, b) if !uses(graph, b) => (Reducer::Sum, a, graph.unary(Unary::Neg, b)),
        Op::Compare(Compare::Ne, a, b) if graph.ty(a) == Type::Bool => (Reducer::Xor, a, b),
        Op::Binary(op, a, b) => {
            use Reducer::{And, Max, Min, Or, Product, Sum, Xor};
            ([Sum, Product, Min, Max, And, Or, Xor].into_iter().find(|reducer| reducer.combiner() == op)?, a, b)
        }
        _ => return None,
    };
    let (running, new) = if uses(graph, a) { (a, b) } else { (b, a) };
    if uses(graph, new) || *reducer.get_or_insert(found) != found {
        return None;
    }
    match term(graph, running, var, reducer, budget)? {
        Some(earlier) if graph.ty(earlier) != graph.ty(new) => None,
        earlier => Some(Some(earlier.map_or(new, |earlier| graph.binary(found.combiner(), earlier, new)))),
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
) -> Option<Value> {
    if let Some(reduction) = Reduction::of(graph, value, var) {
        let total = reduction.total(graph, over, mask);
        return Some(reduction.apply(graph, before, total));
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
