//! Puts tasks into phases, which decides where threads must meet.

use fxla_ir::{Action, FlatKernel, Input, Op, Store, Type, Value};
use fxla_passes::fuse;
use fxla_passes::nests::{ItemKind, Nest, values};

use super::builder::Builder;
use super::tasks::{Method, Task, Workload, add_tasks};
use super::{calls, forward, slabs, uncached};
use crate::schedule::{Body, Phase, Schedule, Step};

/// Turns the kernel's statements into tasks, and estimates their operations.
pub(super) fn tasks(kernel: &mut FlatKernel) -> (Vec<Task>, Value) {
    let mut tasks = Vec::new();
    let mut work = kernel.graph.real(Type::F64, 0.0);
    for statement in std::mem::take(&mut kernel.statements) {
        if let Action::Store(store) = statement.action {
            let own = kernel.graph.work(&store.over, &store.values());
            work = kernel.graph.add(work, own);
            add_tasks(kernel, &mut tasks, statement.line, store);
        }
    }
    fuse::sink(kernel, &mut tasks);
    fuse::pass_temporaries(kernel, &mut tasks);
    for task in &mut tasks {
        if let Task::Nest(nest) = task {
            forward::forward(kernel, nest);
        }
    }
    tasks.retain(|task| !matches!(task, Task::Nest(nest) if nest.items.is_empty()));
    (tasks, work)
}

/// What runs in one pass over memory.
pub(super) enum Pass {
    /// One nest, or several that take turns on slabs.
    Nests(Vec<Nest>),
    Alone(u32, Store, Method),
}

pub(super) fn passes(kernel: &FlatKernel, tasks: Vec<Task>, threads: i64) -> Vec<Pass> {
    let mut passes = Vec::new();
    for task in tasks {
        match (task, passes.last_mut()) {
            (Task::Nest(next), Some(Pass::Nests(nests))) if slabs::joins(kernel, nests, &next, threads) => {
                nests.push(next)
            }
            (Task::Nest(nest), _) => passes.push(Pass::Nests(vec![nest])),
            (Task::Alone(line, store, method), _) => passes.push(Pass::Alone(line, store, method)),
        }
    }
    passes
}

/// A schedule while it is being built.
pub(super) struct Phases {
    /// Holds the arrays and the expressions. Its statements have become tasks.
    kernel: FlatKernel,
    phases: Vec<Phase>,
    threads: i64,
}

impl Phases {
    pub fn new(kernel: FlatKernel, threads: i64) -> Self {
        Self { kernel, phases: Vec::new(), threads }
    }

    pub fn finish(self, work: Value) -> Schedule {
        let Self { kernel: FlatKernel { procedure, arrays, graph, .. }, phases, .. } = self;
        Schedule { procedure, arrays, graph, phases, work }
    }

    fn builder(&mut self) -> Builder<'_> {
        Builder { kernel: &mut self.kernel, steps: Vec::new(), threads: self.threads }
    }

    /// Adds the steps that `build` writes as a phase. Steps for one thread join the previous phase, if that also has
    /// one thread.
    pub fn add(&mut self, line: u32, workload: Workload, build: impl FnOnce(&mut Builder)) {
        let is_parallel = workload == Workload::Shared;
        let is_trivial = workload == Workload::Trivial;
        let new = self.builder().block(build);
        match self.phases.last_mut() {
            Some(Phase { is_parallel: false, is_trivial: all_trivial, body: Body::Steps(steps), .. })
                if !is_parallel =>
            {
                *all_trivial &= is_trivial;
                steps.extend(new);
            }
            _ => self.phases.push(Phase { line, is_parallel, is_trivial, work: None, body: Body::Steps(new) }),
        }
    }

    pub fn add_pass(&mut self, pass: Pass) {
        match pass {
            Pass::Nests(mut nests) => {
                uncached::propose(&self.kernel, &mut nests, self.threads);
                match <[Nest; 1]>::try_from(nests) {
                    Ok([nest]) => self.add_nest(nest),
                    Err(nests) => self.add(nests[0].line, Workload::Shared, |builder| builder.slabs(&nests)),
                }
            }
            Pass::Alone(line, _, Method::Gemm(gemm)) => self.phases.push(calls::product(&mut self.kernel, line, *gemm)),
            Pass::Alone(line, _, Method::Routine(isolated)) => {
                self.phases.push(calls::routine(&mut self.kernel.graph, line, isolated));
            }
            Pass::Alone(line, store, Method::Rolling(rolling)) => {
                for steps in self.builder().rolling_update(line, store, &rolling) {
                    self.add(line, Workload::Shared, |builder| builder.steps = steps);
                }
            }
            Pass::Alone(line, store, Method::Scan) => self.add(line, Workload::Serial, |builder| builder.scan(&store)),
        }
    }

    pub fn add_nest(&mut self, nest: Nest) {
        let folds = nest.items.iter().any(|item| matches!(item.kind, ItemKind::Fold(_)));
        let workload = match Workload::of(&mut self.kernel, &nest.over, &values(&nest.items)) {
            _ if folds => Workload::Shared,
            Workload::Shared if nest.over.is_empty() => Workload::Serial,
            workload => workload,
        };
        let values = values(&nest.items);
        let counts_parts = self.kernel.graph.inputs(values.clone()).contains(&Input::Parts);
        let work = (workload == Workload::Shared && !folds && !counts_parts)
            .then(|| self.kernel.graph.work(&nest.over, &values));
        self.add(nest.line, workload, |builder| builder.nest(nest, workload == Workload::Shared));
        self.phases.last_mut().into_iter().for_each(|phase| phase.work = work);
    }
}

impl Builder<'_> {
    /// Stores every prefix of a sum, from the empty one on.
    fn scan(&mut self, store: &Store) {
        let graph = &mut self.kernel.graph;
        let Op::Prefix { over, body, .. } = *graph.op(store.value) else { unreachable!("a scan stores a prefix") };
        let zero = graph.int(0);
        let nothing = graph.number(graph.ty(body), 0);
        let scalar = Vec::new();
        let total = self.local(&scalar, nothing);
        let write = |this: &mut Self, count| {
            let start = this.kernel.graph.substitute(store.subscripts[0], &[(store.over[0].var, count)]);
            this.steps.push(Step::Write { lanes: Vec::new(), array: store.array, start, value: total });
        };
        self.repeat((zero, over.extent), |this, position| {
            write(this, position);
            let term = this.kernel.graph.substitute(body, &[(over.var, position)]);
            let term = this.straight_line(&scalar, term);
            let sum = this.kernel.graph.add(total, term);
            this.assign(&scalar, total, sum);
        });
        write(self, over.extent);
    }
}
