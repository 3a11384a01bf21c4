//! Symbolic memory: gives each SSA value its [`Symbol`], and tracks what variables hold. Knows nothing of branches,
//! loops or calls beyond what control flow records in [`Surroundings`].
//!
//! A variable is one of two things. A *root* is in the program's memory, and becomes an array of the kernel that the
//! host passes at each launch. A *local* is seen by one statement only, and holds a symbol instead of using memory.

mod aliasing;
mod components;
mod identities;
mod locals;
mod operations;
mod outside;
mod recipes;
mod roots;
mod slices;
mod subscripts;
mod values;

use fxla_ir::{ArrayId, Graph, Kernel, Value};
use itertools::Itertools;
use rustc_hash::FxHashMap;

pub use self::locals::Locals;
use self::roots::Roots;
use self::subscripts::Section;
use self::values::Dated;
use crate::builder::Builder;
use crate::fir::{Module, Node, Provenance, Ssa, is_harmless};
use crate::host::{LoopBounds, Root};
use crate::mode::Mode;
use crate::refusal::Outcome;
use crate::symbolic::Symbol;

/// The symbols and variables of one kernel.
pub struct Memory<'l> {
    module: &'l Module,
    pub builder: Builder,
    roots: Roots,
    /// The symbols of values from before the kernel. No store changes them.
    outside: FxHashMap<Ssa, Symbol>,

    // The rest is for the current statement.
    pub around: Surroundings,
    /// What each local holds, unless it is not set.
    pub locals: Locals,
    /// For each array that stands for a local array, the local that holds the contents.
    pub local_arrays: FxHashMap<ArrayId, usize>,
    /// The statement's operations, each with whether the host may run a copy of it ahead of the launch.
    inside: FxHashMap<Node, bool>,
    /// The symbols of the values that the statement has computed.
    values: FxHashMap<Ssa, Dated>,
    sections: Vec<Section>,
}

/// What surrounds the current operation. Control flow writes this, and memory reads it.
#[derive(Default)]
pub struct Surroundings {
    /// How many element loops and branches there are. At zero, the operation runs exactly once.
    pub depth: usize,
    /// The depth of the operations that lie directly in the innermost loop or mask whose body may store.
    pub storing_depth: usize,
    /// The loops whose bounds the host can evaluate.
    pub loops: Vec<LoopBounds>,
    /// The variables of the counted loops in procedures, as `i64`.
    pub counters: Vec<Value>,
    /// What the dummy arguments of inlined procedures stand for, where only the host can take an argument apart.
    pub actuals: FxHashMap<Ssa, Ssa>,
    pub nest: Option<NestStores>,
}

/// What a loop nest may change.
pub struct NestStores {
    /// The memory that the nest's assignments store into.
    pub targets: Vec<Provenance>,
    /// The kernel's arrays from this one on were made for the nest.
    pub first_array: usize,
    /// How many stores the kernel had made before the nest.
    pub first_store: usize,
}

impl<'l> Memory<'l> {
    pub fn new(module: &'l Module, mode: Mode) -> Self {
        Self {
            module,
            builder: Builder::new(mode),
            roots: Roots::default(),
            outside: FxHashMap::default(),
            around: Surroundings::default(),
            locals: Vec::new(),
            local_arrays: FxHashMap::default(),
            inside: FxHashMap::default(),
            values: FxHashMap::default(),
            sections: Vec::new(),
        }
    }

    /// Forgets the last statement's values and locals, and imports the variables that the statement `nodes` uses.
    pub fn begin_statement(&mut self, nodes: &[Node]) -> Outcome<()> {
        let all = nodes.iter().flat_map(|node| node.walk_by_level()).collect_vec();
        self.inside = all.iter().map(|&node| (node, false)).chain(nodes.iter().map(|&node| (node, true))).collect();
        self.around = Surroundings::default();
        self.locals.clear();
        self.local_arrays = FxHashMap::default();
        self.values = FxHashMap::default();
        self.sections.clear();
        self.meet_variables(&all)
    }

    /// The kernel, and the root of each of its arrays that is a variable.
    pub fn finish(mut self) -> (Kernel, Vec<Option<Root>>) {
        let (kernel, arrays) = self.builder.finish();
        (kernel, arrays.iter().map(|array| self.roots.by_array.remove(array)).collect())
    }

    /// Counts an operation as part of the statement. `is_hoistable` lets the host run a copy of it ahead of the launch.
    pub fn include(&mut self, node: Node, is_hoistable: bool) {
        self.inside.insert(node, is_hoistable);
    }

    /// Counts an operation in a loop as part of the statement. The host may run a copy that could crash only if the
    /// loops in [`Surroundings`] all run, and never if the operation is under a mask too.
    pub fn include_in_loop(&mut self, node: Node, is_masked: bool) {
        let is_risky = !is_harmless(node);
        self.include(node, !is_risky || !is_masked);
        self.roots.risky.extend(is_risky.then_some(node));
    }

    /// Whether the host may run a copy of one of the statement's operations ahead of the launch.
    pub fn is_hoistable(&self, node: Node) -> bool {
        self.inside.get(&node) == Some(&true)
    }

    /// Whether the current statement defines `value`.
    pub fn is_inside(&self, value: Ssa) -> bool {
        self.inside.contains_key(&value.owner())
    }

    /// The value in the statement that `value` stands for, if `value` is a dummy argument. Otherwise `value`.
    pub fn actual(&self, value: Ssa) -> Ssa {
        self.around.actuals.get(&value).copied().unwrap_or(value)
    }

    fn graph(&mut self) -> &mut Graph {
        self.builder.graph()
    }
}
