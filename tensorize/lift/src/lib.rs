//! Turns the HLFIR and FIR operations of a region into kernels. This crate knows nothing of devices.
//!
//! `statements` cuts a block into statements, `eval` runs each one symbolically into a kernel, `segments` groups the
//! outcomes into pieces, and `host` writes the code that hands a kernel its variables.

mod eval;
mod host;
mod mlir;
mod names;
mod segments;
mod statements;
mod types;

pub use crate::names::module_function;
use std::cell::OnceCell;
use std::ops::Range;

use fxla_ir::Kernel;
use melior::ir::OperationRef;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::mlir::{Node, Ssa};
use crate::types::Form;

/// An operation in a module that outlives `'m`.
pub type Operation<'m> = OperationRef<'m, 'm>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// For a compiled program, whose descriptors give shapes and bounds at each launch.
    Run,
    /// For `fxla translate`: variables have the extents that the source declares, and scalar statements are lifted too.
    Translate,
}

/// Consecutive operations of a block.
pub enum Piece<'m> {
    Lifted(Lifted<'m>),
    Native(Native<'m>),
}

impl<'m> Piece<'m> {
    pub fn operations(&self) -> &[Operation<'m>] {
        match self {
            Self::Lifted(Lifted { operations, .. }) | Self::Native(Native { operations, .. }) => operations,
        }
    }
}

/// Statements that one kernel can replace. No value that they define is used after them.
pub struct Lifted<'m> {
    pub operations: Vec<Operation<'m>>,
    /// The source line of each statement.
    pub lines: Vec<u32>,
    pub kernel: Kernel,
    /// For each of the kernel's arrays that is a variable, how the host reaches it.
    roots: Vec<Option<host::Root<'m>>>,
}

/// Operations that stay as they are. Their values may be used by later pieces.
pub struct Native<'m> {
    pub operations: Vec<Operation<'m>>,
    pub file: String,
    pub line: u32,
    /// Why a statement could not be lifted. Declarations, and scalar statements on their own, have no reason.
    pub reason: Option<String>,
    /// Whether this is one statement that works on arrays. Such a piece always has a reason.
    pub array_statement: bool,
}

/// Cuts consecutive operations of one block into statements. `None` if some of them define values for later ones.
pub fn statements<'m>(operations: &[Operation<'m>]) -> Option<Vec<Vec<Operation<'m>>>> {
    let nodes: Vec<Node> = operations.iter().map(|&operation| operation.into()).collect();
    let statement =
        |span: &statements::Span<'_, 'm>| (!span.shared).then(|| span.nodes.iter().map(|node| node.0).collect());
    statements::cut(&nodes).iter().map(statement).collect()
}

/// Lifts the regions of one module.
pub struct Lifter<'m> {
    module: Node<'m>,
    mode: Mode,
    types: types::Types,
    symbols: OnceCell<FxHashMap<&'m str, Node<'m>>>,
    sequence_dummies: OnceCell<FxHashSet<&'m str>>,
}

impl<'m> Lifter<'m> {
    pub fn new(module: Operation<'m>, mode: Mode) -> Self {
        Self {
            module: module.into(),
            mode,
            types: types::Types::default(),
            symbols: OnceCell::new(),
            sequence_dummies: OnceCell::new(),
        }
    }

    /// Cuts consecutive operations of one block, without its terminator, into pieces. Changes nothing.
    pub fn lift(&self, operations: &[Operation<'m>], procedure: &str) -> Vec<Piece<'m>> {
        let nodes: Vec<Node> = operations.iter().map(|&operation| operation.into()).collect();
        segments::group(self, &statements::cut(&nodes), procedure)
    }

    /// The positions of the longest runs of statements in a block that start and end with one on arrays. No run holds an
    /// operation that `is_barrier` picks, or a construct with statements of its own.
    pub fn array_runs(
        &self,
        operations: &[Operation<'m>],
        is_barrier: &dyn Fn(Operation<'m>) -> bool,
    ) -> Vec<Range<usize>> {
        let nodes: Vec<Node> = operations.iter().map(|&operation| operation.into()).collect();
        if !statements::may_work_on_arrays(&nodes, &self.types) {
            return Vec::new();
        }
        let (mut runs, mut is_open, mut end) = (Vec::<Range<usize>>::new(), false, 0);
        for span in statements::cut(&nodes) {
            let start = end;
            end += span.nodes.len();
            let is_on_arrays = || span.works_on_arrays(&self.types);
            if span.shared
                || span.is_construct()
                || (is_open || is_on_arrays()) && span.nodes.iter().any(|node| is_barrier(node.0))
            {
                is_open = false;
            } else if is_on_arrays() {
                match runs.last_mut().filter(|_| is_open) {
                    Some(run) => run.end = end,
                    None => runs.push(start..end),
                }
                is_open = true;
            }
        }
        runs
    }

    /// A pure procedure as a kernel that `Kernel::link` can inline, or why it cannot be one. Changes nothing.
    pub fn lift_procedure(&self, function: Operation<'m>) -> Result<Lifted<'m>, String> {
        segments::procedure(self, function.into())
    }

    /// Whether `value` declares a dummy array of explicit shape or assumed size. Target regions and contained
    /// procedures declare it again, and only its name tells what it is.
    fn is_sequence_dummy(&self, value: Ssa<'m>) -> bool {
        let is_sequence = |declaration: &Node| {
            let given = declaration.operand(0);
            // A contiguous array of assumed shape is declared by an address too, but is passed by a descriptor.
            let passed = given.defined_by("fir.convert").map_or(given, |cast| cast.operand(0));
            let ty = self.types.parse(given.ty());
            passed.definition().is_none() && ty.form == Form::Address && ty.rank() > 0
        };
        let index = || {
            let scopes = self
                .module
                .body(0)
                .filter(|node| node.name() == "func.func")
                .filter_map(|function| function.body(0).find(|node| node.name() == "fir.dummy_scope"));
            let declarations = scopes.flat_map(|scope| scope.result(0).users()).filter(is_sequence);
            declarations.filter_map(|declaration| declaration.text("uniq_name")).collect()
        };
        let name = value.defined_by("hlfir.declare").and_then(|declaration| declaration.text("uniq_name"));
        name.is_some_and(|name| self.sequence_dummies.get_or_init(index).contains(name))
    }

    /// The module's procedure or global of this name.
    fn symbol(&self, name: &str) -> Option<Node<'m>> {
        let index = || self.module.body(0).filter_map(|node| Some((node.text("sym_name")?, node))).collect();
        self.symbols.get_or_init(index).get(name).copied()
    }
}
