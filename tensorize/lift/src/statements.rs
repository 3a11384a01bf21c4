//! Finds the statements in a run of operations, by how long their values live.

use std::iter::successors;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::mlir::{Node, Ssa};
use crate::names::demangle;
use crate::types::Types;

/// Consecutive operations.
pub struct Span<'r, 'm> {
    pub nodes: &'r [Node<'m>],
    /// Whether they define values for later spans, as declarations do. Otherwise they are one statement.
    pub shared: bool,
}

pub fn cut<'r, 'm>(nodes: &'r [Node<'m>]) -> Vec<Span<'r, 'm>> {
    let holder: FxHashMap<Node, usize> =
        nodes.iter().enumerate().flat_map(|(at, node)| node.walk().into_iter().map(move |inner| (inner, at))).collect();
    let last_use = |value: Ssa<'m>| value.users().map(|user| holder.get(&user).copied().unwrap_or(usize::MAX)).max();

    let mut reach: Vec<usize> = nodes
        .iter()
        .enumerate()
        .map(|(at, node)| node.results().into_iter().filter_map(last_use).fold(at, usize::max))
        .collect();
    let calls = holder.keys().filter(|node| node.name() == "fir.call");
    let called: FxHashSet<&str> = calls.filter_map(|call| demangle(call.text("callee")?)).collect();
    // What a shared operation needs, or what lives across one, is shared too.
    let mut shared = vec![false; nodes.len()];
    let mut next_shared = usize::MAX;
    for (at, &node) in nodes.iter().enumerate().rev() {
        if is_declaration(node, &called) || reach[at] >= next_shared {
            (shared[at], next_shared) = (true, at);
        }
    }
    // A statement also holds every use of its temporaries, whose slots flang puts at the start of the procedure.
    for (node, &at) in &holder {
        for slot in node.operands().into_iter().filter(|&operand| is_temporary_slot(operand)) {
            reach[at] = reach[at].max(last_use(slot).filter(|&last| last != usize::MAX).unwrap_or(at));
        }
    }

    let mut spans = Vec::new();
    let (mut start, mut end) = (0, 0);
    for at in 0..nodes.len() {
        end = if shared[at] { at } else { end.max(reach[at]) };
        let next_shared = shared.get(at + 1).copied();
        if next_shared != Some(shared[at]) || !shared[at] && end == at {
            spans.push(Span { nodes: &nodes[start..=at], shared: shared[at] });
            start = at + 1;
        }
    }
    spans
}

fn is_declaration(node: Node, called: &FxHashSet<&str>) -> bool {
    // A statement declares a function's dummy arguments to work out the shape of its result.
    let is_dummy = |name: &str| {
        name.rsplit_once('E').and_then(|(scope, _)| demangle(scope)).is_some_and(|scope| called.contains(scope))
    };
    match node.name() {
        "hlfir.declare" | "fir.declare" => {
            node.text("uniq_name").is_some_and(|name| demangle(name).is_some() && !is_dummy(name))
        }
        // The two ends of a `block`.
        "llvm.intr.stacksave" | "llvm.intr.stackrestore" => true,
        "fir.alloca" => node.operands().is_empty(),
        _ => false,
    }
}

/// Whether `value` is stack memory that the compiler made for itself.
pub fn is_temporary_slot(value: Ssa) -> bool {
    value.defined_by("fir.alloca").is_some_and(|slot| slot.text("uniq_name").and_then(demangle).is_none())
}

/// Whether the operation only gives back what its statement took.
pub fn is_cleanup(node: Node) -> bool {
    matches!(node.name(), "hlfir.destroy" | "hlfir.end_associate" | "fir.freemem")
}

/// The loops, outermost first, in which flang calls an elemental subroutine for each element of its arguments.
/// The user's own loops differ in giving the last value of their variable.
pub fn elemental_call(node: Node) -> Option<Vec<Node>> {
    let is_loop = |node: &Node| node.name() == "fir.do_loop" && node.results().is_empty();
    let loops: Vec<Node> =
        successors(Some(node).filter(is_loop), |outer| outer.body(0).next().filter(is_loop)).collect();
    let is_call = |node: Node| {
        node.name() == "fir.call" && node.results().is_empty() && node.has_flag("procedure_attrs", "elemental")
    };
    let (innermost, outer) = loops.split_last()?;
    (innermost.body(0).any(is_call) && outer.iter().all(|outer| outer.body(0).count() == 2)).then_some(loops)
}

/// A quick look, which is all that most blocks of a program need.
pub fn may_work_on_arrays(nodes: &[Node], types: &Types) -> bool {
    nodes.iter().any(|node| match node.name() {
        "hlfir.assign" => types.parse(node.operand(1).ty()).rank() > 0,
        "hlfir.declare" | "hlfir.designate" | "hlfir.no_reassoc" | "hlfir.associate" | "hlfir.end_associate" => false,
        "fir.call" | "fir.do_loop" => {
            (node.name() == "fir.call" || node.results().is_empty())
                && Span { nodes: &[*node], shared: false }.works_on_arrays(types)
        }
        name => name.starts_with("hlfir.") || name == "fir.do_concurrent",
    })
}

impl Span<'_, '_> {
    /// Whether it is the user's own `do` or `if`, as opposed to one that flang made for an expression.
    pub fn is_construct(&self) -> bool {
        let assigns_variable = |node: &Node| {
            node.name() == "hlfir.assign" && crate::names::designator(node.operand(1)).is_some()
                || node.name() == "hlfir.region_assign"
        };
        self.nodes.iter().any(|node| match node.name() {
            "fir.do_loop" if elemental_call(*node).is_some() => false,
            "fir.do_loop" | "fir.if" | "fir.iterate_while" => node.walk().iter().any(assigns_variable),
            _ => false,
        })
    }

    /// The file and line of the operation that does the statement's work.
    pub fn position(&self) -> (String, u32) {
        self.nodes.iter().rfind(|&&node| !is_cleanup(node)).unwrap_or(&self.nodes[0]).position()
    }

    pub fn works_on_arrays(&self, types: &Types) -> bool {
        let is_array = |value: &Ssa| types.parse(value.ty()).rank() > 0;
        let passed_array = |argument: &Ssa| argument.defined_by("fir.convert").is_some_and(|c| is_array(&c.operand(0)));
        self.nodes.iter().flat_map(|node| node.walk()).any(|node| match node.name() {
            "hlfir.declare" | "hlfir.designate" | "hlfir.copy_in" | "hlfir.copy_out" => false,
            "hlfir.forall" | "hlfir.where" | "hlfir.elemental_addr" | "fir.do_concurrent" | "omp.loop_nest" => true,
            "fir.do_loop" => node.attribute("unordered").is_some() || elemental_call(node).is_some(),
            "fir.call" => {
                let library = node.text("callee").and_then(|callee| callee.strip_prefix("_FortranA"));
                let housekeeping = ["io", "Allocatable", "Pointer", "Initialize", "Destroy"];
                library.is_some_and(|name| !housekeeping.iter().any(|kind| name.starts_with(kind)))
                    && node.operands().iter().any(passed_array)
            }
            name => {
                name.starts_with("hlfir.")
                    && !is_cleanup(node)
                    && node.operands().iter().chain(&node.results()).any(is_array)
            }
        })
    }
}
