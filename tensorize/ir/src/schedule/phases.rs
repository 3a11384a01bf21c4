//! From a specialised kernel to phases: runs the passes, fuses, and decides where threads must meet.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::fuse::{self, Task, Way};
use super::{Body, Builder, Item, Kind, Nest, PART, PARTS, Phase, Schedule, Step, slabs};
use crate::math::Flavour;
use crate::passes::{self, Gemm, Isolated, Rolling};
use crate::{Action, Binary, Compare, Kernel, Op, Range, Store, Type, Value};

/// Below this much work, waking other threads costs more than they save.
pub(crate) const MIN_SHARED_WORK: f64 = 200_000.0;

pub(crate) fn schedule(mut kernel: Kernel, threads: i64) -> Schedule {
    passes::TILED.iter().for_each(|(_, pass)| pass(&mut kernel));
    let (mut tasks, mut work) = (Vec::new(), kernel.graph.real(Type::F64, 0.0));
    for statement in std::mem::take(&mut kernel.statements) {
        if let Action::Store(store) = statement.action {
            let own = kernel.graph.work(&store.over, &store.values());
            work = kernel.graph.add(work, own);
            add_tasks(&mut kernel, &mut tasks, statement.line, store);
        }
    }
    fuse::sink(&mut kernel, &mut tasks);
    fuse::pass_temporaries(&kernel, &mut tasks);
    let mut schedule = Schedule { kernel, phases: Vec::new(), locals: FxHashSet::default(), work, threads };
    let mut tasks =
        tasks.into_iter().filter(|task| !matches!(task, Task::Nest(nest) if nest.items.is_empty())).peekable();
    while let Some(task) = tasks.next() {
        match task {
            Task::Nest(nest) => {
                let mut nests = vec![nest];
                while let Some(Task::Nest(next)) = tasks.next_if(
                    |task| matches!(task, Task::Nest(next) if slabs::joins(&schedule.kernel, &nests, next, threads)),
                ) {
                    nests.push(next);
                }
                match <[Nest; 1]>::try_from(nests) {
                    Ok([nest]) => schedule.add_nest(nest),
                    Err(nests) => schedule.add(nests[0].line, Size::Shared, |builder| builder.slabs(&nests)),
                }
            }
            Task::Alone(line, _, Way::Gemm(gemm)) => schedule.add_gemm(line, *gemm),
            Task::Alone(line, _, Way::Routine(isolated)) => schedule.add_routine(line, isolated),
            Task::Alone(line, store, Way::Rolling(rolling)) => schedule.add_rolling(line, store, &rolling),
            Task::Alone(line, store, Way::Scan) => schedule.add(line, Size::Serial, |builder| builder.scan(&store)),
        }
    }
    schedule
}

#[derive(Clone, Copy, PartialEq)]
enum Size {
    /// Less than a launch, even unoptimised.
    Trivial,
    Serial,
    Shared,
}

impl Size {
    fn of(kernel: &mut Kernel, over: &[Range], roots: &[Value]) -> Self {
        const MAX_TRIVIAL_WORK: f64 = 2000.0;
        const TYPICAL_PARTS: i64 = 16;
        let work = kernel.graph.work(over, roots);
        let work = kernel.graph.rewrite(work, |graph, _, op| {
            if op == Op::Operand(PARTS) { graph.int(TYPICAL_PARTS) } else { graph.insert(op) }
        });
        match kernel.graph.as_const(work).map_or(f64::INFINITY, |work| work.as_f64()) {
            ..MAX_TRIVIAL_WORK => Self::Trivial,
            work if work < MIN_SHARED_WORK / 4.0 => Self::Serial,
            _ => Self::Shared,
        }
    }
}

