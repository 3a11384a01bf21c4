//! A schedule's phases as modules that each thread launches on the program's own memory.
//!
//! Each step is one explicit fusion, and each depends on the one before. That leaves XLA no choice of order, and so
//! no reason to copy an array: a copy written back would race with the other threads.

use itertools::Itertools;

use super::expression::{Emitter, Inputs, Term};
use super::module::{Entry, module};
use super::writer::{Tensor, Writer};
use crate::evaluate::{Evaluator, Operands};
use crate::schedule::{Body, Lanes, MIN_SHARED_WORK, PART, PARTS, Phase, Schedule, Step, schedule};
use crate::{ArrayId, Kernel, Op, Storage, Type, Value};

/// The length that every array is declared to have. XLA touches only the elements that a step names, so one
/// executable serves any length, and no slice is ever clamped.
pub const TILED_LENGTH: i64 = 1 << 44;

/// The bytes by which every array is declared to start early. Nothing touches them.
pub const TILED_MARGIN: i64 = 64;

/// The operand that gives the position of array 0's first element; later arrays' count down from it.
const FIRST_START: u32 = PARTS - 1;

pub struct Tiled {
    pub phases: Vec<TiledPhase>,
    kernel: Kernel,
    work: Value,
}

/// A module that takes some words and then the arrays, and returns those that it stores, in their own memory.
pub struct TiledPhase {
    pub stablehlo: String,
    /// If not, it is launched once, as part zero.
    pub is_parallel: bool,
    work: Option<Value>,
    /// Whether optimising its code would never pay.
    pub is_trivial: bool,
    /// Expressions in operands alone.
    words: Vec<Value>,
    /// Each with its type, and whether it is stored.
    pub arrays: Vec<(ArrayId, Type, bool)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Stage(u32),
    Part,
    Parts,
    /// How many elements into its parameter an array starts.
    Start(ArrayId, Type),
}

impl Tiled {
    /// Loops are cut so that they share evenly among `threads`.
    pub fn new(kernel: Kernel, threads: usize) -> Self {
        let mut schedule = schedule(kernel, threads as i64);
        let phases = std::mem::take(&mut schedule.phases).into_iter().map(|phase| write_phase(&mut schedule, phase));
        let phases = phases.filter(|phase| phase.arrays.iter().any(|(.., is_stored)| *is_stored)).collect();
        Self { phases, kernel: schedule.kernel, work: schedule.work }
    }

    /// The kernel's variables, in order.
    pub fn variables(&self) -> impl Iterator<Item = ArrayId> {
        self.kernel.variables()
    }

    /// How many of `threads` a launch should use.
    pub fn parts(&self, operands: &[i64], threads: usize) -> usize {
        self.parts_for(self.work, operands, threads)
    }

    /// How many of the launch's `parts` one phase should be told that there are.
    pub fn parts_of(&self, phase: &TiledPhase, operands: &[i64], parts: usize) -> usize {
        phase
            .work
            .filter(|_| parts > 1 && self.phases.len() > 1)
            .map_or(parts, |work| self.parts_for(work, operands, parts))
    }

    fn parts_for(&self, work: Value, operands: &[i64], most: usize) -> usize {
        let work = self.sizes(operands, 1).eval(work).as_f64();
        ((2.0 * work / MIN_SHARED_WORK) as usize).clamp(1, most)
    }

    /// What a phase takes as its first parameter.
    pub fn words(&self, phase: &TiledPhase, given: impl Fn(Operand) -> i64) -> impl ExactSizeIterator<Item = i64> {
        let mut values = Evaluator::new(&self.kernel.graph, Operands(move |position| given(self.operand(position))));
        phase.words.iter().map(move |word| values.int(*word))
    }

    fn operand(&self, position: u32) -> Operand {
        match position {
            PART => Operand::Part,
            PARTS => Operand::Parts,
            _ if position > u32::MAX / 2 => {
                let array = ArrayId(FIRST_START - position);
                Operand::Start(array, self.kernel.array(array).element)
            }
            _ => Operand::Stage(position),
        }
    }

    /// Evaluates sizes, which depend on a stage's operands and on the number of parts.
    fn sizes(&self, operands: &[i64], parts: usize) -> Evaluator<'_, Operands<impl Fn(u32) -> i64>> {
        let operand = move |position| if position == PARTS { parts as i64 } else { operands[position as usize] };
        Evaluator::new(&self.kernel.graph, Operands(operand))
    }

    /// The temporaries that a launch must provide, with their sizes in bytes and the phases that use them.
    pub fn scratch(&self, operands: &[i64], parts: usize) -> Vec<(ArrayId, usize, std::ops::RangeInclusive<usize>)> {
        let mut sizes = self.sizes(operands, parts);
        let used = self.phases.iter().flat_map(|phase| &phase.arrays).map(|(id, ..)| *id);
        let temporaries = used.filter(|id| self.kernel.array(*id).storage == Storage::Temporary).sorted().dedup();
        let describe = |id| {
            let array = self.kernel.array(id);
            let mut users = self.phases.iter().positions(|phase| phase.arrays.iter().any(|(used, ..)| *used == id));
            let first = users.next().unwrap_or(0);
            (
                id,
                (sizes.int(array.extents[0]) as usize).saturating_mul(array.element.bytes()),
                first..=users.next_back().unwrap_or(first),
            )
        };
        temporaries.map(describe).collect()
    }
}

