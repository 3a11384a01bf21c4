//! The CPU's schedule: loops over tiles that stay in cache, with one share of each loop for each thread.
//!
//! Statements are fused into nests, and each nest becomes [`Step`]s. A step touches only its own elements, so
//! threads may share arrays, and arrays may have any alignment.

mod calls;
mod control;
mod folds;
mod fuse;
mod lanes;
mod nest;
mod phases;
mod share;
mod slabs;
mod tile;

pub(crate) use phases::{MIN_SHARED_WORK, schedule};
use rustc_hash::FxHashSet;

use crate::passes::{combine, from_key, is_extremum, opaque, to_key};
use crate::{ArrayId, Binary, Kernel, Op, Range, Reducer, Store, Type, Value, Var};

/// The operands that tell a thread which share is its own, and how many there are.
pub(crate) const PART: u32 = u32::MAX;
pub(crate) const PARTS: u32 = u32::MAX - 1;

/// Variables that run side by side in one vector operation, fastest first, with their extents.
pub(crate) type Lanes = Vec<(Var, i64)>;

/// Expressions here have no reduction, loop or rare branch left in them.
pub(crate) enum Step {
    For {
        var: Var,
        from: Value,
        to: Value,
        body: Vec<Step>,
    },
    While {
        proceed: Value,
        body: Vec<Step>,
    },
    /// Stores the lanes side by side from `start` on. A local array is written from its start.
    Write {
        lanes: Lanes,
        array: ArrayId,
        start: Value,
        value: Value,
    },
    /// Combines the lanes into the one element of a local array.
    Fold {
        lanes: Lanes,
        reducer: Reducer,
        array: ArrayId,
        value: Value,
    },
}

/// What all threads do between two barriers.
pub(crate) struct Phase {
    pub line: u32,
    /// If not, one thread does it all.
    pub is_parallel: bool,
    /// Whether it does so little that optimising its code would never pay.
    pub is_trivial: bool,
    /// Its own work, if it may have fewer parts than the rest of the launch.
    pub work: Option<Value>,
    pub body: Body,
}

pub(crate) enum Body {
    Steps(Vec<Step>),
    /// A custom call, which stores into the last of its arrays.
    Call {
        target: &'static str,
        arrays: Vec<ArrayId>,
        parameters: Vec<Value>,
        /// Which parameters are offsets, and into what.
        offsets: Vec<(usize, ArrayId)>,
    },
}

pub(crate) struct Schedule {
    pub kernel: Kernel,
    pub phases: Vec<Phase>,
    /// Temporaries the size of a tile, which each thread has to itself.
    pub locals: FxHashSet<ArrayId>,
    /// See [`Graph::work`](crate::Graph::work).
    pub work: Value,
    /// The most parts that a launch is expected to have. It works with any number.
    threads: i64,
}

/// Stores with the same ranges, which run one after the other on each tile.
#[derive(Clone)]
struct Nest {
    line: u32,
    over: Vec<Range>,
    items: Vec<Item>,
}

#[derive(Clone)]
struct Item {
    /// Its ranges are the nest's.
    store: Store,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Store,
    /// Into a temporary that only later items read, at the same point, so that it needs no memory.
    Passed,
    /// The values of all points are combined, and stored once.
    Fold(Reducer),
    /// What a long fold is inside its loops: each lane has a total of its own, in a local array.
    Accumulate(Reducer),
}

impl Nest {
    fn of(line: u32, store: Store) -> Self {
        Self { line, over: store.over.clone(), items: vec![Item { store, kind: Kind::Store }] }
    }
}

fn values_mut(items: &mut [Item]) -> Vec<&mut Value> {
    items.iter_mut().flat_map(|item| item.store.values_mut()).collect()
}

fn values(items: &[Item]) -> Vec<Value> {
    items.iter().flat_map(|item| item.store.values()).collect()
}

/// Writes the steps of one phase.
struct Builder<'a> {
    kernel: &'a mut Kernel,
    locals: &'a mut FxHashSet<ArrayId>,
    steps: Vec<Step>,
    threads: i64,
}

