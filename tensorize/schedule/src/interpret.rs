//! The interpreter that defines what a schedule means. A phase's parts run one after the other, and it is a fault for
//! two parts to touch an element that either stores.

use fxla_ir::evaluate::{Evaluator, Source};
use fxla_ir::{ArrayId, Fault, Input, Scalar, Storage, Table, Type, Value, Var, View, points};
use itertools::Itertools;
use num_complex::Complex64;
use rustc_hash::FxHashMap;

use crate::schedule::{Body, Lanes, Product, RoutineCall, Schedule, Step, Strided};

impl Schedule {
    /// Runs the phases in `parts` parts. `variables` are positions in `memory`, and temporaries go at its end.
    pub fn interpret(
        &self,
        memory: &mut Vec<u8>,
        variables: &[i64],
        operands: &[i64],
        parts: i64,
    ) -> Result<(), Fault> {
        let mut machine = Machine {
            schedule: self,
            memory,
            starts: self.variables().zip(variables.iter().map(|start| *start as usize)).collect(),
            operands,
            part: 0,
            parts,
            loops: Vec::new(),
            touched: FxHashMap::default(),
            fault: None,
        };
        (0..).map(ArrayId).take(self.arrays.len()).for_each(|id| machine.allocate(id));
        for phase in &self.phases {
            machine.touched.clear();
            for part in 0..if phase.is_parallel { parts } else { 1 } {
                machine.part = part;
                match &phase.body {
                    Body::Steps(steps) => machine.run(steps),
                    Body::Product(product) => machine.multiply(product),
                    Body::Routine(call) => machine.apply(call),
                }
            }
            if let Some(cause) = machine.fault {
                return Err(Fault { line: phase.line, cause });
            }
        }
        Ok(())
    }
}

struct Machine<'a> {
    schedule: &'a Schedule,
    memory: &'a mut Vec<u8>,
    /// Where each array is in `memory`.
    starts: FxHashMap<ArrayId, usize>,
    operands: &'a [i64],
    part: i64,
    parts: i64,
    /// The variables of the enclosing loops, with their values.
    loops: Vec<(Var, i64)>,
    /// For each position in memory that this phase has touched: the first part that touched it, and whether any part
    /// stored there.
    touched: FxHashMap<usize, (i64, bool)>,
    fault: Option<String>,
}

impl<'a> Machine<'a> {
    fn allocate(&mut self, id: ArrayId) {
        let array = self.schedule.array(id);
        if array.storage.is_variable() {
            return;
        }
        let start = self.memory.len();
        let bytes = self.scalar(array.extents[0]).as_i64().max(0) as usize * array.element.bytes();
        self.memory.resize(start + bytes, 0);
        self.starts.insert(id, start);
        if let Storage::Table(values) = &array.storage {
            let cells = self.memory[start..].chunks_mut(array.element.bytes());
            cells.zip(values).for_each(|(cell, value)| value.write_to(cell));
        }
    }

