//! Whether a store depends on a *stray*: an access with a subscript out of range.
//!
//! A device makes every access, even those that a mask or a branch leaves out, and clamps the strays. A stray is
//! harmless unless the result depends on its value. Each expression is therefore given a *trace*: another expression,
//! which is nonzero wherever the first depends on a stray.

use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use fxla_ir::{ArrayId, Binary, Compare, Graph, Loop, Op, Range, Reducer, Store, Type, Unary, Value, Var};

/// A trace, as sorted terms whose maximum it is.
type Terms = Rc<[Value]>;

/// Gives the trace of one subscript of an array, from its dimension and its value.
pub(crate) type Test<'t> = &'t mut dyn FnMut(&mut Graph, ArrayId, usize, Value) -> Value;

/// Builds the traces of a store's expressions.
pub(crate) struct Tracer<'t> {
    graph: &'t mut Graph,
    /// A trace's type: `Bool`, or an integer that is never negative.
    ty: Type,
    test: Test<'t>,
    /// For each variable of a loop that a stray may reach, the variable that carries its trace.
    carriers: FxHashMap<Var, Var>,
    /// For each value: a copy whose loops stop as soon as a stray would decide their trips, and its trace.
    traced: FxHashMap<Value, (Value, Terms)>,
}

impl<'t> Tracer<'t> {
    /// The trace of a whole store, and the variables that carry traces in it. `suspects` are the loads that may
    /// stray, with `None` for the store itself.
    pub fn trace(
        graph: &'t mut Graph,
        store: &Store,
        suspects: &FxHashSet<Option<Value>>,
        ty: Type,
        test: Test<'t>,
    ) -> (Value, Vec<Var>) {
        let values = graph.reachable(store.values());
        let reached = loop_variables_reached(graph, &values, suspects);
        let carriers = reached.into_iter().sorted().map(|var| (var, graph.fresh_var())).collect();
        let mut this = Self { graph, ty, test, carriers, traced: FxHashMap::default() };
        for value in values {
            let traced = this.follow(value, suspects.contains(&Some(value)));
            this.traced.insert(value, traced);
        }
        let place = this.access(store.array, &store.subscripts, suspects.contains(&None));
        let mut terms = union([place, this.terms(store.value)]);
        if let Some(mask) = store.mask {
            terms = this.choice(mask, terms, Terms::default(), Op::Select);
        }
        let terms = this.anywhere(&store.over, &terms);
        (this.greatest(&terms), this.carriers.into_values().collect())
    }

    fn value(&self, value: Value) -> Value {
        self.traced[&value].0
    }

    fn terms(&self, value: Value) -> Terms {
        self.traced[&value].1.clone()
    }

    fn zero(&mut self) -> Value {
        self.graph.number(self.ty, 0)
    }

    fn greatest(&mut self, terms: &[Value]) -> Value {
        let op = if self.ty == Type::Bool { Binary::Or } else { Binary::Max };
        terms.iter().copied().reduce(|a, b| self.graph.binary(op, a, b)).unwrap_or_else(|| self.zero())
    }

    fn any(&mut self, terms: &[Value]) -> Value {
        let trace = self.greatest(terms);
        let zero = self.zero();
        if self.ty == Type::Bool { trace } else { self.graph.compare(Compare::Ne, trace, zero) }
    }

    fn single(&mut self, trace: Value) -> Terms {
        (trace != self.zero()).then_some(trace).into_iter().collect()
    }

    /// The trace `later`, of something computed from a value whose trace is `earlier`. An integer trace is dropped
    /// where that value strays, since it would describe a meaningless subscript.
    fn after(&mut self, earlier: &[Value], later: Value) -> Terms {
        if self.ty == Type::Bool {
            return self.single(later);
        }
        let is_spoilt = self.any(earlier);
        let zero = self.zero();
        let later = self.graph.select(is_spoilt, zero, later);
        self.single(later)
    }

