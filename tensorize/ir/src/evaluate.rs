//! The value of an expression. The interpreters are built on the [`Evaluator`], and binding uses it to compute extents.

use std::cell::Cell;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::definitions::Table;
use crate::expression::{Apply, ArrayId, Binary, Graph, Input, Loop, Op, Range, Scalar, Type, Value, Var};
use crate::stack::descend;
use crate::view::View;

type ResultTable = FxHashMap<(Value, u32), (Scalar, u64)>;

/// A larger table takes longer to clear than to allocate.
const MOST_SPARE_RESULTS: usize = 256;

thread_local! {
    /// The last evaluator's table, emptied. A launch makes several evaluators, each too brief to repay growing one.
    static SPARE: Cell<ResultTable> = Cell::default();
}

/// Cached results, each with its tick. One is valid until a variable of its expression is bound again.
struct Results(ResultTable);

impl Drop for Results {
    fn drop(&mut self) {
        if self.0.capacity() <= MOST_SPARE_RESULTS {
            self.0.clear();
            // An exit handler may run after the thread's variables have gone.
            let _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.0)));
        }
    }
}

/// The arrays and inputs that an [`Evaluator`] reads.
pub trait Source {
    fn view(&self, array: ArrayId) -> Option<&View>;
    fn load(&mut self, array: ArrayId, ty: Type, subscripts: &[i64]) -> Scalar;
    fn input(&self, input: Input) -> i64;

    /// The trips that each enclosing repeat has finished, outermost first.
    fn trips(&self) -> &[i64] {
        &[]
    }

    /// Whether loads give the program's true values. When they may not, loops and routines are skipped: a loop on wrong
    /// values might never end.
    fn is_exact(&self) -> bool {
        true
    }
}

/// A source for expressions that depend on inputs alone, such as a schedule's sizes.
pub struct Inputs<F>(pub F);

impl<F: Fn(Input) -> i64> Source for Inputs<F> {
    fn view(&self, _: ArrayId) -> Option<&View> {
        None
    }

    fn load(&mut self, _: ArrayId, ty: Type, _: &[i64]) -> Scalar {
        Scalar::of(ty, 0)
    }

    fn input(&self, input: Input) -> i64 {
        self.0(input)
    }
}

/// Computes expressions. Results are cached, so the source's memory must not change during the evaluator's life.
pub struct Evaluator<'a, S> {
    graph: &'a Graph,
    pub source: S,
    /// Each variable's value, and the tick at which the variable was bound.
    bound: FxHashMap<Var, (Scalar, u64)>,
    results: Results,
    /// The result of each routine that has been applied.
    tables: FxHashMap<Value, Table>,
    tick: u64,
}

impl<'a, S: Source> Evaluator<'a, S> {
    pub fn new(graph: &'a Graph, source: S) -> Self {
        Self {
            graph,
            source,
            bound: FxHashMap::default(),
            results: Results(SPARE.try_with(Cell::take).unwrap_or_default()),
            tables: FxHashMap::default(),
            tick: 0,
        }
    }

    pub fn int(&mut self, value: Value) -> i64 {
        self.eval(value).as_i64()
    }

    pub fn eval(&mut self, value: Value) -> Scalar {
        // All the exits of a loop come from one run of it.
        let key = match *self.graph.op(value) {
            Op::Const(scalar) => return scalar,
            Op::Var(var, _) => return self.bound[&var].0,
            Op::Input(input) => return Scalar::of(Type::I64, self.source.input(input)),
            Op::Trip(repeat) => return Scalar::of(Type::I64, *self.source.trips().get(repeat as usize).unwrap_or(&0)),
            Op::Exit(of, position) => (of, position),
            _ => (value, 0),
        };
        if let Some(&(result, tick)) = self.results.0.get(&key)
            && self.graph.free(value).iter().all(|var| self.bound[var].1 <= tick)
        {
            return result;
        }
        let result = descend(|| self.compute(value));
        self.results.0.insert(key, (result, self.tick));
        result
    }

    /// Calls `visit` at each point, in array element order.
    pub fn for_each_point(&mut self, over: &[Range], visit: &mut dyn FnMut(&mut Self)) {
        let Some((slowest, rest)) = over.split_last() else { return visit(self) };
        let extent = self.int(slowest.extent);
        self.count(slowest.var, extent, &mut |this| this.for_each_point(rest, visit));
    }

    pub fn bind(&mut self, var: Var, scalar: Scalar) {
        self.tick += 1;
        self.bound.insert(var, (scalar, self.tick));
    }

    fn count(&mut self, var: Var, extent: i64, visit: &mut dyn FnMut(&mut Self)) {
        self.scoped(&[var], |this| {
            for position in 0..extent {
                this.bind(var, Scalar::of(Type::I64, position));
                visit(this);
            }
        });
    }

