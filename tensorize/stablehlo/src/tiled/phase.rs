//! One phase as a module: its parameters, and the steps or the call in it.

use fxla_ir::{ArrayId, Graph, Input, Op, Storage, Type, Value, module_name};
use fxla_schedule::{Body, Phase, Schedule, Step, written};
use itertools::Itertools;

use super::calls::{self, Call};
use super::loops::Loops;
use crate::expression::Inputs;
use crate::layout::{TILED_LENGTH, margin};
use crate::mlir::Writer;
use crate::module::{Entry, module};

/// One phase as a module. It takes a vector of `i64` words and then the arrays, and returns the stored arrays in their
/// own memory.
pub struct TiledPhase {
    pub stablehlo: String,
    /// The module is launched once for each part. Otherwise it is launched once, as part zero.
    pub is_parallel: bool,
    /// The module calls a library that starts the threads itself.
    pub forks: bool,
    /// The module calls [`crate::UNCACHED_STORE`].
    pub stores_uncached: bool,
    /// Optimising the module's code would never pay.
    pub is_trivial: bool,
    /// The arrays that the module takes, each with its element type and whether it is stored.
    pub arrays: Vec<(ArrayId, Type, bool)>,
    pub(super) work: Option<Value>,
    /// What the first parameter holds, as expressions in inputs alone.
    pub(super) words: Vec<Value>,
}

/// What a phase's module runs.
enum Code {
    Steps(Vec<Step>),
    Call(Call),
}

pub(super) fn write_phase(schedule: &mut Schedule, phase: Phase) -> TiledPhase {
    let Schedule { graph, arrays, procedure, .. } = schedule;
    let array = |id: ArrayId| &arrays[id.0 as usize];
    let is_local = |id: &ArrayId| array(*id).storage == Storage::Local;
    let start = |id: ArrayId| match array(id).storage {
        Storage::Temporary => graph.int(margin(array(id).element)),
        Storage::Table(_) | Storage::Local => graph.int(0),
        _ => graph.input(Input::Start(id)),
    };
    let starts = (0..arrays.len() as u32).map(ArrayId).map(start).collect_vec();
    let forks = matches!(phase.body, Body::Routine(_));
    let mut code = match phase.body {
        Body::Steps(steps) => Code::Steps(steps),
        Body::Product(product) => Code::Call(calls::product(graph, &product, &starts)),
        Body::Routine(call) => Code::Call(calls::routine(graph, &call, &starts)),
    };
    let (passed, mut stores) = match &code {
        Code::Steps(steps) => (written(steps), written(steps)),
        Code::Call(call) => (call.arrays.clone(), call.arrays.last().into_iter().copied().collect()),
    };
    stores.retain(|id| !is_local(id));
    let roots = shift_loads(graph, &mut code, &starts);

    let loaded = graph.loads(roots.clone()).into_iter().map(|(_, id, _)| id).collect_vec();
    let named = loaded.iter().copied().chain(passed).filter(|id| !is_local(id)).sorted().dedup();
    let (tables, used): (Vec<ArrayId>, Vec<ArrayId>) =
        named.partition(|id| matches!(array(*id).storage, Storage::Table(_)));
    // XLA needs a first parameter even if the phase has no other input.
    let zero = graph.input(Input::OpaqueZero);
    let given = graph.inputs(roots.into_iter().chain(used.iter().map(|id| starts[id.0 as usize])).chain([zero]));
    // With nothing else to compute, XLA generates no code for a call, and is sure to stay on the calling thread.
    let words = match &code {
        Code::Call(call) if loaded.is_empty() => call.words.clone(),
        _ => given.iter().map(|input| graph.input(*input)).collect(),
    };

    let mut out = Writer::default();
    let mut parameters = vec![out.fresh(Type::I64, &[words.len() as i64])];
    parameters.extend(used.iter().map(|id| out.fresh(array(*id).element, &[TILED_LENGTH])));
    let mut inputs = Inputs { words: Some((parameters[0].clone(), given)), ..Inputs::default() };
    inputs.arrays.extend(used.iter().copied().zip(parameters[1..].iter().cloned()));
    for id in tables {
        if let Storage::Table(values) = &array(id).storage {
            inputs.arrays.insert(id, out.constants(array(id).element, values, &[values.len() as i64]));
        }
    }
    let mut loops = Loops { graph, out, inputs, starts, stores: &stores, previous: None, stores_uncached: false };
    let entry = match &code {
        Code::Steps(steps) => {
            loops.stay_on_this_thread(&parameters);
            loops.steps(steps);
            Entry::OneKernel { helpers: include_str!("stay_on_this_thread.mlir"), may_ignore: Vec::new() }
        }
        Code::Call(call) => {
            let words = if loaded.is_empty() { parameters[0].clone() } else { loops.vector(&call.words) };
            loops.call(call.target, &words, &call.arrays);
            Entry::Plain
        }
    };

    let results = stores.iter().map(|id| loops.inputs.arrays[id].clone()).collect();
    let is_stored = [false].into_iter().chain(used.iter().map(|id| stores.contains(id)));
    let parameters = parameters.into_iter().zip(is_stored).collect_vec();
    TiledPhase {
        stablehlo: module(loops.out, &module_name(phase.line, procedure), &parameters, results, entry),
        is_parallel: phase.is_parallel,
        forks,
        stores_uncached: loops.stores_uncached,
        is_trivial: phase.is_trivial,
        arrays: used.iter().map(|id| (*id, array(*id).element, stores.contains(id))).collect(),
        work: phase.work,
        words,
    }
}

/// Makes each load count from the start of its array's parameter, and returns all of the code's expressions.
fn shift_loads(graph: &mut Graph, code: &mut Code, starts: &[Value]) -> Vec<Value> {
    let mut roots = match code {
        Code::Steps(steps) => steps.iter_mut().flat_map(Step::all_values_mut).collect_vec(),
        Code::Call(call) => call.words.iter_mut().collect(),
    };
    graph.rewrite_all(&mut roots, |graph, _, mut op| {
        if let Op::Load(id, _, address) = &mut op {
            address[0] = graph.add(address[0], starts[id.0 as usize]);
        }
        graph.insert(op)
    });
    roots.into_iter().map(|root| *root).collect()
}