impl Step {
    fn values_mut(&mut self) -> Vec<&mut Value> {
        let (mut own, body) = match self {
            Step::For { from, to, body, .. } => (vec![from, to], &mut body[..]),
            Step::While { proceed, body } => (vec![proceed], &mut body[..]),
            Step::Write { start, value, .. } => (vec![start, value], &mut [][..]),
            Step::Fold { value, .. } => (vec![value], &mut [][..]),
        };
        own.extend(body.iter_mut().flat_map(Step::values_mut));
        own
    }
}

fn stored(steps: &[Step]) -> Vec<ArrayId> {
    let of = |step: &Step| match step {
        Step::For { body, .. } | Step::While { body, .. } => stored(body),
        Step::Write { array, .. } | Step::Fold { array, .. } => vec![*array],
    };
    steps.iter().flat_map(of).sorted().dedup().collect()
}

fn write_phase(schedule: &mut Schedule, mut phase: Phase) -> TiledPhase {
    let Schedule { kernel, locals, .. } = schedule;
    let Kernel { graph, arrays: declared, procedure, .. } = kernel;
    let storage = |id: &ArrayId| &declared[id.0 as usize].storage;
    let (mut roots, passed, mut stores) = match &mut phase.body {
        Body::Call { arrays, parameters, .. } => {
            (parameters.iter_mut().collect_vec(), arrays.clone(), arrays[arrays.len() - 1..].to_vec())
        }
        Body::Steps(steps) => {
            let stores = stored(steps);
            (steps.iter_mut().flat_map(Step::values_mut).collect(), stores.clone(), stores)
        }
    };
    stores.retain(|id| !locals.contains(id));
    let start = |graph: &mut crate::Graph, id: ArrayId| match storage(&id) {
        Storage::Variable | Storage::Dummy | Storage::Shared => graph.insert(Op::Operand(FIRST_START - id.0)),
        Storage::Temporary if !locals.contains(&id) => graph.int(margin(declared[id.0 as usize].element)),
        _ => graph.int(0),
    };
    graph.rewrite_all(&mut roots, |graph, _, mut op| {
        if let Op::Load(id, _, address) = &mut op {
            let start = start(graph, *id);
            address[0] = graph.add(address[0], start);
        }
        graph.insert(op)
    });
    let roots = roots.into_iter().map(|root| *root).collect_vec();
    let used =
        graph.loads(roots.clone()).into_iter().map(|(_, id, _)| id).chain(passed).filter(|id| !locals.contains(id));
    let (tables, used): (Vec<ArrayId>, Vec<ArrayId>) =
        used.sorted().dedup().partition(|id| matches!(storage(id), Storage::Table(_)));
    let starts = (0..declared.len() as u32).map(|id| start(graph, ArrayId(id))).collect_vec();
    let zero = graph.insert(Op::Operand(0));
    let operands = graph
        .operands(graph.reachable(roots.into_iter().chain(used.iter().map(|id| starts[id.0 as usize])).chain([zero])));

    let mut words = operands.iter().map(|operand| graph.insert(Op::Operand(*operand))).collect_vec();
    if let Body::Call { parameters, offsets, .. } = &mut phase.body {
        offsets.iter().for_each(|&(at, array)| parameters[at] = graph.add(parameters[at], starts[array.0 as usize]));
        // With nothing else to compute, XLA generates no code, and is sure to stay on the calling thread.
        if graph.loads(parameters.clone()).is_empty() {
            words = std::mem::take(parameters);
        }
    }

    let mut out = Writer::default();
    let mut parameters = vec![out.fresh(Type::I64, &[words.len() as i64])];
    parameters.extend(used.iter().map(|id| out.fresh(declared[id.0 as usize].element, &[TILED_LENGTH])));
    let mut inputs = Inputs { operands: Some((parameters[0].clone(), operands.clone())), ..Inputs::default() };
    inputs.arrays.extend(used.iter().copied().zip(parameters[1..].iter().cloned()));
    for id in tables {
        if let Storage::Table(values) = storage(&id) {
            inputs.arrays.insert(id, out.constants(declared[id.0 as usize].element, values, &[values.len() as i64]));
        }
    }
    let mut loops = Loops { graph, out, inputs, starts, stores: &stores, previous: None };
    match &phase.body {
        Body::Steps(steps) => {
            let word = loops.out.element(&parameters[0], 0);
            let first = loops.out.op("func.call", &[&word], "{callee = @stay_on_this_thread}", Type::I64, &[]);
            // XLA aborts if a small call has a parameter that nothing uses.
            let outer = loops.out.open_fusion();
            let first = after(&mut loops.out, &parameters, &first);
            loops.previous = Some(loops.out.close_fusion(outer, &first));
            loops.steps(steps);
        }
        Body::Call { target, arrays, parameters: computed, .. } => {
            let given = if computed.is_empty() { parameters[0].clone() } else { loops.vector(computed) };
            loops.call(target, &given, arrays);
        }
    }
    let results = stores.iter().map(|id| loops.inputs.arrays[id].clone()).collect_vec();
    let is_stored = [false].into_iter().chain(used.iter().map(|id| stores.contains(id)));
    let entry = match phase.body {
        Body::Steps(_) => {
            Entry::OneKernel { helpers: include_str!("stay_on_this_thread.mlir"), may_ignore: Vec::new() }
        }
        Body::Call { .. } => Entry::Plain,
    };
    let name = super::module_name(phase.line, procedure);
    let stablehlo = module(loops.out, &name, &parameters.into_iter().zip(is_stored).collect_vec(), &results, entry);
    let arrays = used.iter().map(|id| (*id, declared[id.0 as usize].element, stores.contains(id))).collect();
    TiledPhase {
        stablehlo,
        is_parallel: phase.is_parallel,
        is_trivial: phase.is_trivial,
        work: phase.work,
        words,
        arrays,
    }
}