fn add_tasks(kernel: &mut Kernel, tasks: &mut Vec<Task>, line: u32, mut store: Store) {
    if let Some(isolated) = Isolated::of(kernel, &store) {
        return tasks.push(Task::Alone(line, store, Way::Routine(isolated)));
    } else if let Some(gemm) = Gemm::of(kernel, &store) {
        return tasks.push(Task::Alone(line, store, Way::Gemm(Box::new(gemm))));
    }
    let rolling = Rolling::of(kernel, &store);
    passes::lower(kernel, &store.over.clone(), &mut store.values_mut(), Flavour::Vector);
    if let Some(rolling) = rolling {
        return tasks.push(Task::Alone(line, store, Way::Rolling(rolling)));
    } else if matches!(kernel.graph.op(store.value), Op::Prefix { .. }) {
        return tasks.push(Task::Alone(line, store, Way::Scan));
    }
    if store.over.is_empty() {
        // Each thread reduces its share, and this statement is left to combine the shares.
        let usual = kernel.graph.usual(store.values());
        kernel.rewrite_all(&mut store.values_mut(), |kernel, old, op| {
            let value = kernel.graph.insert(op.clone());
            let Op::Reduce(reducer, over, body) = op else { return value };
            if !usual.contains(&old)
                || !kernel.graph.free(value).is_empty()
                || Size::of(kernel, &[], &[value]) != Size::Shared
            {
                return value;
            }
            let [part, parts] = [PART, PARTS].map(|operand| kernel.graph.insert(Op::Operand(operand)));
            let (shares, ty) = (kernel.graph.range(parts), kernel.graph.ty(body));
            let (array, address) = kernel.flat_temporary(&[shares], ty);
            fuse::place(
                kernel,
                tasks,
                line,
                Item { store: Store::new(over, array, vec![part], body), kind: Kind::Fold(reducer) },
            );
            let share = kernel.graph.insert(Op::Load(array, ty, vec![address]));
            kernel.graph.reduce(reducer, &[shares], share)
        });
    }
    fuse::place(kernel, tasks, line, Item { store, kind: Kind::Store });
}

impl Schedule {
    fn add(&mut self, line: u32, size: Size, build: impl FnOnce(&mut Builder)) {
        let (is_parallel, is_trivial) = (size == Size::Shared, size == Size::Trivial);
        let mut builder =
            Builder { kernel: &mut self.kernel, locals: &mut self.locals, steps: Vec::new(), threads: self.threads };
        build(&mut builder);
        match self.phases.last_mut() {
            Some(Phase { is_parallel: false, is_trivial: all_trivial, body: Body::Steps(steps), .. })
                if !is_parallel =>
            {
                *all_trivial &= is_trivial;
                steps.extend(builder.steps);
            }
            _ => {
                self.phases.push(Phase { line, is_parallel, is_trivial, work: None, body: Body::Steps(builder.steps) })
            }
        }
    }

    fn add_nest(&mut self, nest: Nest) {
        let folds = nest.items.iter().any(|item| matches!(item.kind, Kind::Fold(_)));
        let size = match Size::of(&mut self.kernel, &nest.over, &super::values(&nest.items)) {
            _ if folds => Size::Shared,
            Size::Shared if nest.over.is_empty() => Size::Serial,
            size => size,
        };
        let values = super::values(&nest.items);
        let counts_parts = self.kernel.graph.operands(self.kernel.graph.reachable(values.clone())).contains(&PARTS);
        let work =
            (size == Size::Shared && !folds && !counts_parts).then(|| self.kernel.graph.work(&nest.over, &values));
        self.add(nest.line, size, |builder| builder.nest(nest, size == Size::Shared));
        self.phases.last_mut().into_iter().for_each(|phase| phase.work = work);
    }

