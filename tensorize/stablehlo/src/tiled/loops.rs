//! Steps as StableHLO.
//!
//! Each step is one explicit fusion that depends on the step before. XLA then has no choice of order, and no reason to
//! copy an array. Writing a copy back would race with the other threads.

use fxla_ir::{ArrayId, Binary, Compare, Graph, Type, Value};
use fxla_schedule::{Lanes, Step, written};
use itertools::Itertools;

use crate::expression::{Emitter, Inputs, Term};
use crate::layout::{TILED_LENGTH, margin};
use crate::mlir::{Syntax, Tensor, Writer};

/// Writes the steps of one phase.
pub(super) struct Loops<'a> {
    pub graph: &'a mut Graph,
    pub out: Writer,
    pub inputs: Inputs,
    /// For each array, where it starts in its parameter.
    pub starts: Vec<Value>,
    /// The parameters that the phase stores.
    pub stores: &'a [ArrayId],
    /// The result of the step before.
    pub previous: Option<Tensor>,
}

impl Loops<'_> {
    /// Starts the steps with a call that keeps XLA from handing the launch to its own threads.
    pub fn stay_on_this_thread(&mut self, parameters: &[Tensor]) {
        let word = self.out.element(&parameters[0], 0);
        let call = Syntax::Call { callee: "stay_on_this_thread", attributes: "" };
        let first = self.out.op("func.call", &[&word], call, Type::I64, &[]);
        // XLA aborts if a small call has a parameter that nothing uses.
        let outer = self.out.open_fusion();
        let first = after(&mut self.out, parameters, &first);
        self.previous = Some(self.out.close_fusion(outer, &first));
    }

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

    pub fn steps(&mut self, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Write { lanes, array, start, value } if self.is_partial(*array, lanes) => {
                    let start = self.graph.add(*start, self.starts[array.0 as usize]);
                    let stored = self.fusion(lanes, *value, |emitter, tile| {
                        let flat = emitter.inputs.arrays[array].clone();
                        let start = emitter.position(&flat, start).tensor;
                        let run = emitter.out.reshape(&tile, &[tile.elements()]);
                        emitter.out.update_slice(&flat, &run, &[start])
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
                    let limit = self.scalar(*to);
                    let first = self.scalar(*from);
                    let proceed = |this: &mut Self, index: &Tensor| this.out.compare(Compare::Lt, index, &limit);
                    self.repeat(first, body, proceed, |this, index| {
                        this.inputs.bound.insert(*var, Term::scalar(index.clone()));
                        this.steps(body);
                        let index = this.graph.index(*var);
                        let next = this.graph.with(index, Binary::Add, 1);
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

    /// Whether a write of `lanes` covers only part of the array.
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
        let carried = written(steps)
            .into_iter()
            .chain(self.stores.iter().copied())
            .filter(|id| self.inputs.arrays.contains_key(id));
        let carried = carried.sorted().dedup().collect_vec();
        let state = |this: &Self, scalar| {
            [scalar].into_iter().chain(carried.iter().map(|id| this.inputs.arrays[id].clone())).collect_vec()
        };
        let first = state(self, first);
        let outside = self.inputs.arrays.clone();
        let enter = |this: &mut Self| {
            let parameters = this.out.fresh_like(&first);
            this.inputs.arrays.extend(carried.iter().copied().zip(parameters[1..].iter().cloned()));
            this.previous = None;
            (this.out.open(), parameters)
        };
        let (outer, parameters) = enter(self);
        let proceeds = proceed(self, &parameters[0]);
        let condition = self.out.close(outer, parameters, vec![proceeds]);
        let (outer, parameters) = enter(self);
        let next = body(self, &parameters[0]);
        let body = self.out.close(outer, parameters, state(self, next));
        let mut last = self.out.repeat(&first, condition, body);
        self.inputs.arrays = outside;
        self.previous = Some(last.remove(0));
        self.inputs.arrays.extend(carried.into_iter().zip(last));
    }

    /// A vector with these elements.
    pub fn vector(&mut self, values: &[Value]) -> Tensor {
        let position = self.graph.fresh_var();
        let element = self.graph.choose(position, values);
        self.fusion(&vec![(position, values.len() as i64)], element, |_, vector| vector)
    }

    /// A custom call, which stores into the last of its arrays.
    pub fn call(&mut self, target: &str, words: &Tensor, arrays: &[ArrayId]) {
        let operands = [words].into_iter().chain(arrays.iter().map(|array| &self.inputs.arrays[array])).collect_vec();
        let result = self.out.custom_call(target, &operands, true);
        self.inputs.arrays.insert(arrays[arrays.len() - 1], result);
    }
}

/// `tile`, with a false dependence on `needed`, which XLA keeps and LLVM then folds away.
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
    let byte = out.convert(&any, Type::I64);
    let greatest = out.int(u8::MAX.into());
    let never = out.compare(Compare::Gt, &byte, &greatest);
    let never = out.broadcast(&never, &[], &tile.shape);
    let unseen = out.convert(&never, tile.ty);
    out.select(&never, &unseen, tile)
}