    /// The entry of `traced` for `value`, whose inputs have been traced.
    fn follow(&mut self, value: Value, is_suspect: bool) -> (Value, Terms) {
        let op = self.graph.op(value).clone();
        let terms = match op {
            Op::Var(var, _) => {
                self.carriers.get(&var).map(|&own| self.graph.insert(Op::Var(own, self.ty))).into_iter().collect()
            }
            Op::Load(array, _, ref subscripts) => self.access(array, subscripts, is_suspect),
            Op::Select(condition, a, b) => self.choice(condition, self.terms(a), self.terms(b), Op::Select),
            Op::Rarely(condition, a, b) => self.choice(condition, self.terms(a), self.terms(b), Op::Rarely),
            Op::Binary(op @ (Binary::And | Binary::Or), a, b) if self.graph.ty(a) == Type::Bool => {
                self.logical(op, a, b)
            }
            Op::Reduce(_, ref over, body) => self.anywhere(over, &self.terms(body)),
            Op::Prefix { over, body, count } => {
                let all = self.anywhere(&[over], &self.terms(body));
                union([all, self.terms(count)])
            }
            Op::Apply(ref apply) => {
                let operand = |(over, element): &(Vec<Range>, Value)| self.anywhere(over, &self.terms(*element));
                union(apply.operands.iter().map(operand).collect_vec())
            }
            Op::Loop(_) => Terms::default(),
            Op::Exit(of, position) => return self.exit(of, position),
            ref op => union(op.inputs().into_iter().map(|input| self.terms(input))),
        };
        let op = op.map(|input| self.value(input));
        (self.graph.insert(op), terms)
    }

    fn access(&mut self, array: ArrayId, subscripts: &[Value], is_suspect: bool) -> Terms {
        let earlier = union(subscripts.iter().map(|subscript| self.terms(*subscript)));
        let mut all = vec![earlier.clone()];
        for (dim, subscript) in subscripts.iter().enumerate().filter(|_| is_suspect) {
            let subscript = self.value(*subscript);
            let own = (self.test)(self.graph, array, dim, subscript);
            all.push(self.after(&earlier, own));
        }
        union(all)
    }

    /// The trace of a select on `condition` whose branches have the traces `a` and `b`.
    fn choice(&mut self, condition: Value, a: Terms, b: Terms, op: fn(Value, Value, Value) -> Op) -> Terms {
        let first = self.terms(condition);
        // Only an integer trace has to tell whether the condition or the branch strayed first.
        let is_common = |term: &Value| self.ty == Type::Bool && b.contains(term);
        let either_way = union([first.clone(), a.iter().copied().filter(is_common).collect()]);
        let [a, b] = [a, b]
            .map(|terms| self.greatest(&terms.iter().copied().filter(|term| !either_way.contains(term)).collect_vec()));
        let chosen = self.graph.insert(op(self.value(condition), a, b));
        union([either_way, self.after(&first, chosen)])
    }

    /// Programs count on `i > 1 .and. a(i - 1) > 0`, so an operand that the other one overrules does not matter.
    fn logical(&mut self, op: Binary, a: Value, b: Value) -> Terms {
        let [leaves_open_a, leaves_open_b] = [a, b].map(|operand| match op {
            Binary::And => self.value(operand),
            _ => self.graph.unary(Unary::Not, self.value(operand)),
        });
        let (terms_a, terms_b) = (self.terms(a), self.terms(b));
        let trace_a = self.greatest(&terms_a);
        let trace_b = self.greatest(&terms_b);
        let zero = self.zero();
        let b_strays = self.any(&terms_b);
        let a_matters = self.graph.or(leaves_open_b, b_strays);
        let from_a = self.graph.select(a_matters, trace_a, zero);
        let from_b = self.graph.select(leaves_open_a, trace_b, zero);
        union([self.single(from_a), self.after(&terms_a, from_b)])
    }

    /// A trace that is nonzero if `terms` is at any point of `over`.
    fn anywhere(&mut self, over: &[Range], terms: &[Value]) -> Terms {
        let sizes = union(over.iter().map(|range| self.terms(range.extent)));
        if terms.is_empty() {
            return sizes;
        }
        let trace = self.greatest(terms);
        let over = over.iter().map(|range| Range { extent: self.value(range.extent), ..*range });
        let (used, unused): (Vec<Range>, Vec<Range>) = over.partition(|range| self.graph.uses(trace, range.var));
        let zero = self.zero();
        let mut total = match self.ty {
            _ if used.is_empty() => trace,
            Type::Bool => self.graph.reduce(Reducer::Or, &used, trace),
            _ => {
                let greatest = self.graph.reduce(Reducer::Max, &used, trace);
                self.graph.max(greatest, zero)
            }
        };
        for range in unused {
            let none = self.graph.int(0);
            let runs = self.graph.compare(Compare::Gt, range.extent, none);
            total = self.graph.select(runs, total, zero);
        }
        union([sizes, self.single(total)])
    }

