//! Loads and stores on flat tensors: slices where the address is regular, gathers and scatters where it is not.

use itertools::Itertools;

use crate::expression::{Emitter, Term};
use crate::layout::{POSITION_BITS, TILED_LENGTH, TILED_MARGIN};
use crate::mlir::{Syntax, Tensor, Writer};
use fxla_ir::analysis::Polynomial;
use fxla_ir::{Binary, Compare, Op, Scalar, Type, Value, Var};

/// A regular address, as a walk forwards through memory.
struct Walk {
    /// The lowest address.
    start: Value,
    /// By falling stride. The steps after each one span no more than its stride.
    steps: Vec<Stride>,
}

/// One dimension of a [`Walk`].
struct Stride {
    var: Var,
    stride: i64,
    count: i64,
    is_reversed: bool,
}

/// The distance from the first element of a walk to just past its last.
fn span(steps: &[Stride]) -> i64 {
    steps.iter().map(|step| step.stride * (step.count - 1)).sum::<i64>() + 1
}

impl Walk {
    fn vars(&self) -> Vec<Var> {
        self.steps.iter().map(|step| step.var).collect()
    }
}

impl Emitter<'_> {
    /// `address` as a walk along the axes, if it is regular.
    fn walk(&mut self, address: Value) -> Option<Walk> {
        let vars = self.axes.iter().map(|(var, _)| *var).collect_vec();
        let (strides, mut start) = Polynomial::of(self.graph, address).strides(self.graph, &vars)?;
        let mut steps = Vec::new();
        for (&(var, count), stride) in self.axes.iter().zip(strides).filter(|(_, stride)| *stride != 0) {
            start = start.plus(&Polynomial::constant(stride.min(0)), count - 1);
            steps.push(Stride { var, stride: stride.abs(), count, is_reversed: stride < 0 });
        }
        steps.sort_by_key(|step| -step.stride);
        let start = start.to_value(self.graph);
        let is_nested = (0..steps.len()).all(|at| span(&steps[at + 1..]) <= steps[at].stride);
        let is_scalar = self.graph.free(start).iter().all(|var| self.inputs.bound[var].vars.is_empty());
        (is_nested && is_scalar).then_some(Walk { start, steps })
    }

    /// `position` as an index into `flat`. In a tiled module the position is masked to bits that it never exceeds,
    /// which lets LLVM drop XLA's clamp.
    pub(crate) fn position(&mut self, flat: &Tensor, position: Value) -> Term {
        let wraps = |part: Value| {
            matches!(
                self.graph.op(part),
                Op::Binary(Binary::Rem | Binary::And, ..) | Op::Convert(Type::I8 | Type::I16, _)
            )
        };
        let bits = match flat.shape[0] {
            // XLA's LLVM checks that the masked position does not wrap, wrongly assumes the same of an `i % 8` inside
            // the position, and then loads consecutive elements. A mask with a gap is opaque to that analysis.
            TILED_LENGTH if self.graph.reachable([position]).into_iter().any(wraps) => POSITION_BITS - (1 << 41),
            TILED_LENGTH => POSITION_BITS,
            _ => -1,
        };
        let position = self.graph.with(position, Binary::And, bits);
        self.term(position)
    }

    fn reverse(&mut self, tensor: Tensor, walk: &Walk) -> Tensor {
        self.out.reverse(&tensor, &walk.steps.iter().positions(|step| step.is_reversed).collect_vec())
    }

    /// The element of `flat` at `address`, for every point of the axes that the address uses.
    pub(crate) fn load(&mut self, flat: Tensor, address: Value) -> Term {
        // A range that is never entered may leave a constant address outside the array.
        let walk = self.walk(address).filter(|walk| {
            let start = self.graph.as_int(walk.start).unwrap_or(0);
            start >= 0 && start + span(&walk.steps) <= flat.shape[0]
        });
        let Some(walk) = walk else { return self.gather(&flat, address) };
        if self.inputs.is_for_people
            && let Some(section) = self.section(&flat, &walk)
        {
            return Term { tensor: self.reverse(section, &walk), vars: walk.vars() };
        }
        self.slice_walk(flat, &walk)
    }

    fn gather(&mut self, flat: &Tensor, address: Value) -> Term {
        let Term { tensor: positions, vars } = self.position(flat, address);
        let numbers = format!("collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = {}", vars.len());
        let syntax =
            Syntax::Generic(format!("dimension_numbers = #stablehlo.gather<{numbers}>, slice_sizes = array<i64: 1>"));
        Term { tensor: self.out.op("gather", &[flat, &positions], syntax, flat.ty, &positions.shape), vars }
    }

    /// The elements of a walk, cut out of `flat` one dimension at a time.
    fn slice_walk(&mut self, flat: Tensor, walk: &Walk) -> Term {
        // `tensor`'s last dimension holds the rest of the walk, from `lead` on.
        let mut tensor = flat.clone();
        let mut lead = self.graph.as_int(walk.start).unwrap_or(0);
        if self.graph.as_int(walk.start).is_none() {
            let rows = walk.steps.first().filter(|_| walk.steps.len() > 1 && flat.shape[0] == TILED_LENGTH);
            let length = rows.map_or(span(&walk.steps), |rows| rows.stride * rows.count);
            // The parts of one element share a position, so that LLVM sees them as neighbours and loads them together.
            let stride = walk.steps.last().map_or(1, |last| last.stride);
            let is_interleaved = flat.shape[0] == TILED_LENGTH && stride * flat.ty.bytes() as i64 <= TILED_MARGIN;
            let part = Polynomial::of(self.graph, walk.start).constant_term().rem_euclid(if is_interleaved {
                stride
            } else {
                1
            });
            let element = self.graph.with(walk.start, Binary::Sub, part);
            let element = self.position(&flat, element).tensor;
            let part = self.out.int(part);
            let start = self.out.elementwise("add", &[&element, &part]);
            tensor = self.out.dynamic_slice(&flat, &start, length);
        }
        let Some((last, leading)) = walk.steps.split_last() else {
            return Term::scalar(self.out.element(&tensor, lead));
        };
        for (at, step) in leading.iter().enumerate() {
            let have = tensor.shape[at];
            let want = step.stride * step.count;
            let mut first = lead.min(have - want);
            if first < 0 || lead - first + span(&walk.steps[at + 1..]) > step.stride {
                let longer = [&tensor.shape[..at], &[lead + want]].concat();
                (tensor, first) = (self.out.pad(&tensor, &vec![0; at + 1], &longer), lead);
            }
            let rows = self.out.slice_last(&tensor, first, want, 1);
            (tensor, lead) =
                (self.out.reshape(&rows, &[&rows.shape[..at], &[step.count, step.stride]].concat()), lead - first);
        }
        let tensor = self.out.slice_last(&tensor, lead, last.count, last.stride);
        Term { tensor: self.reverse(tensor, walk), vars: walk.vars() }
    }

    /// `flat` with `value` stored at every point of the axes that passes the mask. `is_stencil` says that the store
    /// loads elements which it stores at other points.
    pub(crate) fn store(
        &mut self,
        flat: &Tensor,
        address: Value,
        value: Value,
        mask: Option<Value>,
        is_stencil: bool,
    ) -> Tensor {
        let walk = self.walk(address).filter(|walk| walk.steps.len() == self.axes.len());
        let Some((walk, (shape, corner))) = walk.and_then(|walk| self.window(flat, &walk).map(|window| (walk, window)))
        else {
            let (positions, update) = self.positions_and_update(flat, address, value, mask);
            return self.scatter(flat, &positions, &update);
        };
        let mut update = self.over(value, &walk.vars());
        if let Some(mask) = mask {
            let mask = self.over(mask, &walk.vars());
            let old = self.load(flat.clone(), address);
            update = self.out.select(&mask, &update, &old.tensor);
        }
        update = self.reverse(update, &walk);
        if shape.len() == 1 {
            update = self.out.reshape(&update, &[update.elements()]);
        } else if shape.len() > walk.steps.len() {
            update = self.out.reshape(&update, &[&update.shape[..], &[1]].concat());
        }
        let fixed: Option<Vec<i64>> = corner.iter().map(|start| self.graph.as_int(*start)).collect();
        if let Some(before) = fixed.filter(|_| is_stencil && shape.len() > 1) {
            // Through the reshape XLA does not see the overlap, and would compute a slice's update in place.
            let inside = self.out.filled(Scalar::bool(true), &update.shape);
            let [inside, padded] = [inside, update].map(|part| self.out.pad(&part, &before, &shape));
            let whole = self.out.reshape(flat, &shape);
            update = self.out.select(&inside, &padded, &whole);
        } else if update.shape != shape {
            let whole = self.out.reshape(flat, &shape);
            let corner = corner.into_iter().map(|start| self.term(start).tensor).collect_vec();
            update = self.out.update_slice(&whole, &update, &corner);
        }
        self.out.reshape(&update, &flat.shape)
    }

    /// As [`Self::store`], but writes no other element of `flat`, not even with its old value.
    pub(crate) fn store_exactly(
        &mut self,
        flat: &Tensor,
        address: Value,
        value: Value,
        mask: Option<Value>,
        is_for_cpu: bool,
    ) -> Tensor {
        let is_run = |walk: &Walk| span(&walk.steps) == walk.steps.iter().map(|step| step.count).product::<i64>();
        let run =
            self.walk(address).filter(|walk| mask.is_none() && walk.steps.len() == self.axes.len() && is_run(walk));
        let (positions, update) = match &run {
            Some(walk) => {
                let update = self.over(value, &walk.vars());
                (self.term(walk.start).tensor, self.reverse(update, walk))
            }
            None => self.positions_and_update(flat, address, value, mask),
        };
        // Were the loads fused with the store, XLA would work on a copy of the array, and copy all of it back.
        let ready = self.out.barrier(&[flat.clone(), positions, update]);
        let flat = &ready[0];
        let positions = &ready[1];
        let update = &ready[2];
        if run.is_some() {
            let update = self.out.reshape(update, &[update.elements()]);
            self.out.update_slice(flat, &update, &ready[1..2])
        } else if is_for_cpu {
            scatter_in_a_loop(self.out, flat, positions, update)
        } else {
            self.scatter(flat, positions, update)
        }
    }

    /// The walk as one slice of `flat` in another shape, if it has several steps and is a box there.
    fn section(&mut self, flat: &Tensor, walk: &Walk) -> Option<Tensor> {
        let (shape, corner) = self.window(flat, walk).filter(|(shape, _)| shape.len() > 1)?;
        let counts = walk.steps.iter().map(|step| step.count).collect_vec();
        let cut = |(start, count): (&Value, &i64)| Some((self.graph.as_int(*start)?, *count, 1));
        let cuts: Vec<_> = corner.iter().zip(counts.iter().chain(&[1])).map(cut).collect::<Option<_>>()?;
        let whole = self.out.reshape(flat, &shape);
        let section = self.out.slice(&whole, &cuts);
        Some(self.out.reshape(&section, &counts))
    }

    /// A shape of `flat` in which the walk is a box, and the box's corner.
    fn window(&mut self, flat: &Tensor, walk: &Walk) -> Option<(Vec<i64>, Vec<Value>)> {
        if span(&walk.steps) == walk.steps.iter().map(|step| step.count).product::<i64>() {
            return Some((flat.shape.clone(), vec![walk.start]));
        }
        let mut steps = walk.steps.iter().map(|step| (step.stride, step.count)).collect_vec();
        steps.extend((steps.last()?.0 > 1).then_some((1, 1)));
        let mut room = flat.shape[0];
        let mut start = self.graph.as_int(walk.start).filter(|start| *start >= 0)?;
        let mut shape = Vec::new();
        let mut corner = Vec::new();
        for (stride, count) in steps {
            if room % stride != 0 || start / stride + count > room / stride {
                return None;
            }
            shape.push(room / stride);
            corner.push(self.graph.int(start / stride));
            (room, start) = (stride, start % stride);
        }
        Some((shape, corner))
    }

    fn positions_and_update(
        &mut self,
        flat: &Tensor,
        mut address: Value,
        value: Value,
        mask: Option<Value>,
    ) -> (Tensor, Tensor) {
        if let Some(mask) = mask {
            // A scatter skips what is out of range.
            let nowhere = self.graph.int(flat.shape[0]);
            address = self.graph.select(mask, address, nowhere);
        }
        let vars = self.axes_where(|_| true);
        (self.over(address, &vars), self.over(value, &vars))
    }

    fn scatter(&mut self, flat: &Tensor, positions: &Tensor, update: &Tensor) -> Tensor {
        let like = self.out.fresh(flat.ty, &[]);
        let replace = self.out.region(&[like.clone(), like], |_, both| vec![both[1].clone()]);
        let numbers = format!(
            "inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = {}",
            positions.shape.len()
        );
        let attributes = format!("scatter_dimension_numbers = #stablehlo.scatter<{numbers}>, unique_indices = true");
        self.out.with_regions("scatter", &[flat, positions, update], attributes, vec![replace], flat)
    }
}