    /// Calls `run`, which may bind `vars` again, and then restores their outer values.
    fn scoped<T>(&mut self, vars: &[Var], run: impl FnOnce(&mut Self) -> T) -> T {
        let outer: Vec<_> = vars.iter().filter_map(|var| Some((*var, self.bound.get(var)?.0))).collect();
        let result = run(self);
        outer.into_iter().for_each(|(var, scalar)| self.bind(var, scalar));
        result
    }

    fn eval_all(&mut self, values: &[Value]) -> Vec<Scalar> {
        values.iter().map(|value| self.eval(*value)).collect()
    }

    fn compute(&mut self, value: Value) -> Scalar {
        let graph = self.graph;
        let ty = graph.ty(value);
        let dim = |array, dim: u8| self.source.view(array).map(|view| view.dims[usize::from(dim)]);
        match *graph.op(value) {
            Op::Extent(array, d) => Scalar::of(ty, dim(array, d).map_or(0, |dim| dim.extent)),
            Op::Lower(array, d) => Scalar::of(ty, dim(array, d).map_or(1, |dim| dim.lower)),
            Op::Present(array) => Scalar::bool(self.source.view(array).is_some()),
            Op::Load(array, _, ref subscripts) => {
                let subscripts: SmallVec<[i64; 4]> = subscripts.iter().map(|subscript| self.int(*subscript)).collect();
                self.source.load(array, ty, &subscripts)
            }
            Op::Unary(op, a) => self.eval(a).unary(op),
            Op::Binary(op, a, b) => self.eval(a).binary(op, self.eval(b)),
            Op::Compare(op, a, b) => Scalar::bool(self.eval(a).compare(op, self.eval(b))),
            Op::Select(condition, a, b) | Op::Rarely(condition, a, b) => {
                let chosen = if self.eval(condition).is_true() { a } else { b };
                self.eval(chosen)
            }
            Op::Convert(_, a) => self.eval(a).convert(ty),
            Op::Bitcast(_, a) => Scalar::from_bits(ty, self.eval(a).bits()),
            Op::Math(function, ref args) => Scalar::math(function, &self.eval_all(args)),
            Op::Reduce(reducer, ref over, body) => {
                let mut total = reducer.identity(ty);
                self.for_each_point(over, &mut |this| total = total.binary(reducer.combiner(), this.eval(body)));
                total
            }
            Op::Prefix { over, body, count } => {
                let mut total = Scalar::of(ty, 0);
                let count = self.int(count);
                self.count(over.var, count, &mut |this| total = total.binary(Binary::Add, this.eval(body)));
                total
            }
            Op::Exit(of, position) => {
                let Op::Loop(while_loop) = graph.op(of) else { unreachable!("the verifier ties each exit to a loop") };
                let last = self.run(while_loop);
                self.results
                    .0
                    .extend(last.iter().zip(0..).map(|(scalar, position)| ((of, position), (*scalar, self.tick))));
                last[position as usize]
            }
            // An estimate is not worth a routine's time.
            Op::Element(..) if !self.source.is_exact() => Scalar::of(ty, 0),
            Op::Element(of, ref at) => {
                if let (Op::Apply(apply), false) = (graph.op(of), self.tables.contains_key(&of)) {
                    let table = self.apply(apply);
                    self.tables.insert(of, table);
                }
                let at: Vec<usize> = at.iter().map(|subscript| self.int(*subscript) as usize).collect();
                Scalar::from_number(ty, self.tables[&of].at(&at))
            }
            Op::Call(_) => unreachable!("the verifier refuses calls"),
            Op::Const(_) | Op::Var(..) | Op::Input(_) | Op::Trip(_) | Op::Loop(_) | Op::Apply(_) => {
                unreachable!("`eval` answers these")
            }
        }
    }

    fn apply(&mut self, apply: &Apply) -> Table {
        let extents =
            |this: &mut Self, over: &[Range]| over.iter().map(|range| this.int(range.extent).max(0) as usize).collect();
        let table = |(over, element): &(Vec<Range>, Value)| {
            let mut elements = Vec::new();
            self.for_each_point(over, &mut |this| elements.push(this.eval(*element).as_number()));
            Table { extents: extents(self, over), elements }
        };
        let operands = apply.operands.iter().map(table).collect();
        apply.routine.by_definition(apply.rank, operands, extents(self, &apply.result))
    }

    fn run(&mut self, while_loop: &Loop) -> Vec<Scalar> {
        let mut state = self.eval_all(&while_loop.first);
        self.scoped(&while_loop.vars, |this| {
            loop {
                while_loop.vars.iter().zip(&state).for_each(|(var, scalar)| this.bind(*var, *scalar));
                if !this.eval(while_loop.proceed).is_true() || !this.source.is_exact() {
                    return state;
                }
                state = this.eval_all(&while_loop.next);
            }
        })
    }
}
