//! Steps as StableHLO.
//!
//! Each step is one explicit fusion that depends on the step before. XLA then has no choice of order, and no reason to
//! copy an array. Writing a copy back would race with the other threads.

use fxla_ir::{ArrayId, Binary, Compare, Graph, Op, Type, Value, Var};
use fxla_schedule::{Lanes, Step, written};
use itertools::Itertools;

use crate::expression::{Emitter, Inputs, Term};
use crate::layout::{TILED_LENGTH, UNCACHED_STORE, margin};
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
    /// Whether some step so far has stored past the cache.
    pub stores_uncached: bool,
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
        self.previous = self.out.close_fusion(outer, vec![first]).pop();
    }

    /// One loop over the lanes. `finish` turns the tile of `value` into the loop's result.
    fn fusion(&mut self, lanes: &Lanes, value: Value, finish: impl Fn(&mut Emitter, Tensor) -> Tensor) -> Tensor {
        self.joint_fusion(lanes, &[value], finish).remove(0)
    }

    /// As [`Self::fusion`], with a result for each of `values`.
    fn joint_fusion(
        &mut self,
        lanes: &Lanes,
        values: &[Value],
        finish: impl Fn(&mut Emitter, Tensor) -> Tensor,
    ) -> Vec<Tensor> {
        let outer = self.out.open_fusion();
        let mut emitter = Emitter::new(self.graph, &mut self.out, &mut self.inputs, lanes.clone());
        let axes = emitter.axes_where(|_| true);
        let tiles = values.iter().map(|value| emitter.over(*value, &axes)).collect_vec();
        // XLA also refuses a fusion that has lost the use of a parameter to constant folding.
        let needed = emitter.out.captured().into_iter().chain(self.previous.take()).unique().collect_vec();
        let result = |tile| {
            let tile = after(emitter.out, &needed, tile);
            finish(&mut emitter, tile)
        };
        let results = tiles.iter().map(result).collect();
        let results = self.out.close_fusion(outer, results);
        self.previous = results.last().cloned();
        results
    }

    fn scalar(&mut self, value: Value) -> Tensor {
        self.fusion(&Vec::new(), value, |_, scalar| scalar)
    }

    pub fn steps(&mut self, mut steps: &[Step]) {
        while let Some(step) = steps.split_off_first() {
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
                    let mut arrays = vec![*array];
                    let mut values = vec![*value];
                    while let Some((array, value)) =
                        steps.first().and_then(|next| self.joins(lanes, &arrays, &values, next))
                    {
                        arrays.push(array);
                        values.push(value);
                        steps = &steps[1..];
                    }
                    let tiles = self.joint_fusion(lanes, &values, |_, tile| tile);
                    arrays.into_iter().zip(tiles).for_each(|(array, tile)| self.set_array(array, &tile));
                }
                Step::WriteApart { lanes, array, start, stride, value } => {
                    self.write_apart(lanes, *array, *start, *stride, *value)
                }
                Step::WriteUncached { local, array, start } => self.write_uncached(*local, *array, *start),
                Step::Fold { lanes, reducer, array, value } => {
                    let total = self.fusion(lanes, *value, |emitter, tile| {
                        let so_far = emitter.out.element(&emitter.inputs.arrays[array].clone(), 0);
                        emitter.fold(*reducer, &tile, &so_far, &(0..lanes.len()).collect_vec())
                    });
                    self.set_array(*array, &total);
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

    /// Sees the array as rows of `stride` elements, in which the lanes are part of one column.
    fn write_apart(&mut self, lanes: &Lanes, array: ArrayId, start: Value, stride: i64, value: Value) {
        let start = self.graph.add(start, self.starts[array.0 as usize]);
        let corner = [Binary::Div, Binary::Rem].map(|op| self.graph.with(start, op, stride));
        // XLA would copy an array that a fusion takes in two shapes. Its rows already depend on the step that stored it.
        self.previous.take_if(|previous| *previous == self.inputs.arrays[&array]);
        let rows = self.out.reshape(&self.inputs.arrays[&array], &[TILED_LENGTH / stride, stride]);
        let stored = self.fusion(lanes, value, |emitter, tile| {
            let corner = corner.map(|position| emitter.term(position).tensor);
            let column = emitter.out.reshape(&tile, &[tile.elements(), 1]);
            emitter.out.update_slice(&rows, &column, &corner)
        });
        self.set_array(array, &stored);
    }

    fn write_uncached(&mut self, local: ArrayId, array: ArrayId, start: Value) {
        let [tile, flat] = [local, array].map(|id| self.inputs.arrays[&id].clone());
        let unit = tile.ty.bytes() as i64;
        let start = self.graph.add(start, self.starts[array.0 as usize]);
        let offset = self.graph.with(start, Binary::Mul, unit);
        let length = self.graph.int(tile.elements() * unit);
        let [offset, length] = [offset, length].map(|bytes| self.scalar(bytes));
        let stored = self.out.function_call(UNCACHED_STORE, &[&tile, &offset, &length, &flat]);
        self.previous = Some(stored.clone());
        self.inputs.arrays.insert(array, stored);
        self.stores_uncached = true;
    }

    /// Whether a write of `lanes` covers only part of the array.
    fn is_partial(&self, array: ArrayId, lanes: &Lanes) -> bool {
        self.inputs
            .arrays
            .get(&array)
            .is_some_and(|old| old.elements() > lanes.iter().map(|(_, extent)| extent).product())
    }

    /// The local and the value of `next`, if it can share a loop with the writes of `values` to `arrays`, and would
    /// share arithmetic with them.
    ///
    /// XLA does not tell LLVM that the results of such a loop overlap nothing, so LLVM vectorises it only if no address
    /// in it depends on a load. That leaves locals, whose addresses depend on the lanes alone.
    fn joins(&self, lanes: &Lanes, arrays: &[ArrayId], values: &[Value], next: &Step) -> Option<(ArrayId, Value)> {
        let &Step::Write { lanes: ref own, array, value, .. } = next else { return None };
        if own != lanes || lanes.is_empty() || self.inputs.arrays.contains_key(&array) || arrays.contains(&array) {
            return None;
        }
        let graph = &*self.graph;
        let is_lane = |var: &Var| lanes.iter().any(|(lane, _)| lane == var);
        let is_fixed = |(_, array, address): &(Value, ArrayId, Value)| {
            !arrays.contains(array)
                && graph.free(*address).iter().all(is_lane)
                && graph.inputs([*address]).is_empty()
                && graph.loads([*address]).is_empty()
        };
        let earlier = graph.reachable(values.iter().copied());
        let is_shared = |part: Value| {
            graph.ty(part).is_real()
                && !matches!(graph.op(part), Op::Load(..))
                && graph.free(part).iter().any(is_lane)
                && earlier.binary_search(&part).is_ok()
        };
        let joins =
            graph.loads([values[0], value]).iter().all(is_fixed) && graph.reachable([value]).into_iter().any(is_shared);
        joins.then_some((array, value))
    }

    fn set_array(&mut self, array: ArrayId, tile: &Tensor) {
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
