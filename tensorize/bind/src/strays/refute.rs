//! Proves that a condition never holds, by splitting it into cases whose linear inequalities contradict each other.

use itertools::Itertools;

use super::inequalities::{Known, Linear, are_contradictory};
use fxla_ir::{Binary, Compare, Graph, Loop, Op, Reducer, Type, Unary, Value, Var, descend};

/// After this many steps the proof gives up, and the condition is taken to be possible.
const FUEL: u32 = 30_000;

/// Something that holds in the case that is being refuted.
#[derive(Clone)]
enum Goal {
    /// A logical value has this truth.
    Is(Value, bool),
    NotNegative(Linear),
    /// Every goal holds. They are examined from last to first.
    All(Vec<Goal>),
    Any(Vec<Goal>),
}

const ALWAYS: Goal = Goal::All(Vec::new());
const NEVER: Goal = Goal::Any(Vec::new());

/// What is assumed in one branch of the proof.
#[derive(Clone, Default)]
struct Case {
    /// Sums that are not negative.
    rows: Vec<Linear>,
    /// Goals that split the case or read the program's memory. They are costly, so they wait until the rows alone fail
    /// to refute the case.
    waiting: Vec<Goal>,
    /// The variables of the ranges and loops that the case lies in.
    bound: Vec<Var>,
}

/// A depth-first search for a contradiction in every case.
struct Refuter<'a> {
    graph: &'a Graph,
    known: Known<'a>,
    carriers: &'a [Var],
    fuel: u32,
}

/// Whether `condition` is certainly false. `carriers` are logical variables of loops, which the proof tries to show
/// false on every trip, by induction.
pub(crate) fn never_holds<'a>(graph: &'a Graph, condition: Value, carriers: &'a [Var], known: Known<'a>) -> bool {
    Refuter { graph, known, carriers, fuel: FUEL }.refute(Goal::Is(condition, true), Case::default())
}