    /// Each thread has three chunks of scratch: its first, which a neighbour may still need unchanged in memory, and
    /// a ring of two. First and last chunks are stored after a barrier, and so are the points left over at the end.
    fn add_rolling(&mut self, line: u32, store: Store, rolling: &Rolling) {
        let (ty, kernel) = (self.kernel.graph.ty(store.value), &mut self.kernel);
        let slowest = store.over.len() - 1;
        // The store on `count` points of the slowest range, from `first` on.
        let piece = |kernel: &mut Kernel, first: Value, count: i64| {
            let mut piece = store.clone();
            piece.over[slowest].extent = kernel.graph.int(count);
            let index = kernel.graph.index(piece.over[slowest].var);
            let binding = [(piece.over[slowest].var, kernel.graph.add(index, first))];
            piece.values_mut().into_iter().for_each(|value| *value = kernel.graph.substitute(*value, &binding));
            piece
        };
        let (chunks, left_over) = (rolling.extent / rolling.chunk, rolling.extent % rolling.chunk);
        let [part, parts] = [PART, PARTS].map(|operand| kernel.graph.insert(Op::Operand(operand)));
        let (three, zero, count) = (kernel.graph.int(3), kernel.graph.int(0), kernel.graph.int(chunks));
        let (slots, threads) = (kernel.graph.range(three), kernel.graph.range(parts));
        let layout = piece(kernel, zero, rolling.chunk).over.into_iter().chain([slots, threads]).collect_vec();
        let (ring, address) = kernel.flat_temporary(&layout, ty);
        let (from, to) = kernel.graph.share(count);
        // The two halves of a chunk's update: into the ring, and out of it.
        let halves = |kernel: &mut Kernel, chunk: Value| {
            let graph = &mut kernel.graph;
            let (is_later, parity) = (graph.compare(Compare::Gt, chunk, from), graph.with(chunk, Binary::And, 1));
            let later_slot = graph.with(parity, Binary::Add, 1);
            let slot = graph.select(is_later, later_slot, zero);
            let address = graph.substitute(address, &[(slots.var, slot), (threads.var, part)]);
            let first = graph.with(chunk, Binary::Mul, rolling.chunk);
            let piece = piece(kernel, first, rolling.chunk);
            let compute = Store::new(piece.over.clone(), ring, vec![address], piece.value);
            (compute, Store { value: kernel.graph.insert(Op::Load(ring, ty, vec![address])), ..piece })
        };
        let tail = (left_over > 0).then(|| {
            let first = kernel.graph.int(chunks * rolling.chunk);
            let piece = piece(kernel, first, left_over);
            let (compute, value) = kernel.keep(&piece.over, piece.value);
            (compute, Store { value, ..piece })
        });
        let (compute_tail, store_tail) = tail.unzip();
        let copy = |builder: &mut Builder, mut store: Store, is_shared| {
            passes::lower(builder.kernel, &store.over.clone(), &mut store.values_mut(), Flavour::Vector);
            builder.nest(Nest::of(line, store), is_shared);
        };
        self.add(line, Size::Shared, |builder| {
            compute_tail.into_iter().for_each(|store| builder.nest(Nest::of(line, store), true));
            builder.repeat((from, to), |builder, chunk| {
                let (compute, _) = halves(builder.kernel, chunk);
                builder.nest(Nest::of(line, compute), false);
                let previous = builder.kernel.graph.with(chunk, Binary::Sub, 1);
                let is_inside = builder.kernel.graph.compare(Compare::Gt, previous, from);
                let (_, store) = halves(builder.kernel, previous);
                builder.when(is_inside, |builder| copy(builder, store, false));
            });
        });
        self.add(line, Size::Shared, |builder| {
            store_tail.into_iter().for_each(|store| copy(builder, store, true));
            let owned = builder.kernel.graph.sub(to, from);
            let edges = builder.kernel.graph.with(owned, Binary::Min, 2);
            builder.repeat((zero, edges), |builder, edge| {
                let graph = &mut builder.kernel.graph;
                let (is_first, last) = (graph.compare(Compare::Eq, edge, zero), graph.with(to, Binary::Sub, 1));
                let chunk = graph.select(is_first, from, last);
                let (_, store) = halves(builder.kernel, chunk);
                copy(builder, store, false);
            });
        });
    }
}

impl Builder<'_> {
    /// Stores every prefix of a sum, from the empty one on.
    fn scan(&mut self, store: &Store) {
        let graph = &mut self.kernel.graph;
        let Op::Prefix { over, body, .. } = *graph.op(store.value) else { unreachable!("a scan stores a prefix") };
        let (zero, nothing, scalar) = (graph.int(0), graph.number(graph.ty(body), 0), Vec::new());
        let total = self.local(&scalar, nothing);
        let write = |this: &mut Self, count| {
            let start = this.kernel.graph.substitute(store.subscripts[0], &[(store.over[0].var, count)]);
            this.steps.push(Step::Write { lanes: Vec::new(), array: store.array, start, value: total });
        };
        self.repeat((zero, over.extent), |this, position| {
            write(this, position);
            let term = this.kernel.graph.substitute(body, &[(over.var, position)]);
            let term = this.plain(&scalar, term);
            let sum = this.kernel.graph.add(total, term);
            this.assign(&scalar, total, sum);
        });
        write(self, over.extent);
    }
}