struct Loops<'a> {
    graph: &'a mut crate::Graph,
    out: Writer,
    inputs: Inputs,
    /// For each array, where it starts in its parameter.
    starts: Vec<Value>,
    /// The parameters that the phase stores.
    stores: &'a [ArrayId],
    /// The result of the step before.
    previous: Option<Tensor>,
}

impl Loops<'_> {
    /// One loop over the lanes. `finish` turns the tile of `value` into the loop's result.
    fn fusion(&mut self, lanes: &Lanes, value: Value, finish: impl FnOnce(&mut Emitter, Tensor) -> Tensor) -> Tensor {
        let outer = self.out.open_fusion();
        let mut emitter = Emitter::new(self.graph, &mut self.out, &mut self.inputs, lanes.clone());
        let tile = emitter.over(value, &emitter.axes_where(|_| true));
        // XLA also refuses a fusion that has lost the use of a parameter to constant folding.
        let needed = emitter.out.captured().into_iter().chain(self.previous.take()).unique().collect_vec();
        let tile = after(emitter.out, &needed, &tile);
        let result = finish(&mut emitter, tile);
        self.previous = Some(self.out.close_fusion(outer, &result));
        self.previous.clone().expect("just set")
    }

    fn scalar(&mut self, value: Value) -> Tensor {
        self.fusion(&Vec::new(), value, |_, scalar| scalar)
    }

    fn steps(&mut self, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Write { lanes, array, start, value } if self.is_partial(*array, lanes) => {
                    let start = self.graph.add(*start, self.starts[array.0 as usize]);
                    let stored = self.fusion(lanes, *value, |emitter, tile| {
                        let flat = emitter.inputs.arrays[array].clone();
                        let start = emitter.position(&flat, start).tensor;
                        let run = emitter.out.reshape(&tile, &[tile.elements()]);
                        emitter.out.op("dynamic_update_slice", &[&flat, &run, &start], "", flat.ty, &flat.shape)
                    });
                    self.inputs.arrays.insert(*array, stored);
                }
                Step::Write { lanes, array, value, .. } => {
                    let tile = self.fusion(lanes, *value, |_, tile| tile);
                    self.set_local(*array, &tile);
                }
                Step::Fold { lanes, reducer, array, value } => {
                    let total = self.fusion(lanes, *value, |emitter, tile| {
                        let so_far = emitter.out.element(&emitter.inputs.arrays[array].clone(), 0);
                        emitter.fold(*reducer, &tile, &so_far, &(0..lanes.len()).collect_vec())
                    });
                    self.set_local(*array, &total);
                }
                Step::For { var, from, to, body } => {
                    let (limit, first) = (self.scalar(*to), self.scalar(*from));
                    let proceed = |this: &mut Self, index: &Tensor| this.out.compare("LT", index, &limit);
                    self.repeat(first, body, proceed, |this, index| {
                        this.inputs.bound.insert(*var, Term::scalar(index.clone()));
                        this.steps(body);
                        let index = this.graph.index(*var);
                        let next = this.graph.with(index, crate::Binary::Add, 1);
                        this.scalar(next)
                    });
                }
                Step::While { proceed, body } => {
                    let first = self.scalar(*proceed);
                    self.repeat(
                        first,
                        body,
                        |_, proceeds| proceeds.clone(),
                        |this, _| {
                            this.steps(body);
                            this.scalar(*proceed)
                        },
                    );
                }
            }
        }
    }

    fn is_partial(&self, array: ArrayId, lanes: &Lanes) -> bool {
        self.inputs
            .arrays
            .get(&array)
            .is_some_and(|old| old.elements() > lanes.iter().map(|(_, extent)| extent).product())
    }

    fn set_local(&mut self, array: ArrayId, tile: &Tensor) {
        let flat = self.out.reshape(tile, &[tile.elements()]);
        self.previous = Some(flat.clone());
        self.inputs.arrays.insert(array, flat);
    }

    /// A `while` that carries a scalar, every stored parameter, and the locals that `steps` change.
    fn repeat(
        &mut self,
        first: Tensor,
        steps: &[Step],
        proceed: impl FnOnce(&mut Self, &Tensor) -> Tensor,
        body: impl FnOnce(&mut Self, &Tensor) -> Tensor,
    ) {
        let carried = stored(steps)
            .into_iter()
            .chain(self.stores.iter().copied())
            .filter(|id| self.inputs.arrays.contains_key(id));
        let carried = carried.sorted().dedup().collect_vec();
        let state = |this: &Self, scalar| {
            [scalar].into_iter().chain(carried.iter().map(|id| this.inputs.arrays[id].clone())).collect_vec()
        };
        let (first, outside) = (state(self, first), self.inputs.arrays.clone());
        let enter = |this: &mut Self| {
            let parameters = first.iter().map(|like| this.out.fresh(like.ty, &like.shape)).collect_vec();
            this.inputs.arrays.extend(carried.iter().copied().zip(parameters[1..].iter().cloned()));
            this.previous = None;
            (this.out.open(), parameters)
        };
        let (outer, parameters) = enter(self);
        let proceeds = proceed(self, &parameters[0]);
        let condition = self.out.close(outer, &parameters, &[proceeds]);
        let (outer, parameters) = enter(self);
        let next = body(self, &parameters[0]);
        let body = self.out.close(outer, &parameters, &state(self, next));
        let mut last =
            self.out.op_with_results("while", &first.iter().collect_vec(), &format!("({condition}, {body})"), &first);
        self.inputs.arrays = outside;
        self.previous = Some(last.remove(0));
        self.inputs.arrays.extend(carried.into_iter().zip(last));
    }

    fn vector(&mut self, values: &[Value]) -> Tensor {
        let position = self.graph.fresh_var();
        let element = self.graph.choose(position, values);
        self.fusion(&vec![(position, values.len() as i64)], element, |_, vector| vector)
    }

    fn call(&mut self, target: &str, parameters: &Tensor, arrays: &[ArrayId]) {
        let operands =
            [parameters].into_iter().chain(arrays.iter().map(|array| &self.inputs.arrays[array])).collect_vec();
        let last = arrays.len();
        let alias = format!(
            "#stablehlo.output_operand_alias<output_tuple_indices = [], operand_index = {last}, operand_tuple_indices = []>"
        );
        let rest = format!(
            "{{call_target_name = \"{target}\", api_version = 4 : i32, backend_config = {{}}, output_operand_aliases = [{alias}]}}"
        );
        let result = self.out.op("custom_call", &operands, &rest, operands[last].ty, &operands[last].shape);
        self.inputs.arrays.insert(arrays[last - 1], result);
    }
}

fn margin(unit: Type) -> i64 {
    TILED_MARGIN / unit.bytes() as i64
}

/// `tile`, made to depend on `needed` in a way that XLA keeps and LLVM then folds away.
fn after(out: &mut Writer, needed: &[Tensor], tile: &Tensor) -> Tensor {
    let mut any = None;
    for tensor in needed {
        let element = match tensor.shape[..] {
            [] => tensor.clone(),
            [TILED_LENGTH] => out.element(tensor, margin(tensor.ty)),
            _ => out.element(tensor, 0),
        };
        let bit = out.convert(&element, Type::Bool);
        any = Some(any.map_or(bit.clone(), |any| out.elementwise("or", &[&any, &bit])));
    }
    let Some(any) = any else { return tile.clone() };
    // A truth value that was never stored may be any byte.
    let (byte, greatest) = (out.convert(&any, Type::I64), out.int(u8::MAX.into()));
    let never = out.compare("GT", &byte, &greatest);
    let never = out.broadcast(&never, &[], &tile.shape);
    let unseen = out.convert(&never, tile.ty);
    out.elementwise("select", &[&never, &unseen, tile])
}
