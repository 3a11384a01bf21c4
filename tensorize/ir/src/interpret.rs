//! The reference interpreter, which defines what a kernel means. It is written for reading, not speed.

use crate::evaluate::{Evaluator, Source};
use crate::expression::{ArrayId, Input, Scalar, Type};
use crate::program::{Action, Program, Storage, Store};
use crate::repeats::Repeats;
use crate::view::View;

/// Why an interpreter stopped: a failed check, or an invalid access.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Fault {
    pub line: u32,
    pub cause: String,
}

/// Runs a symbolic or a flat `kernel` on `variables`, whose addresses are positions in `memory`. Allocations
/// go at the end of `memory`. Only a flat kernel has `operands`.
pub fn interpret<L>(
    kernel: &Program<L>,
    memory: &mut Vec<u8>,
    variables: &mut [Option<View>],
    operands: &[i64],
) -> Result<(), Fault> {
    let mut machine = Machine {
        kernel,
        memory,
        views: kernel.views(variables.iter().cloned()),
        operands,
        repeats: Repeats::default(),
        fault: None,
    };
    let mut position = 0;
    while let Some(statement) = kernel.statements.get(position) {
        kernel.arrays_used(&statement.action).into_iter().for_each(|array| machine.make(array));
        match &statement.action {
            Action::Store(store) => machine.store(store),
            Action::Repeat { trips } => {
                let trips = Evaluator::new(&kernel.graph, &mut machine).int(*trips);
                position = machine.repeats.begin(kernel, position, trips);
            }
            Action::Again => position = machine.repeats.end(position),
            Action::Check { fault, message } => {
                if Evaluator::new(&kernel.graph, &mut machine).int(*fault) != 0 {
                    machine.fault = Some(message.clone());
                }
            }
        }
        if let Some(cause) = machine.fault {
            return Err(Fault { line: statement.line, cause });
        }
        position += 1;
    }
    for (variable, id) in variables.iter_mut().zip(kernel.variables()) {
        *variable = machine.views[id.0 as usize].take();
    }
    Ok(())
}

struct Machine<'a, L> {
    kernel: &'a Program<L>,
    memory: &'a mut Vec<u8>,
    views: Vec<Option<View>>,
    operands: &'a [i64],
    repeats: Repeats,
    fault: Option<String>,
}

impl<L> Machine<'_, L> {
    fn allocate(&mut self, element: Type, extents: Vec<i64>) -> View {
        let view = View::packed(self.memory.len().next_multiple_of(16) as i64, element.bytes(), extents);
        self.memory.resize(view.address as usize + view.elements() as usize * element.bytes(), 0);
        view
    }

    /// Gives a temporary or a table its memory, if it has none yet.
    fn make(&mut self, id: ArrayId) {
        let kernel = self.kernel;
        let array = self.kernel.array(id);
        if array.storage.is_variable() || self.views[id.0 as usize].is_some() {
            return;
        }
        let mut evaluator = Evaluator::new(&kernel.graph, &mut *self);
        let extents = array.extents.iter().map(|extent| evaluator.int(*extent)).collect();
        let view = self.allocate(array.element, extents);
        if let Storage::Table(values) = &array.storage {
            let cells = self.memory[view.address as usize..].chunks_mut(array.element.bytes());
            cells.zip(values).for_each(|(cell, value)| value.write_to(cell));
        }
        self.views[id.0 as usize] = Some(view);
    }

    fn store(&mut self, store: &Store) {
        let kernel = self.kernel;
        let mut evaluator = Evaluator::new(&kernel.graph, &mut *self);
        let extents: Vec<i64> = store.over.iter().map(|range| evaluator.int(range.extent).max(0)).collect();
        let lower: Vec<i64> = store.reallocate.iter().flatten().map(|bound| evaluator.int(*bound)).collect();
        let mut writes = Vec::new();
        evaluator.for_each_point(&store.over, &mut |at| {
            if store.mask.is_none_or(|mask| at.eval(mask).is_true()) {
                let subscripts: Vec<i64> = store.subscripts.iter().map(|subscript| at.int(*subscript)).collect();
                writes.push((subscripts, at.eval(store.value)));
            }
        });
        let fits = self.views[store.array.0 as usize].as_ref().is_some_and(|view| view.has_extents(&extents));
        if store.reallocate.is_some() && !fits {
            let mut view = self.allocate(kernel.array(store.array).element, extents);
            view.dims.iter_mut().zip(lower).for_each(|(dim, lower)| dim.lower = lower);
            self.views[store.array.0 as usize] = Some(view);
        }
        for (subscripts, value) in writes {
            if let Some(address) = self.address(store.array, &subscripts) {
                value.write_to(&mut self.memory[address..]);
            }
        }
    }

    fn address(&mut self, array: ArrayId, subscripts: &[i64]) -> Option<usize> {
        let address = self.views[array.0 as usize].as_ref().and_then(|view| match self.kernel.array(array).storage {
            Storage::Dummy => view.with_last_extent(-1).address_of(subscripts),
            _ => view.address_of(subscripts),
        });
        if address.is_none() {
            self.fault = Some(format!("{} has no element {subscripts:?}", self.kernel.array(array).name));
        }
        address.map(|address| address as usize)
    }
}

impl<L> Source for &mut Machine<'_, L> {
    fn view(&self, array: ArrayId) -> Option<&View> {
        self.views[array.0 as usize].as_ref()
    }

    fn load(&mut self, array: ArrayId, ty: Type, subscripts: &[i64]) -> Scalar {
        self.address(array, subscripts)
            .map_or(Scalar::of(ty, 0), |address| Scalar::from_bytes(ty, &self.memory[address..]))
    }

    fn input(&self, input: Input) -> i64 {
        input.given(self.operands)
    }

    fn trips(&self) -> &[i64] {
        &self.repeats.done
    }
}
