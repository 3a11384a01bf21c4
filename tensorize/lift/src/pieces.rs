//! What the lifter makes of a block: runs of operations that a kernel can replace, and runs that stay native.

use fxla_fir::types::Form;
use fxla_ir::{ArrayId, Kernel};

use crate::fir::{Node, Ssa};
use crate::host;
use crate::host::{Part, Root};

/// Consecutive operations of a block.
pub enum Piece {
    Lifted(Lifted),
    Native(Native),
}

impl Piece {
    pub fn operations(&self) -> &[Node] {
        match self {
            Self::Lifted(Lifted { operations, .. }) | Self::Native(Native { operations, .. }) => operations,
        }
    }
}

/// Statements that one kernel can replace. No value that they define is used after them.
pub struct Lifted {
    pub operations: Vec<Node>,
    /// The source line of each statement.
    pub lines: Vec<u32>,
    pub kernel: Kernel,
    /// For each of the kernel's arrays that is a variable, how the host reaches the variable.
    pub(crate) roots: Vec<Option<Root>>,
}

impl Lifted {
    /// A variable's extent, if the variable's type fixes it.
    pub fn declared_extent(&self, array: ArrayId, dim: usize) -> Option<i64> {
        let root = self.roots[array.0 as usize].as_ref().filter(|root| root.path.is_empty())?;
        *root.ty.extents.get(dim)?
    }

    /// The segment's operations of which the guard runs copies, to find the variables. `None` if the guard also
    /// allocates or follows a call, or if the kernel copies whole structures.
    pub fn host_operations(&self) -> Option<Vec<Node>> {
        let roots = || self.roots.iter().flatten();
        let is_plain = |root: &Root| {
            !root.allocates && root.actuals.is_empty() && !root.path.iter().any(|part| matches!(part, Part::Words(_)))
        };
        let loops = roots().flat_map(|root| &root.loops).map(|bounds| &bounds.recipe);
        roots().all(is_plain).then(|| roots().map(|root| &root.recipe).chain(loops).flatten().copied().collect())
    }

    /// The kernel's scalar variables, each with its address if the program has that as a value.
    pub fn scalars(&self) -> impl Iterator<Item = (ArrayId, Option<Ssa>)> {
        self.kernel.variables().filter(|id| self.kernel.array(*id).extents.is_empty()).map(|id| {
            let root = self.roots[id.0 as usize].as_ref();
            (id, root.filter(|root| root.path.is_empty() && root.ty.form == Form::Address).map(|root| root.value))
        })
    }

    /// Inserts cheap code ahead of `before` that estimates the kernel's work, and returns the estimate as an `i64`.
    pub fn emit_work(&self, before: Node) -> Ssa {
        host::estimate_work(&self.kernel, &self.roots, before)
    }

    /// Inserts code ahead of `before` that gives one `!fir.llvm_ptr<i8>` for each variable of the kernel, in order:
    /// a scalar's address, the address of an array's descriptor, or null for what is absent.
    /// Stack slots go ahead of `slots_before`, which must dominate `before` and lie outside every loop.
    pub fn emit_variables(&self, before: Node, slots_before: Node) -> Vec<Ssa> {
        host::pass_variables(&self.roots, before, slots_before)
    }
}

/// Operations that stay as they are. Their values may be used by later pieces.
pub struct Native {
    pub operations: Vec<Node>,
    pub file: String,
    pub line: u32,
    /// Why a statement could not be lifted. Declarations, and scalar statements on their own, have no reason.
    pub reason: Option<String>,
    /// Whether the piece is one statement that works on arrays. If it is, `reason` is set.
    pub array_statement: bool,
}