    fn evaluator(&mut self) -> Evaluator<'a, &mut Self> {
        let loops = self.loops.clone();
        let mut evaluator = Evaluator::new(&self.schedule.graph, self);
        loops.into_iter().for_each(|(var, index)| evaluator.bind(var, Scalar::of(Type::I64, index)));
        evaluator
    }

    fn scalar(&mut self, value: Value) -> Scalar {
        self.evaluator().eval(value)
    }

    /// `value` in each lane, in the order of memory.
    fn tile(&mut self, lanes: &Lanes, value: Value) -> Vec<Scalar> {
        let mut evaluator = self.evaluator();
        let in_lane = |point: Vec<i64>| {
            lanes.iter().zip(point).for_each(|((var, _), index)| evaluator.bind(*var, Scalar::of(Type::I64, index)));
            evaluator.eval(value)
        };
        points(lanes.iter().map(|(_, extent)| *extent)).map(in_lane).collect()
    }

    fn run(&mut self, steps: &[Step]) {
        for step in steps {
            match *step {
                Step::For { var, from, to, ref body } => {
                    for index in self.scalar(from).as_i64()..self.scalar(to).as_i64() {
                        self.loops.push((var, index));
                        self.run(body);
                        self.loops.pop();
                    }
                }
                Step::While { proceed, ref body } => {
                    while self.scalar(proceed).is_true() && self.fault.is_none() {
                        self.run(body);
                    }
                }
                Step::Write { ref lanes, array, start, value } => self.store_tile(lanes, array, start, 1, value),
                Step::WriteApart { ref lanes, array, start, stride, value } => {
                    self.store_tile(lanes, array, start, stride, value)
                }
                Step::WriteUncached { local, array, start } => {
                    let tile = self.schedule.array(local);
                    let start = self.scalar(start).as_i64();
                    for unit in 0..self.scalar(tile.extents[0]).as_i64() {
                        let value = self.fetch(local, tile.element, unit);
                        self.store(array, start + unit, value);
                    }
                }
                Step::Fold { ref lanes, reducer, array, value } => {
                    let before = self.fetch(array, self.schedule.graph.ty(value), 0);
                    let combine = |total: Scalar, term| total.binary(reducer.combiner(), term);
                    let total = self.tile(lanes, value).into_iter().fold(before, combine);
                    self.store(array, 0, total);
                }
            }
        }
    }

    fn store_tile(&mut self, lanes: &Lanes, array: ArrayId, start: Value, stride: i64, value: Value) {
        let units = (self.scalar(start).as_i64()..).step_by(stride as usize);
        units.zip(self.tile(lanes, value)).for_each(|(unit, value)| self.store(array, unit, value));
    }

    fn multiply(&mut self, Product { matrices, is_conjugated, scale, accumulates }: &Product) {
        let [left, right] = [0, 1].map(|side| {
            let mut matrix = self.read(&matrices[side]);
            matrix.elements.iter_mut().filter(|_| is_conjugated[side]).for_each(|z| *z = z.conj());
            matrix
        });
        let scale = self.scalar(*scale).as_number();
        let old = accumulates.then(|| self.read(&matrices[2]));
        let element = |(j, i)| {
            let sum: Complex64 = (0..left.extents[1]).map(|k| left.at(&[i, k]) * right.at(&[k, j])).sum();
            old.as_ref().map_or(scale * sum, |old| old.at(&[i, j]) + scale * sum)
        };
        self.write(&matrices[2], (0..right.extents[1]).cartesian_product(0..left.extents[0]).map(element).collect());
    }

    fn apply(&mut self, RoutineCall { routine, rank, tensors }: &RoutineCall) {
        let (result, operands) = tensors.split_last().expect("the verifier requires a result");
        let operands = operands.iter().map(|operand| self.read(operand)).collect();
        let (extents, _) = self.locate(result);
        self.write(result, routine.by_definition(*rank, operands, extents).elements);
    }

    /// A tensor's extents, and the unit at which each of its elements starts.
    fn locate(&mut self, tensor: &Strided) -> (Vec<usize>, Vec<i64>) {
        let mut evaluator = self.evaluator();
        let offset = evaluator.int(tensor.offset);
        let (extents, strides): (Vec<i64>, Vec<i64>) =
            tensor.dims.iter().map(|(extent, stride)| (evaluator.int(*extent).max(0), evaluator.int(*stride))).unzip();
        let unit = |point: Vec<i64>| offset + point.iter().zip(&strides).map(|(at, stride)| at * stride).sum::<i64>();
        (extents.iter().map(|extent| *extent as usize).collect(), points(extents.iter().copied()).map(unit).collect())
    }

    fn read(&mut self, tensor: &Strided) -> Table {
        let (extents, units) = self.locate(tensor);
        let elements = units.into_iter().map(|unit| self.fetch(tensor.array, tensor.ty, unit).as_number()).collect();
        Table { extents, elements }
    }

    fn write(&mut self, tensor: &Strided, elements: Vec<Complex64>) {
        for (unit, element) in self.locate(tensor).1.into_iter().zip(elements) {
            self.store(tensor.array, unit, Scalar::from_number(tensor.ty, element));
        }
    }

    fn fetch(&mut self, array: ArrayId, ty: Type, unit: i64) -> Scalar {
        self.touch(array, ty, unit, false).map_or(Scalar::of(ty, 0), |at| Scalar::from_bytes(ty, &self.memory[at..]))
    }

    fn store(&mut self, array: ArrayId, unit: i64, value: Scalar) {
        if let Some(at) = self.touch(array, value.ty, unit, true) {
            value.write_to(&mut self.memory[at..]);
        }
    }

    /// Records an access of a unit, and returns its position in memory. `None`, with a fault, if the unit is outside
    /// memory.
    fn touch(&mut self, id: ArrayId, ty: Type, unit: i64, is_store: bool) -> Option<usize> {
        let array = self.schedule.array(id);
        let at = self.starts[&id].checked_add_signed(unit as isize * array.element.bytes() as isize);
        let Some(at) = at.filter(|at| at + ty.bytes() <= self.memory.len()) else {
            self.fault = Some(format!("{} has no unit {unit}", array.name));
            return None;
        };
        if array.storage != Storage::Local {
            let (first, is_stored) = self.touched.entry(at).or_insert((self.part, false));
            *is_stored |= is_store;
            if *first != self.part && *is_stored {
                self.fault = Some(format!("parts {first} and {} race for unit {unit} of {}", self.part, array.name));
            }
        }
        Some(at)
    }
}

impl Source for &mut Machine<'_> {
    fn view(&self, _: ArrayId) -> Option<&View> {
        None
    }

    fn load(&mut self, array: ArrayId, ty: Type, subscripts: &[i64]) -> Scalar {
        self.fetch(array, ty, subscripts[0])
    }

    fn input(&self, input: Input) -> i64 {
        match input {
            Input::Part => self.part,
            Input::Parts => self.parts,
            _ => input.given(self.operands),
        }
    }
}
