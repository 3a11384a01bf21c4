//! Each statement as operations on whole arrays, for a device whose compiler does its own tiling.

use fxla_ir::{Action, ArrayId, Binary, FlatKernel, Input, Op, Scalar, Storage, Store, Type, module_name};
use fxla_passes::{Isolated, hazards, units_of};
use itertools::Itertools;

use crate::accuracy::Accuracy;
use crate::expression::{Emitter, Inputs};
use crate::mlir::Writer;
use crate::module::{Entry, module};
use crate::routines;
use crate::shards::Shards;

/// The device that a [`Whole`] module is written for.
#[derive(Clone, Copy)]
pub struct WholeOptions {
    pub accuracy: Accuracy,
    /// XLA's CPU plugin stands in for the device.
    pub is_for_cpu: bool,
    pub shards: Shards,
}

/// A flat kernel as one module of whole-array operations. It takes a vector of `i64` words, if it needs any, and then
/// each variable. It returns the stored variables in their parameters' own memory.
pub struct Whole {
    pub stablehlo: String,
    /// What the first parameter holds.
    pub words: Vec<Input>,
    /// For each variable, whether the module stores into it.
    pub is_stored: Vec<bool>,
}

impl Whole {
    /// `kernel` has been expanded, and its extents are constants.
    pub fn new(mut kernel: FlatKernel, WholeOptions { accuracy, is_for_cpu, shards }: WholeOptions) -> Self {
        let mut out = Writer::default();
        // The CPU's entry needs a first parameter.
        let zero = is_for_cpu.then(|| kernel.graph.input(Input::OpaqueZero));
        let words =
            kernel.graph.inputs(kernel.statements.iter().flat_map(|statement| statement.action.values()).chain(zero));
        let mut inputs = Inputs { accuracy, ..Inputs::default() };
        inputs.words = (!words.is_empty()).then(|| (out.fresh(Type::I64, &[words.len() as i64]), words.clone()));
        let mut parameters = inputs.words.iter().map(|(vector, _)| (vector.clone(), false)).collect_vec();
        let padded =
            |kernel: &FlatKernel, id| shards.padded_length(kernel.array(id).element.bytes(), length(kernel, id));
        let mut may_ignore = parameters.iter().map(|(words, _)| words.clone()).collect_vec();
        for id in kernel.variables() {
            let tensor = out.fresh(kernel.array(id).element, &[padded(&kernel, id)]);
            inputs.arrays.insert(id, out.slice_last(&tensor, 0, length(&kernel, id), 1));
            may_ignore.extend((!is_partly_shared(&kernel, id)).then(|| tensor.clone()));
            parameters.push((tensor, kernel.stores(id)));
        }
        let name = module_name(kernel.line(), &kernel.procedure);
        write_statements(&mut kernel, &mut out, &mut inputs, is_for_cpu);
        let stored = kernel.variables().filter(|id| kernel.stores(*id));
        let results = stored.map(|id| out.pad(&inputs.arrays[&id], &[0], &[padded(&kernel, id)])).collect_vec();
        let has_routine = kernel.statements.iter().any(
            |statement| matches!(&statement.action, Action::Store(store) if store.routine(&kernel.graph).is_some()),
        );
        let entry = match shards {
            Shards(2..) => Entry::Sharded(shards),
            // A routine cannot be part of one kernel.
            _ if is_for_cpu && !has_routine => Entry::OneKernel { helpers: "", may_ignore },
            _ => Entry::Plain,
        };
        let is_stored = kernel.variables().map(|id| kernel.stores(id)).collect();
        Self { stablehlo: module(out, &name, &parameters, results, entry), words, is_stored }
    }
}

fn length(kernel: &FlatKernel, id: ArrayId) -> i64 {
    kernel.graph.as_int(kernel.array(id).extents[0]).expect("a whole-array module has constant extents")
}

/// Whether an array has elements that the kernel leaves to other code.
fn is_partly_shared(kernel: &FlatKernel, id: ArrayId) -> bool {
    let graph = &kernel.graph;
    let array = kernel.array(id);
    let length = length(kernel, id);
    let fills = |store: &Store| {
        let units = (graph.ty(store.value).bytes() / array.element.bytes()) as i64;
        let points: i64 = store.over.iter().filter_map(|range| graph.as_int(range.extent)).product();
        store.array == id && store.mask.is_none() && points * units >= length
    };
    let is_filled =
        kernel.statements.iter().any(|statement| matches!(&statement.action, Action::Store(store) if fills(store)));
    array.storage == Storage::Shared && length > 1 && !is_filled
}

/// Writes the kernel's statements, and leaves each array's final contents in `inputs`.
pub(crate) fn write_statements(kernel: &mut FlatKernel, out: &mut Writer, inputs: &mut Inputs, is_for_cpu: bool) {
    for (id, array) in (0..).map(ArrayId).zip(&kernel.arrays) {
        let shape = [length(kernel, id)];
        match &array.storage {
            Storage::Temporary => inputs.arrays.insert(id, out.filled(Scalar::of(array.element, 0), &shape)),
            Storage::Table(values) => inputs.arrays.insert(id, out.constants(array.element, values, &shape)),
            _ => None,
        };
    }
    for statement in kernel.statements.clone() {
        let Action::Store(store) = &statement.action else { continue };
        if let Some(isolated) = Isolated::of(kernel, store) {
            routines::write(&kernel.graph, &isolated, out, inputs);
            continue;
        }
        let is_stencil = !hazards(kernel, store).is_empty();
        let is_shared = kernel.array(store.array).storage == Storage::Shared;
        let graph = &mut kernel.graph;
        let flat = inputs.arrays[&store.array].clone();
        let units = units_of(graph, store.value, flat.ty);
        let mut address = store.subscripts[0];
        let mut value = units[0];
        let mut axes = Vec::new();
        if units.len() > 1 {
            let unit = graph.fresh_var();
            let position = graph.insert(Op::Var(unit, Type::I64));
            (value, address) = (graph.choose(unit, &units), graph.binary(Binary::Add, address, position));
            axes.push((unit, units.len() as i64));
        }
        let mut emitter = Emitter::new(graph, out, inputs, Vec::new());
        axes.extend(store.over.iter().map(|range| (range.var, emitter.extent(range))));
        emitter.axes = axes;
        let stored = match is_shared {
            true => emitter.store_exactly(&flat, address, value, store.mask, is_for_cpu),
            false => emitter.store(&flat, address, value, store.mask, is_stencil),
        };
        inputs.arrays.insert(store.array, stored);
    }
}
