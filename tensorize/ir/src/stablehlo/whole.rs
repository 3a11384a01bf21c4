//! Each statement as operations on whole arrays, for a device whose compiler does its own tiling.

use std::cmp::Ordering;

use itertools::Itertools;

use super::Shards;
use super::expression::{Emitter, Inputs};
use super::module::{Entry, module};
use super::writer::{Tensor, Writer};
use crate::math::Flavour;
use crate::{Action, Apply, ArrayId, Binary, Kernel, Op, Scalar, Storage, Store, Type, passes};

/// How a product of single-precision matrices may be computed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Accuracy {
    /// In the arithmetic of the declared kind.
    #[default]
    Declared,
    /// On tensor cores, with the operands rounded to 11 bits.
    Tf32,
    /// The same with 8 bits.
    Bf16,
    /// On tensor cores, in parts, where that is at least as accurate as `Declared`.
    Split,
}

impl Accuracy {
    pub(super) fn attribute(self, ty: Type) -> String {
        let (operands, products) = match self {
            Self::Tf32 if ty == Type::F32 => ("tf32", 1),
            Self::Bf16 if ty == Type::F32 => ("bf16", 1),
            _ => return "precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]".to_owned(),
        };
        format!(
            "algorithm = #stablehlo.dot_algorithm<lhs_precision_type = {operands}, rhs_precision_type = {operands}, \
             accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1, \
             num_primitive_operations = {products}, allow_imprecise_accumulation = false>"
        )
    }
}

/// A module that gives `count` elements of one type back as another, in the same memory.
pub fn retype(from: Type, count: i64, to: Type) -> String {
    let (mut out, (old, new)) = (Writer::default(), (from.bytes() as i64, to.bytes() as i64));
    let parameter = out.fresh(from, &[count]);
    let (before, after) = match old.cmp(&new) {
        Ordering::Less => (vec![count * old / new, new / old], vec![count * old / new]),
        Ordering::Equal => (vec![count], vec![count]),
        Ordering::Greater => (vec![count], vec![count, old / new]),
    };
    let grouped = out.reshape(&parameter, &before);
    let cast = out.op("bitcast_convert", &[&grouped], "", to, &after);
    let result = out.reshape(&cast, &[cast.elements()]);
    module(out, "retype", &[(parameter, true)], &[result], Entry::Plain)
}

/// A module that takes the operands, if it needs any, and then each variable. It returns the variables that it
/// stores, in the parameters' own memory.
pub struct Whole {
    pub stablehlo: String,
    /// Which of the stage's operands the first parameter holds.
    pub operands: Vec<u32>,
    /// For each variable.
    pub is_stored: Vec<bool>,
}

impl Whole {
    /// Every extent of `kernel` is a constant.
    pub fn new(mut kernel: Kernel, accuracy: Accuracy, is_for_cpu: bool, shards: Shards) -> Self {
        // The CPU's own exponential and logarithm mishandle subnormals.
        prepare(&mut kernel, if is_for_cpu { Flavour::Vector } else { Flavour::Library });
        let mut out = Writer::default();
        let zero = is_for_cpu.then(|| kernel.graph.insert(Op::Operand(0)));
        let values = kernel.statements.iter().flat_map(|statement| statement.action.values()).chain(zero);
        let operands = kernel.graph.operands(kernel.graph.reachable(values));
        let mut inputs = Inputs { accuracy, ..Inputs::default() };
        inputs.operands =
            (!operands.is_empty()).then(|| (out.fresh(Type::I64, &[operands.len() as i64]), operands.clone()));
        let mut parameters = inputs.operands.iter().map(|(vector, _)| (vector.clone(), false)).collect_vec();
        let padded = |kernel: &Kernel, id| shards.padded_length(kernel.array(id).element.bytes(), length(kernel, id));
        let mut may_ignore = parameters.iter().map(|(operands, _)| operands.clone()).collect_vec();
        for id in kernel.variables() {
            let tensor = out.fresh(kernel.array(id).element, &[padded(&kernel, id)]);
            inputs.arrays.insert(id, out.slice_last(&tensor, 0, length(&kernel, id), 1));
            may_ignore.extend((!is_partly_shared(&kernel, id)).then(|| tensor.clone()));
            parameters.push((tensor, kernel.stores(id)));
        }
        let name = super::module_name(kernel.statements.first().map_or(0, |first| first.line), &kernel.procedure);
        write(&mut kernel, &mut out, &mut inputs, is_for_cpu);
        let stored = kernel.variables().filter(|id| kernel.stores(*id));
        let results = stored.map(|id| out.pad(&inputs.arrays[&id], &[0], &[padded(&kernel, id)])).collect_vec();
        let has_routine = kernel.statements.iter().any(
            |statement| matches!(&statement.action, Action::Store(store) if Apply::of(&kernel.graph, store).is_some()),
        );
        let entry = match shards {
            Shards(2..) => Entry::Sharded(shards),
            // A routine cannot be part of one kernel.
            _ if is_for_cpu && !has_routine => Entry::OneKernel { helpers: "", may_ignore },
            _ => Entry::Plain,
        };
        let is_stored = kernel.variables().map(|id| kernel.stores(id)).collect();
        Self { stablehlo: module(out, &name, &parameters, &results, entry), operands, is_stored }
    }
}

