//! Finds the statements that `--fxla-auto` offers to the lifter: runs of array statements that no directive governs.

use std::collections::HashSet;

use fxla_fir::operands::DECLARE_DUMMY_SCOPE;
use fxla_fir::{Block, Op, origin, types};
use fxla_ir::Action;
use fxla_lift::{Lifted, Lifter, Piece};

/// A guard keeps a statement's arrays out of registers. With this few elements, that costs more than the statement
/// does.
const TINY_POINTS: i64 = 16;

/// Operations that hold the user's own statements.
const CONSTRUCTS: &[&str] = &["fir.do_loop", "fir.if", "fir.iterate_while"];

pub fn is_on() -> bool {
    std::env::var_os("FXLA_AUTO").is_some_and(|value| value == "1")
}

/// The procedures to search. There are none in a file that uses coarrays, or that tests IEEE flags, which kernels do
/// not raise.
pub fn functions(module: Op) -> Vec<Op> {
    let members = module.body().operations();
    let tests_flags = members.iter().any(|op| op.string("sym_name").is_some_and(|name| name.ends_with("etestexcept")));
    if !is_on() || tests_flags || module.walk().iter().any(|op| op.name().starts_with("mif.")) {
        return Vec::new();
    }
    members.into_iter().filter(|op| op.is("func.func") && !op.blocks(0).is_empty()).collect()
}

/// Calls `lift` on each run of array statements in a block and in its nested loops and branches. Returns the pieces of
/// each run.
pub fn lift_runs(block: Block, lifter: &Lifter, lift: &mut dyn FnMut(&[Op]) -> Vec<Piece>) -> Vec<Vec<Piece>> {
    let operations = block.statements();
    let is_barrier = |op: Op| op.walk().into_iter().any(must_stay);
    let runs = lifter.array_runs(&operations, &is_barrier);
    let mut found: Vec<_> = runs.into_iter().map(|run| lift(&operations[run])).collect();
    let segments = found
        .iter()
        .flatten()
        .filter_map(|piece| if let Piece::Lifted(segment) = piece { Some(segment) } else { None });
    let lifted: HashSet<usize> = segments.flat_map(|segment| &segment.operations).map(|op| op.id()).collect();
    for construct in operations.into_iter().filter(|op| CONSTRUCTS.contains(&op.name()) && !lifted.contains(&op.id())) {
        for inner in [0, 1].into_iter().flat_map(|region| construct.blocks(region)) {
            found.extend(lift_runs(inner, lifter, lift));
        }
    }
    found
}

/// Whether an operation must be left out of every run. Directives have their own rules, other code may be using an
/// `asynchronous` variable, and old programs declare a dummy array's last extent as 1 to mean any size.
fn must_stay(op: Op) -> bool {
    let is_special = |declaration: Op| {
        let is_dummy = || !declaration.operand_group(DECLARE_DUMMY_SCOPE).is_empty();
        let ends_in_one = || types::contents(&declaration.operand(0).ty()).0.last() == Some(&Some(1));
        declaration.declares("asynchronous") || ends_in_one() && is_dummy()
    };
    let declarations =
        || op.operands().into_iter().filter_map(|value| value.definition()).filter(|op| origin::is_declaration(*op));
    op.name().starts_with("omp.") || op.name().starts_with("acc.") || declarations().any(is_special)
}

/// Whether every statement of a segment has constant extents, and covers at most `TINY_POINTS` points or 4 by 4 by 4.
pub fn is_tiny(segment: &Lifted) -> bool {
    let kernel = &segment.kernel;
    let graph = &kernel.graph;
    let likely = kernel.likely_extents(|array, dim| segment.declared_extent(array, dim));
    kernel.statements.iter().all(|statement| {
        let Action::Store(store) = &statement.action else { return true };
        let extents =
            graph.ranges_in(&store.over, store.values()).into_iter().map(|range| likely.get(&range.extent).copied());
        extents.collect::<Option<Vec<_>>>().is_some_and(|extents| {
            extents.iter().all(|extent| *extent <= 4) && extents.len() <= 3
                || extents.into_iter().fold(1, i64::saturating_mul) <= TINY_POINTS
        })
    })
}