/// A scatter as an explicit loop, because XLA's own on the CPU rewrites the last element for each position that is out
/// of range.
fn scatter_in_a_loop(out: &mut Writer, flat: &Tensor, positions: &Tensor, update: &Tensor) -> Tensor {
    let count = positions.elements();
    let [positions, update] = [positions, update].map(|all| out.reshape(all, &[count]));
    // The zero at the end stops the search.
    let positions = out.pad(&positions, &[0], &[count + 1]);
    let position = |out: &mut Writer, at: &Tensor| {
        let position = out.dynamic_slice(&positions, at, 1);
        out.reshape(&position, &[])
    };
    let next = |out: &mut Writer, at: &Tensor| {
        let step = out.int(1);
        out.elementwise("add", &[at, &step])
    };
    let first_stored_from = |out: &mut Writer, start: Tensor| {
        let like = [start];
        let is_skipped = out.region(&like, |out, at| {
            let position = position(out, &at[0]);
            let end = out.int(flat.shape[0]);
            vec![out.compare(Compare::Ge, &position, &end)]
        });
        let step = out.region(&like, |out, at| vec![next(out, &at[0])]);
        out.repeat(&like, is_skipped, step).remove(0)
    };
    let zero = out.int(0);
    let state = [first_stored_from(out, zero), flat.clone()];
    let proceed = out.region(&state, |out, state| {
        let end = out.int(count);
        vec![out.compare(Compare::Lt, &state[0], &end)]
    });
    let body = out.region(&state, |out, state| {
        let value = out.dynamic_slice(&update, &state[0], 1);
        let position = position(out, &state[0]);
        let after = next(out, &state[0]);
        let stored = out.update_slice(&state[1], &value, &[position]);
        vec![first_stored_from(out, after), stored]
    });
    out.repeat(&state, proceed, body).remove(1)
}