/// Appends the statements of `kernel`, which has no operands, and returns its variables' tensors as they end up.
pub(crate) fn write_statements(mut kernel: Kernel, out: &mut Writer, variables: Vec<Tensor>) -> Vec<Tensor> {
    prepare(&mut kernel, Flavour::Library);
    let mut inputs = Inputs { arrays: kernel.variables().zip(variables).collect(), ..Inputs::default() };
    write(&mut kernel, out, &mut inputs, false);
    kernel.variables().map(|id| inputs.arrays[&id].clone()).collect()
}

fn length(kernel: &Kernel, id: ArrayId) -> i64 {
    kernel.graph.as_int(kernel.array(id).extents[0]).expect("a whole-array module has constant extents")
}

/// Whether an array has elements that the kernel leaves to other code.
fn is_partly_shared(kernel: &Kernel, id: ArrayId) -> bool {
    let (graph, array, length) = (&kernel.graph, kernel.array(id), length(kernel, id));
    let fills = |store: &Store| {
        let units = (graph.ty(store.value).bytes() / array.element.bytes()) as i64;
        let points: i64 = store.over.iter().filter_map(|range| graph.as_int(range.extent)).product();
        store.array == id && store.mask.is_none() && points * units >= length
    };
    let is_filled =
        kernel.statements.iter().any(|statement| matches!(&statement.action, Action::Store(store) if fills(store)));
    array.storage == Storage::Shared && length > 1 && !is_filled
}

fn prepare(kernel: &mut Kernel, flavour: Flavour) {
    passes::simplify(kernel);
    passes::isolate_routines(kernel, false);
    let mut statements = std::mem::take(&mut kernel.statements);
    for statement in &mut statements {
        if let Action::Store(store) = &mut statement.action
            && Apply::of(&kernel.graph, store).is_none()
        {
            passes::lower(kernel, &store.over.clone(), &mut store.values_mut(), flavour);
            passes::key_extrema(&mut kernel.graph, &mut store.values_mut());
        }
    }
    kernel.statements = statements;
}

fn write(kernel: &mut Kernel, out: &mut Writer, inputs: &mut Inputs, is_for_cpu: bool) {
    for (id, array) in (0..).map(ArrayId).zip(&kernel.arrays) {
        let shape = [length(kernel, id)];
        match &array.storage {
            Storage::Variable | Storage::Dummy | Storage::Shared | Storage::Argument(_) | Storage::Result => None,
            Storage::Temporary => inputs.arrays.insert(id, out.filled(Scalar::of(array.element, 0), &shape)),
            Storage::Table(values) => inputs.arrays.insert(id, out.constants(array.element, values, &shape)),
        };
    }
    for statement in kernel.statements.clone() {
        let Action::Store(store) = &statement.action else { continue };
        if let Some(isolated) = passes::Isolated::of(kernel, store) {
            super::routines::write(&kernel.graph, &isolated, out, inputs);
            continue;
        }
        let is_stencil = !passes::hazards(kernel, store).is_empty();
        let is_shared = kernel.array(store.array).storage == Storage::Shared;
        let (graph, flat) = (&mut kernel.graph, inputs.arrays[&store.array].clone());
        let (units, mut address) = (passes::units_of(graph, store.value, flat.ty), store.subscripts[0]);
        let (mut value, mut axes) = (units[0], Vec::new());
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
