//! The pass `hoist`, which gives a statement of its own to each matrix product and prefix sum, and to costly values
//! that an outer range would compute again and again.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::matrix::Matrix;
use fxla_ir::analysis::Product;
use fxla_ir::{Binary, FlatKernel, Graph, Op, Range, Reducer, Store, Unary, Value, descend};

/// From this weight on, an expression that a range would repeat is computed once into memory.
const COSTLY: f64 = 25.0;

/// Hoists from every statement that does not store a routine's result.
pub fn hoist(kernel: &mut FlatKernel) {
    kernel.rewrite_plain_stores(hoist_from);
}

fn hoist_from(kernel: &mut FlatKernel, line: u32, mut store: Store) {
    let scaled = Scaled::of(&mut kernel.graph, &store).filter(|scaled| scaled.leaves_destination_alone(kernel, &store));
    if let Some(scaled) = scaled {
        return push_product(kernel, line, store, scaled);
    }
    let mut hoister =
        Hoister { kernel, line, around: store.over.clone(), done: FxHashMap::default(), destination: None };
    // A product can wait in the destination until the rest of the statement is applied to it.
    if is_library_store(&hoister.kernel.graph, &store)
        && hoister.kernel.array(store.array).element == hoister.kernel.graph.ty(store.value).part()
        && !hoister.kernel.graph.loads(store.values()).iter().any(|load| load.1 == store.array)
    {
        hoister.destination = Some(store.clone());
    }
    store.values_mut().into_iter().for_each(|value| *value = hoister.value(*value));
    kernel.push(line, store);
}

/// Rebuilds the expressions of one store, and pushes a statement for each value that it hoists.
struct Hoister<'a> {
    kernel: &'a mut FlatKernel,
    line: u32,
    /// The ranges that enclose the current value, outermost last within each binder.
    around: Vec<Range>,
    done: FxHashMap<Value, Value>,
    /// The store itself, while its destination is free to hold a hoisted product.
    destination: Option<Store>,
}

impl Hoister<'_> {
    fn value(&mut self, value: Value) -> Value {
        if let Some(done) = self.done.get(&value) {
            return *done;
        }
        let result = descend(|| self.hoisted(value).unwrap_or_else(|| self.inputs(value)));
        self.done.insert(value, result);
        result
    }

    fn inputs(&mut self, value: Value) -> Value {
        let op = self.kernel.graph.op(value).clone();
        let outer = self.around.len();
        match &op {
            Op::Reduce(_, over, _) => self.around.extend(over),
            Op::Prefix { over, .. } => self.around.push(*over),
            _ => {}
        }
        // A rare branch is best left where it may be skipped.
        let rare =
            if let Op::Rarely(_, rare, _) = op { Some(rare).filter(|rare| !self.has_prefix(*rare)) } else { None };
        let op = op.map(|input| if Some(input) == rare { input } else { self.value(input) });
        self.around.truncate(outer);
        self.kernel.graph.insert(op)
    }

    fn has_prefix(&self, value: Value) -> bool {
        self.kernel
            .graph
            .reachable([value])
            .into_iter()
            .any(|part| matches!(self.kernel.graph.op(part), Op::Prefix { .. }))
    }

    /// A load that replaces `value`, if `value` is worth a statement of its own.
    fn hoisted(&mut self, value: Value) -> Option<Value> {
        let graph = &mut self.kernel.graph;
        if let Op::Prefix { over, body, count } = *graph.op(value) {
            let length = graph.with(over.extent, Binary::Add, 1);
            let positions = graph.range(length);
            let position = graph.index(positions.var);
            let all = graph.insert(Op::Prefix { over, body, count: position });
            let around = std::mem::take(&mut self.around);
            let all = self.inputs(all);
            let (scan, load) = self.kernel.temporary_for(&[positions], all);
            self.kernel.push(self.line, scan);
            self.around = around;
            // Clamp the count: both sides of a select are computed, and on the side that is not chosen the count may be
            // anything.
            let count = self.value(count);
            let graph = &mut self.kernel.graph;
            let count = graph.with(count, Binary::Max, 0);
            let count = graph.min(count, over.extent);
            return Some(self.kernel.graph.substitute(load, &[(positions.var, count)]));
        }
        let (used, repeated): (Vec<Range>, Vec<Range>) =
            self.around.iter().partition(|range| graph.uses(value, range.var));
        if used.len() < graph.free(value).len() || matches!(graph.op(value), Op::Loop(_)) {
            return None;
        }
        if Product::of(graph, value, &used).is_some() {
            let fits = |store: &mut Store| store.over == used && graph.ty(store.value) == graph.ty(value);
            let Some(store) = self.destination.take_if(fits) else { return Some(self.hoist_value(&used, value)) };
            let load = graph.insert(Op::Load(store.array, graph.ty(value), store.subscripts.clone()));
            hoist_from(self.kernel, self.line, Store { value, ..store });
            return Some(load);
        }
        if repeated.is_empty() {
            return None;
        }
        // Scalar arithmetic is left for the code generator to move out of loops.
        let is_costly = || graph.reachable([value]).into_iter().map(|part| graph.weight(part)).sum::<f64>() >= COSTLY;
        let is_worth_it = match graph.op(value) {
            Op::Reduce(..) | Op::Exit(..) => true,
            Op::Math(..) => !used.is_empty(),
            Op::Binary(Binary::Div, ..) | Op::Unary(Unary::Sqrt, _) => !used.is_empty() && is_costly(),
            _ => false,
        };
        is_worth_it.then(|| self.hoist_value(&used, value))
    }

    fn hoist_value(&mut self, over: &[Range], value: Value) -> Value {
        let (store, load) = self.kernel.temporary_for(over, value);
        hoist_from(self.kernel, self.line, store);
        load
    }
}

