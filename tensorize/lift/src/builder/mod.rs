//! The kernel under construction: its statements so far, and the checks that it still owes.

mod faults;
mod unused;

use std::collections::BTreeSet;

use fxla_ir::{Action, ArrayId, Graph, Kernel, Op, Range, Statement, Value};

pub use self::faults::{Fault, fault_value};
use crate::mode::Mode;
use crate::symbolic::{View, point, ranges};

/// What one of the kernel's stores changes.
pub struct Written {
    pub array: ArrayId,
    pub reallocates: bool,
}

/// A point in the construction to which [`Builder::roll_back`] can return.
#[derive(Clone, Copy)]
pub struct Checkpoint {
    pub statements: usize,
    stores: usize,
    last_checks: usize,
}

/// Builds one kernel. Knows nothing of FIR.
pub struct Builder {
    pub kernel: Kernel,
    pub mode: Mode,
    /// The source line that new statements get.
    pub line: u32,
    /// The faults that have arisen and have no check yet.
    pub faults: Vec<Fault>,
    /// The checks that wait until the kernel ends.
    pub last_checks: Vec<Statement>,
    written: Vec<Written>,
    /// The symbols of the inlined procedures that other files can see.
    inlined: BTreeSet<&'static str>,
}

impl Builder {
    pub fn new(mode: Mode) -> Self {
        Self {
            kernel: Kernel::default(),
            mode,
            line: 0,
            faults: Vec::new(),
            last_checks: Vec::new(),
            written: Vec::new(),
            inlined: BTreeSet::new(),
        }
    }

    /// The kernel, and for each of its arrays the number that the array had during construction.
    pub fn finish(mut self) -> (Kernel, Vec<ArrayId>) {
        self.kernel.statements.append(&mut self.last_checks);
        self.kernel.callees.extend(self.inlined.into_iter().map(str::to_owned));
        let kept = unused::drop_unused_arrays(&mut self.kernel);
        (self.kernel, kept)
    }

    pub fn graph(&mut self) -> &mut Graph {
        &mut self.kernel.graph
    }

    /// Adds a statement.
    pub fn emit(&mut self, action: Action) {
        if let Action::Store(store) = &action {
            self.written.push(Written { array: store.array, reallocates: store.reallocate.is_some() });
        }
        self.kernel.statements.push(Statement { line: self.line, action });
    }

    /// Stores `value` at each point of `over` in a new temporary, and returns the load of that element.
    pub fn materialise(&mut self, over: &[Range], value: Value) -> Value {
        self.kernel.materialise(self.line, over, value)
    }

    /// The stores that [`Self::emit`] has added, in order.
    pub fn written(&self) -> &[Written] {
        &self.written
    }

    /// Lists an inlined procedure among the kernel's callees, so that the runtime can tell if the program overrides it.
    pub fn note_inlined(&mut self, symbol: &'static str) {
        self.inlined.insert(symbol);
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            statements: self.kernel.statements.len(),
            stores: self.written.len(),
            last_checks: self.last_checks.len(),
        }
    }

    /// Drops the statements added since `checkpoint`, and the faults that have no check yet.
    pub fn roll_back(&mut self, checkpoint: Checkpoint) {
        self.kernel.statements.truncate(checkpoint.statements);
        self.written.truncate(checkpoint.stores);
        self.last_checks.truncate(checkpoint.last_checks);
        self.faults.clear();
    }

    /// A view of all of an array. A variable has the bounds that its descriptor gives.
    pub fn whole(&mut self, array: ArrayId) -> View {
        let extents = self.kernel.array(array).extents.clone();
        let over = ranges(self.graph(), &extents);
        let subscripts = point(self.graph(), &over);
        let element = self.kernel.load(array, subscripts);
        let mut view = View { variable: true, ..View::value(self.graph(), over, element) };
        if self.kernel.array(array).storage.is_variable() {
            view.lower = (0..extents.len() as u8).map(|dim| self.graph().insert(Op::Lower(array, dim))).collect();
        }
        view
    }
}