impl Builder<'_> {
    fn block(&mut self, build: impl FnOnce(&mut Self)) -> Vec<Step> {
        let outer = std::mem::take(&mut self.steps);
        build(self);
        std::mem::replace(&mut self.steps, outer)
    }

    /// Runs `body` for each index in `from..to`.
    fn repeat(&mut self, (from, to): (Value, Value), body: impl FnOnce(&mut Self, Value)) {
        let graph = &mut self.kernel.graph;
        match graph.as_int(from).zip(graph.as_int(to)).map(|(from, to)| to - from) {
            Some(..1) => {}
            Some(1) => body(self, from),
            _ => {
                let var = graph.fresh_var();
                let index = graph.index(var);
                let body = self.block(|this| body(this, index));
                self.steps.push(Step::For { var, from, to, body });
            }
        }
    }

    fn when(&mut self, condition: Value, body: impl FnOnce(&mut Self)) {
        let trips = (self.kernel.graph.int(0), self.kernel.graph.convert(Type::I64, condition));
        self.repeat(trips, |this, _| body(this));
    }

    /// All of `0..count`, or this thread's share of it.
    fn span(&mut self, count: Value, is_shared: bool) -> (Value, Value) {
        if is_shared { self.kernel.graph.share(count) } else { (self.kernel.graph.int(0), count) }
    }

    /// Puts `value` in a new local array, and returns the load that reads it back.
    fn local(&mut self, lanes: &Lanes, value: Value) -> Value {
        let over: Vec<Range> = lanes.iter().map(|&(var, n)| Range { var, extent: self.kernel.graph.int(n) }).collect();
        let ty = self.kernel.graph.ty(value);
        assert!(!ty.is_complex(), "a local has one unit for each lane");
        let (array, address) = self.kernel.flat_temporary(&over, ty);
        self.locals.insert(array);
        let load = self.kernel.graph.insert(Op::Load(array, ty, vec![address]));
        self.assign(lanes, load, value);
        load
    }

    fn array_of(&self, local: Value) -> ArrayId {
        let Op::Load(array, ..) = self.kernel.graph.op(local) else { unreachable!("a local is named by its load") };
        *array
    }

    fn assign(&mut self, lanes: &Lanes, local: Value, value: Value) {
        let (array, start) = (self.array_of(local), self.kernel.graph.int(0));
        self.steps.push(Step::Write { lanes: lanes.clone(), array, start, value });
    }

    fn fold_into(&mut self, lanes: &Lanes, reducer: Reducer, total: Value, mut value: Value) {
        let (ty, graph) = (self.kernel.graph.ty(value), &mut self.kernel.graph);
        if !lanes.is_empty() && is_extremum(graph, reducer, value) {
            let keys = to_key(graph, reducer, value);
            let best = self.fold(lanes, reducer, keys);
            value = from_key(&mut self.kernel.graph, ty, best);
        } else if !lanes.is_empty() && ty == Type::Bool {
            // Packing the lanes of a comparison into bytes costs more than the comparison.
            let wide = graph.convert(Type::I32, value);
            let wide = self.fold(lanes, reducer, wide);
            let lowest = self.kernel.graph.with(wide, Binary::And, 1);
            value = self.kernel.graph.convert(ty, lowest);
        } else if !lanes.is_empty() {
            // LLVM would make a branch of a minimum with its own identity, and then not vectorise it.
            if let (Reducer::Min | Reducer::Max, &Op::Select(counts, term, none)) = (reducer, graph.op(value)) {
                let none = opaque(graph, none);
                value = graph.select(counts, term, none);
            }
            return self.steps.push(Step::Fold { lanes: lanes.clone(), reducer, array: self.array_of(total), value });
        }
        let combined = combine(&mut self.kernel.graph, reducer, total, value);
        self.assign(&Vec::new(), total, combined);
    }

    /// The lanes combined into a scalar.
    fn fold(&mut self, lanes: &Lanes, reducer: Reducer, value: Value) -> Value {
        let identity = self.kernel.graph.constant(reducer.identity(self.kernel.graph.ty(value)));
        let total = self.local(&Vec::new(), identity);
        self.fold_into(lanes, reducer, total, value);
        total
    }

    fn varies(&self, lanes: &Lanes, value: Value) -> bool {
        lanes.iter().any(|(var, _)| self.kernel.graph.uses(value, *var))
    }

    fn substituted(&mut self, items: &[Item], bindings: &[(Var, Value)]) -> Vec<Item> {
        let mut items = items.to_vec();
        values_mut(&mut items).into_iter().for_each(|value| *value = self.kernel.graph.substitute(*value, bindings));
        items
    }
}

impl crate::Graph {
    /// This thread's share of `0..count`.
    fn share(&mut self, count: Value) -> (Value, Value) {
        let [part, parts] = [PART, PARTS].map(|operand| self.insert(Op::Operand(operand)));
        let bound = |next| {
            let part = self.with(part, Binary::Add, next);
            let scaled = self.mul(part, count);
            self.div(scaled, parts)
        };
        [0, 1].map(bound).into()
    }
}