/// A value of the form `scale · product`, or the destination plus that.
#[derive(Clone, Copy)]
struct Scaled {
    product: Product,
    scale: Value,
    accumulates: bool,
}

impl Scaled {
    fn of(graph: &mut Graph, store: &Store) -> Option<Self> {
        if !is_library_store(graph, store) {
            return None;
        }
        let old = graph.insert(Op::Load(store.array, graph.ty(store.value), store.subscripts.clone()));
        let (term, sign, accumulates) = match *graph.op(store.value) {
            Op::Binary(Binary::Add, a, b) if a == old || b == old => (if a == old { b } else { a }, 1, true),
            Op::Binary(Binary::Sub, a, b) if a == old => (b, -1, true),
            _ => (store.value, 1, false),
        };
        let is_scale = |value| graph.free(value).is_empty() && !graph.has_control([value]);
        let (scale, product) = match *graph.op(term) {
            Op::Binary(Binary::Mul, a, b) if is_scale(a) => (a, b),
            Op::Binary(Binary::Mul, a, b) if is_scale(b) => (b, a),
            _ => (graph.number(graph.ty(term), 1), term),
        };
        let scale = if sign < 0 { graph.unary(Unary::Neg, scale) } else { scale };
        Some(Self { product: Product::of(graph, product, &store.over)?, scale, accumulates })
    }

    /// Whether the product can be written straight to the destination. A library may write the destination before it
    /// has read the operands. Operands that are not plain loads are copied first, so only plain loads matter.
    fn leaves_destination_alone(&self, kernel: &FlatKernel, store: &Store) -> bool {
        let graph = &kernel.graph;
        let Product { rows, columns, inner, left, right } = self.product;
        let operands = [Matrix::of(graph, left, rows, inner), Matrix::of(graph, right, inner, columns)];
        let mut arrays = operands
            .into_iter()
            .flatten()
            .map(|matrix| matrix.array)
            .chain(graph.loads([self.scale]).into_iter().map(|load| load.1));
        arrays.all(|array| array != store.array) && kernel.array(store.array).element == graph.ty(store.value).part()
    }
}

/// Whether a library could write the store's destination: an unmasked, regular matrix.
fn is_library_store(graph: &Graph, store: &Store) -> bool {
    let &[rows, columns] = &store.over[..] else { return false };
    store.mask.is_none()
        && Matrix::at(graph, store.array, graph.ty(store.value), store.subscripts[0], &[rows, columns]).is_some()
}

/// Pushes the product in the one shape that [`Gemm::of`] reads, after statements that put its operands in memory.
fn push_product(kernel: &mut FlatKernel, line: u32, mut store: Store, scaled: Scaled) {
    let Product { rows, columns, inner, left, right } = scaled.product;
    let ty = kernel.graph.ty(left);
    let [left, right] = [(left, [rows, inner]), (right, [inner, columns])].map(|(operand, over)| {
        let matrix = Matrix::of(&kernel.graph, operand, over[0], over[1]);
        if matrix.is_some_and(|matrix| kernel.array(matrix.array).element == ty.part()) {
            return operand;
        }
        let (copy, load) = kernel.temporary_for(&over, operand);
        hoist_from(kernel, line, copy);
        load
    });
    let graph = &mut kernel.graph;
    let term = graph.mul(left, right);
    store.value = graph.reduce(Reducer::Sum, &[inner], term);
    if scaled.scale != graph.number(ty, 1) {
        store.value = graph.mul(scaled.scale, store.value);
    }
    if scaled.accumulates {
        let old = graph.insert(Op::Load(store.array, ty, store.subscripts.clone()));
        store.value = graph.add(old, store.value);
    }
    kernel.push(line, store);
}

/// A matrix product as a library takes it: `result = scale · left · right`, or `result += scale · left · right`.
pub struct Gemm {
    /// Rows, columns, and the inner extent.
    pub extents: [Value; 3],
    /// Left, right and the result.
    pub matrices: [Matrix; 3],
    pub scale: Value,
    pub accumulates: bool,
}

impl Gemm {
    /// The product that `store` computes, if the store has the shape that [`hoist`] gives to products.
    pub fn of(kernel: &mut FlatKernel, store: &Store) -> Option<Self> {
        let scaled =
            Scaled::of(&mut kernel.graph, store).filter(|scaled| scaled.leaves_destination_alone(kernel, store))?;
        let graph = &kernel.graph;
        let Product { rows, columns, inner, left, right } = scaled.product;
        let result = Matrix::at(graph, store.array, graph.ty(store.value), store.subscripts[0], &[rows, columns])?;
        let matrices = [Matrix::of(graph, left, rows, inner)?, Matrix::of(graph, right, inner, columns)?, result];
        let extents = [rows, columns, inner].map(|range| range.extent);
        let is_uniform = matrices.iter().map(|matrix| kernel.array(matrix.array).element).all_equal();
        is_uniform.then_some(Self { extents, matrices, scale: scaled.scale, accumulates: scaled.accumulates })
    }
}