    fn exit(&mut self, of: Value, position: u32) -> (Value, Terms) {
        let Op::Loop(old) = self.graph.op(of).clone() else { unreachable!("the verifier ties each exit to a loop") };
        let var = old.vars[position as usize];
        let trips = self.terms(old.proceed);
        let carrier = self.carriers.get(&var).copied();
        let untouched = self.graph.insert(Op::Exit(self.value(of), position));
        if trips.is_empty() && carrier.is_none() {
            return (untouched, Terms::default());
        }
        let mut state = Vec::new();
        for (var, &first, &next) in itertools::izip!(&old.vars, &old.first, &old.next) {
            state.push((*var, self.value(first), self.value(next)));
            if let Some(&carrier) = self.carriers.get(var) {
                state.push((carrier, self.greatest(&self.terms(first)), self.greatest(&self.terms(next))));
            }
        }
        let is_lost = self.any(&trips);
        let is_sound = self.graph.unary(Unary::Not, is_lost);
        let proceed = self.graph.and(self.value(old.proceed), is_sound);
        let own = carrier.map(|carrier| self.graph.insert(Op::Var(carrier, self.ty)));
        let trace = self.greatest(&union([trips.clone(), own.into_iter().collect()]));
        let trace = after_loop(self.graph, &state, proceed, trace);
        let value = self.graph.insert(Op::Var(var, self.graph.ty(untouched)));
        let value = if trips.is_empty() { untouched } else { after_loop(self.graph, &state, proceed, value) };
        (value, self.single(trace))
    }
}

fn union(all: impl IntoIterator<Item = Terms>) -> Terms {
    let merge = |a: Terms, b: Terms| a.iter().merge(b.iter()).copied().dedup().collect();
    all.into_iter().filter(|terms| !terms.is_empty()).reduce(merge).unwrap_or_default()
}

/// The value of `wanted` after a loop has ended. Each entry of `state` is a variable with its first and its next value.
/// The loop that is built has only the variables that `wanted` and `proceed` depend on.
fn after_loop(graph: &mut Graph, state: &[(Var, Value, Value)], proceed: Value, wanted: Value) -> Value {
    let mut needed = Vec::new();
    let mut pending = vec![wanted, proceed];
    while let Some(value) = pending.pop() {
        for entry @ &(var, _, next) in state {
            if graph.uses(value, var) && !needed.contains(entry) {
                needed.push(*entry);
                pending.push(next);
            }
        }
    }
    if needed.is_empty() {
        return wanted;
    }
    let (vars, first, next): (Vec<Var>, _, _) = needed.into_iter().sorted().multiunzip();
    let last = graph.run_loop(Loop { vars: vars.clone(), first, proceed, next });
    graph.substitute(wanted, &vars.into_iter().zip(last).collect_vec())
}

/// The variables of the loops among `values` that a suspect's value may get to.
fn loop_variables_reached(graph: &Graph, values: &[Value], suspects: &FxHashSet<Option<Value>>) -> FxHashSet<Var> {
    let mut vars = FxHashSet::default();
    let mut reached = FxHashSet::default();
    loop {
        let known = vars.len();
        for &value in values {
            let op = graph.op(value);
            let is_reached = match op {
                Op::Var(var, _) => vars.contains(var),
                _ => suspects.contains(&Some(value)) || op.inputs().iter().any(|input| reached.contains(input)),
            };
            reached.extend(is_reached.then_some(value));
            if let Op::Loop(while_loop) = op {
                let state = itertools::izip!(&while_loop.vars, &while_loop.first, &while_loop.next);
                let fed = state.filter(|(_, first, next)| reached.contains(*first) || reached.contains(*next));
                vars.extend(fed.map(|(var, ..)| *var));
            }
        }
        if vars.len() == known {
            return vars;
        }
    }
}
