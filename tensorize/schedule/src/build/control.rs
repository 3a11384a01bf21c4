//! Turns the reductions, loops and rare branches inside an expression into steps.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::builder::Builder;
use super::lanes::VECTOR;
use crate::schedule::{Lanes, Step};
use fxla_ir::{Binary, Loop, Op, Range, Reducer, Store, Value, descend};
use fxla_passes::combine;
use fxla_passes::nests::{Item, ItemKind, Nest};

/// Terms that one pass over a vector of totals adds, to save loads and stores of the totals.
const TERMS_PER_PASS: i64 = 4;

/// The results of the values that have been turned into steps.
type Done = FxHashMap<Value, Vec<Value>>;

impl Builder<'_> {
    /// Writes steps for the reductions, loops and rare branches in `value`. Returns `value` as straight-line code,
    /// which reads the locals that those steps fill.
    pub(super) fn straight_line(&mut self, lanes: &Lanes, mut value: Value) -> Value {
        self.straight_line_all(lanes, vec![&mut value]);
        value
    }

    pub(super) fn straight_line_all(&mut self, lanes: &Lanes, mut roots: Vec<&mut Value>) {
        self.reduce_together(lanes, &mut roots, &[]);
        self.branch_together(lanes, &mut roots);
        self.compute_subscripts(lanes, &mut roots);
        let mut done = Done::default();
        roots.into_iter().for_each(|root| *root = self.results(lanes, *root, &mut done)[0]);
    }

    /// The straight-line form of `value`. A loop has one result for each of its variables.
    fn results(&mut self, lanes: &Lanes, value: Value, done: &mut Done) -> Vec<Value> {
        if let Some(results) = done.get(&value) {
            return results.clone();
        }
        let own = if self.varies(lanes, value) { lanes.clone() } else { Vec::new() };
        let results = descend(|| match self.kernel.graph.op(value).clone() {
            Op::Reduce(..) => vec![self.straight_line(lanes, value)],
            Op::Loop(while_loop) => self.write_loop(&own, &while_loop),
            Op::Exit(of, position) => vec![self.results(lanes, of, done)[position as usize]],
            Op::Rarely(condition, rare, usual) => {
                let [condition, usual] = [condition, usual].map(|input| self.results(lanes, input, done)[0]);
                self.rare_branches(&own, condition, &[[rare, usual]], |this, rare| {
                    this.results(lanes, rare, &mut done.clone())[0]
                })
            }
            op => {
                let op = op.map(|input| self.results(lanes, input, done)[0]);
                vec![self.kernel.graph.insert(op)]
            }
        });
        done.insert(value, results.clone());
        results
    }

    /// Returns a local for each rare and usual value of `branches`. The rare ones are computed only if some lane meets
    /// `condition`, and are the only values here that `straighten` has yet to make straight-line code.
    pub(super) fn rare_branches(
        &mut self,
        lanes: &Lanes,
        condition: Value,
        branches: &[[Value; 2]],
        straighten: impl Fn(&mut Self, Value) -> Value,
    ) -> Vec<Value> {
        let results = branches.iter().map(|[_, usual]| self.local(lanes, *usual)).collect_vec();
        let any = self.fold(lanes, Reducer::Or, condition);
        self.when(any, |this| {
            for ([rare, _], result) in branches.iter().zip(&results) {
                let rare = straighten(this, *rare);
                let mended = this.kernel.graph.select(condition, rare, *result);
                this.assign(lanes, *result, mended);
            }
        });
        results
    }

    /// Reduces terms that are the same in every enclosing lane, as a nest with lanes of its own. Returns the total of
    /// each term.
    pub(super) fn reduce_along_own_lanes(&mut self, over: &[Range], terms: &[(Reducer, Value)]) -> Vec<Value> {
        let fold = |&(reducer, body): &(Reducer, Value)| {
            let ty = self.kernel.graph.ty(body);
            let (array, address) = self.local_array(&[], ty);
            let item =
                Item { store: Store::new(over.to_vec(), array, vec![address], body), kind: ItemKind::Fold(reducer) };
            (item, self.kernel.graph.insert(Op::Load(array, ty, vec![address])))
        };
        let (items, totals) = terms.iter().map(fold).unzip();
        self.nest(Nest { line: 0, over: over.to_vec(), items }, false);
        totals
    }

    /// Reduces terms that differ from lane to lane. Each lane has its own totals, and adds its terms in order.
    pub(super) fn reduce_in_each_lane(
        &mut self,
        lanes: &Lanes,
        over: &[Range],
        terms: &[(Reducer, Value)],
    ) -> Vec<Value> {
        let start = |&(reducer, body): &(Reducer, Value)| {
            let identity = self.kernel.graph.constant(reducer.identity(self.kernel.graph.ty(body)));
            (reducer, self.running_total(lanes, identity))
        };
        let totals = terms.iter().map(start).collect_vec();
        let mut bodies = terms.iter().map(|(_, body)| *body).collect_vec();
        self.compute_invariants(lanes, over, &mut bodies);
        self.accumulate(lanes, over, &totals, &bodies);
        totals.into_iter().map(|(_, total)| total).collect()
    }

    /// A local that starts as `identity` in every lane. One of a single lane gets a spare vector, since XLA updates part
    /// of an array in place, but copies one that is written whole.
    fn running_total(&mut self, lanes: &Lanes, identity: Value) -> Value {
        let &[(lane, extent)] = &lanes[..] else { return self.local(lanes, identity) };
        self.local(&vec![(lane, extent + VECTOR)], identity)
    }

    fn accumulate(&mut self, lanes: &Lanes, over: &[Range], totals: &[(Reducer, Value)], bodies: &[Value]) {
        let Some((slowest, rest)) = over.split_last() else { return };
        let graph = &mut self.kernel.graph;
        let all = || bodies.iter().copied();
        let is_light = rest.is_empty() && !graph.has_control(all()) && graph.reachable(all()).len() < 60;
        let terms = if is_light { TERMS_PER_PASS } else { 1 };
        let passes = graph.with(slowest.extent, Binary::Div, terms);
        let zero = graph.int(0);
        let done = graph.with(passes, Binary::Mul, terms);
        for (span, terms) in
            [((zero, passes), terms), ((done, slowest.extent), 1)].into_iter().take(1 + usize::from(is_light))
        {
            self.repeat(span, |this, pass| {
                let mut sums = totals.iter().map(|(_, total)| *total).collect_vec();
                for offset in 0..terms {
                    let graph = &mut this.kernel.graph;
                    let first = graph.with(pass, Binary::Mul, terms);
                    let position = [(slowest.var, graph.with(first, Binary::Add, offset))];
                    let mut here = all().map(|body| graph.substitute(body, &position)).collect_vec();
                    if !rest.is_empty() {
                        return this.accumulate(lanes, rest, totals, &here);
                    }
                    this.compute_common_values(lanes, here.iter_mut().map(|term| vec![term]).collect(), &[]);
                    this.straight_line_all(lanes, here.iter_mut().collect());
                    for ((sum, term), (reducer, _)) in sums.iter_mut().zip(here).zip(totals) {
                        *sum = combine(&mut this.kernel.graph, *reducer, *sum, term);
                    }
                }
                totals.iter().zip(sums).for_each(|((_, total), sum)| this.assign(lanes, *total, sum));
            });
        }
    }

    /// Writes a loop, and returns the locals that hold its variables. All lanes keep going until the last has finished,
    /// and a finished lane keeps its values.
    fn write_loop(&mut self, lanes: &Lanes, while_loop: &Loop) -> Vec<Value> {
        let mut varying = lanes.clone();
        loop {
            let moves = |at: &usize| {
                [while_loop.first[*at], while_loop.next[*at], while_loop.proceed]
                    .iter()
                    .any(|value| self.varies(&varying, *value))
            };
            let now = lanes
                .iter()
                .copied()
                .chain((0..while_loop.vars.len()).filter(moves).map(|at| (while_loop.vars[at], 0)))
                .collect_vec();
            if std::mem::replace(&mut varying, now).len() == varying.len() {
                break;
            }
        }
        let lanes_if = |varies: bool| if varies { lanes.clone() } else { Vec::new() };
        let own = while_loop.vars.iter().map(|var| lanes_if(varying.contains(&(*var, 0)))).collect_vec();
        let mut first = while_loop.first.clone();
        self.straight_line_all(lanes, first.iter_mut().collect());
        let state = own.iter().zip(first).map(|(own, first)| self.local(own, first)).collect_vec();
        let bindings = while_loop.vars.iter().copied().zip(state.iter().copied()).collect_vec();
        let proceed = self.kernel.graph.substitute(while_loop.proceed, &bindings);
        let deciding = lanes_if(self.varies(lanes, proceed));
        let never = self.kernel.graph.bool(false);
        let active = self.local(&deciding, never);
        let any = self.local(&Vec::new(), never);
        let decide = |this: &mut Self| {
            let proceed = this.straight_line(lanes, proceed);
            this.assign(&deciding, active, proceed);
            this.assign(&Vec::new(), any, never);
            this.fold_into(&deciding, Reducer::Or, any, active);
        };
        decide(self);
        let body = self.block(|this| {
            let mut next =
                while_loop.next.iter().map(|next| this.kernel.graph.substitute(*next, &bindings)).collect_vec();
            this.straight_line_all(lanes, next.iter_mut().collect());
            for (at, next) in next.iter_mut().enumerate() {
                let kept = if deciding.is_empty() { *next } else { this.kernel.graph.select(active, *next, state[at]) };
                *next = this.local(&own[at], kept);
            }
            (0..next.len()).for_each(|at| this.assign(&own[at], state[at], next[at]));
            decide(this);
        });
        self.steps.push(Step::While { proceed: any, body });
        state
    }
}