impl Refuter<'_> {
    fn refute(&mut self, goal: Goal, mut case: Case) -> bool {
        let mut goals = vec![goal];
        while let Some(goal) = goals.pop() {
            self.fuel = self.fuel.saturating_sub(1);
            match goal {
                _ if self.fuel == 0 => return false,
                Goal::Is(value, _) if self.graph.free(value).is_empty() => case.waiting.push(goal),
                Goal::Is(value, truth) => goals.push(self.expand(value, truth, &mut case)),
                Goal::NotNegative(row) => self.add(row, &mut case),
                Goal::All(parts) => goals.extend(parts),
                Goal::Any(choices) if choices.is_empty() => return true,
                Goal::Any(choices) if choices.len() == 1 => goals.extend(choices),
                Goal::Any(_) => case.waiting.push(goal),
            }
        }
        if are_contradictory(self.graph, &case.rows, self.known) {
            return true;
        }
        descend(|| match case.waiting.pop() {
            Some(Goal::Any(choices)) => choices.into_iter().all(|choice| self.refute(choice, case.clone())),
            Some(Goal::Is(value, truth)) => match (self.known)(value) {
                Some(number) => (number != 0) != truth || self.refute(ALWAYS, case),
                None => {
                    let goal = self.expand(value, truth, &mut case);
                    self.refute(goal, case)
                }
            },
            _ => false,
        })
    }

    /// Adds a row. For each new unknown, it also queues a split by [`Self::ways`], as a last resort.
    fn add(&mut self, row: Linear, case: &mut Case) {
        for unknown in row.unknowns().filter(|unknown| case.rows.iter().all(|old| !old.unknowns().contains(unknown))) {
            let ways = self.ways(unknown);
            case.waiting.splice(..0, ways.map(Goal::Any));
        }
        case.rows.push(row);
    }

    /// The alternative ways in which `unknown` can get its value, as for the two sides of a select.
    fn ways(&mut self, unknown: Value) -> Option<Vec<Goal>> {
        let at_least = |value, least: i128| Goal::NotNegative(Linear::unknown(value).plus_constant(-least));
        let at_most = |value, most: i128| Goal::NotNegative(Linear::unknown(value).negated().plus_constant(most));
        let ways = match *self.graph.op(unknown) {
            Op::Select(condition, a, b) => [(true, a), (false, b)]
                .map(|(taken, side)| vec![Goal::Is(condition, taken), self.compare(Compare::Eq, unknown, side)]),
            Op::Binary(op @ (Binary::Min | Binary::Max), a, b) => {
                let order = if op == Binary::Min { Compare::Le } else { Compare::Ge };
                [(a, b), (b, a)].map(|(a, b)| vec![self.compare(order, a, b), self.compare(Compare::Eq, unknown, a)])
            }
            // flang builds `modulo` from a remainder and an exclusive or, and tests their signs.
            Op::Binary(op @ (Binary::Rem | Binary::Xor), a, b)
                if self.graph.free(b).is_empty() && (self.known)(b).is_some_and(|b| b > 0) =>
            {
                let sum = Linear::sum(self.graph, vec![(a, 1)], self.known);
                let negative = Goal::NotNegative(sum.clone().negated().plus_constant(-1));
                let most = if op == Binary::Rem { 0 } else { -1 };
                [vec![Goal::NotNegative(sum), at_least(unknown, 0)], vec![negative, at_most(unknown, most)]]
            }
            _ => return None,
        };
        Some(ways.map(Goal::All).into())
    }

    /// A goal that follows from `value` being `truth`.
    fn expand(&mut self, value: Value, truth: bool, case: &mut Case) -> Goal {
        let graph = self.graph;
        let is_new = |var: &Var| !case.bound.contains(var);
        match *graph.op(value) {
            Op::Var(var, _) if truth && self.carriers.contains(&var) => NEVER,
            // A logical variable is an integer.
            Op::Convert(ty, a) if ty == Type::Bool && graph.ty(a).is_integer() || graph.ty(a) == Type::Bool => {
                Goal::Is(a, truth)
            }
            Op::Select(condition, a, b) | Op::Rarely(condition, a, b) => {
                let is_possible = |(_, side): &(bool, Value)| {
                    graph.as_const(*side).is_none_or(|constant| (constant.bits() != 0) == truth)
                };
                let side = |(taken, side)| Goal::All(vec![Goal::Is(side, truth), Goal::Is(condition, taken)]);
                Goal::Any([(true, a), (false, b)].into_iter().filter(is_possible).map(side).collect())
            }
            _ if graph.ty(value) != Type::Bool => ALWAYS,
            Op::Unary(Unary::Not, a) => Goal::Is(a, !truth),
            Op::Binary(Binary::Xor, a, b) if let Some(flips) = graph.as_const(b) => {
                Goal::Is(a, truth != flips.is_true())
            }
            Op::Binary(op @ (Binary::And | Binary::Or), a, b) => {
                let parts = vec![Goal::Is(b, truth), Goal::Is(a, truth)];
                if (op == Binary::And) == truth { Goal::All(parts) } else { Goal::Any(parts) }
            }
            Op::Compare(op, a, b) if graph.ty(a).is_integer() => {
                self.compare(if truth { op } else { opposite(op) }, a, b)
            }
            Op::Reduce(Reducer::Or, ref over, body) if truth && over.iter().all(|range| is_new(&range.var)) => {
                case.bound.extend(over.iter().map(|range| range.var));
                let mut parts = vec![Goal::Is(body, true)];
                for range in over {
                    let Some(index) = graph.find(&Op::Var(range.var, Type::I64)) else { continue };
                    parts.push(Goal::NotNegative(Linear::unknown(index)));
                    parts.push(self.compare(Compare::Lt, index, range.extent));
                }
                Goal::All(parts)
            }
            Op::Exit(of, position) => match graph.op(of) {
                Op::Loop(while_loop)
                    if truth
                        && self.carriers.contains(&while_loop.vars[position as usize])
                        && while_loop.vars.iter().all(is_new) =>
                {
                    case.bound.extend(&while_loop.vars);
                    self.first_true_carrier(while_loop)
                }
                _ => ALWAYS,
            },
            _ => ALWAYS,
        }
    }

    fn compare(&mut self, op: Compare, a: Value, b: Value) -> Goal {
        let difference = Linear::sum(self.graph, vec![(a, 1), (b, -1)], self.known);
        let at_least = |least: i128| Goal::NotNegative(difference.clone().plus_constant(-least));
        let at_most = |most: i128| Goal::NotNegative(difference.clone().negated().plus_constant(most));
        match op {
            Compare::Lt => at_most(-1),
            Compare::Le => at_most(0),
            Compare::Gt => at_least(1),
            Compare::Ge => at_least(0),
            Compare::Eq => Goal::All(vec![at_least(0), at_most(0)]),
            Compare::Ne => Goal::Any(vec![at_least(1), at_most(-1)]),
        }
    }

    /// What must hold if a carrier is true after the loop: one starts out true, or one turns true on a trip that begins
    /// with none true.
    fn first_true_carrier(&mut self, while_loop: &Loop) -> Goal {
        let state = itertools::izip!(&while_loop.vars, &while_loop.first, &while_loop.next)
            .filter(|(var, ..)| self.carriers.contains(var));
        let (mut starts, steps): (Vec<_>, Vec<_>) =
            state.map(|(_, first, next)| (Goal::Is(*first, true), Goal::Is(*next, true))).unzip();
        starts.push(Goal::All(vec![Goal::Any(steps), self.trip_of(while_loop), Goal::Is(while_loop.proceed, true)]));
        Goal::Any(starts)
    }

    /// What holds on every trip of a counted loop, whose flag says that the next count is below a fixed number.
    fn trip_of(&mut self, while_loop: &Loop) -> Goal {
        let graph = self.graph;
        let position =
            |value| while_loop.vars.iter().position(|var| matches!(graph.op(value), Op::Var(own, _) if own == var));
        let mut facts = Vec::new();
        for flag in conjuncts(graph, while_loop.proceed).into_iter().filter_map(position) {
            for test in conjuncts(graph, while_loop.next[flag]) {
                if let Op::Compare(Compare::Lt, next, trips) = *graph.op(test)
                    && let Op::Binary(Binary::Add, count, step) = *graph.op(next)
                    && let Some(counter) = position(count).filter(|&counter| while_loop.next[counter] == next)
                    && graph.as_int(step) == Some(1)
                    && while_loop.vars.iter().all(|var| !graph.uses(trips, *var))
                {
                    let first = vec![
                        Goal::Is(while_loop.first[flag], true),
                        self.compare(Compare::Eq, count, while_loop.first[counter]),
                    ];
                    facts.push(Goal::Any(vec![Goal::All(first), self.compare(Compare::Lt, count, trips)]));
                    facts.push(self.compare(Compare::Ge, count, while_loop.first[counter]));
                }
            }
        }
        Goal::All(facts)
    }
}

fn conjuncts(graph: &Graph, condition: Value) -> Vec<Value> {
    graph.reachable_through([condition], |part| matches!(graph.op(part), Op::Binary(Binary::And, ..)))
}

fn opposite(op: Compare) -> Compare {
    match op {
        Compare::Lt => Compare::Ge,
        Compare::Le => Compare::Gt,
        Compare::Gt => Compare::Le,
        Compare::Ge => Compare::Lt,
        Compare::Eq => Compare::Ne,
        Compare::Ne => Compare::Eq,
    }
}
