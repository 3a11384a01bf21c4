//! Finds the statements that `--fxla-auto` offers to the lifter: runs of array statements that no directive governs.

use std::collections::HashSet;

use fxla_ir::Action;
use fxla_lift::{Lifted, Lifter, Piece};

use crate::fir::operands::DECLARE_DUMMY_SCOPE;
use crate::fir::origin;
use crate::mlir::{Block, Op};

/// A guard would cost a vector or a small matrix more than its statement does, by keeping it out of registers.
const TINY_POINTS: i64 = 16;

/// Operations that hold the user's own statements.
const CONSTRUCTS: &[&str] = &["fir.do_loop", "fir.if", "fir.iterate_while"];

pub fn is_on() -> bool {
    std::env::var_os("FXLA_AUTO").is_some_and(|value| value == "1")
}

/// The procedures to look in. Kernels raise no IEEE flags, so there are none in a file that tests those, and none in
/// one with coarrays.
pub fn functions(module: Op) -> Vec<Op> {
    let members = module.body().operations();
    let tests_flags = members.iter().any(|op| op.string("sym_name").is_some_and(|name| name.ends_with("etestexcept")));
    if !is_on() || tests_flags || module.walk().iter().any(|op| op.name().starts_with("mif.")) {
        return Vec::new();
    }
    members.into_iter().filter(|op| op.is("func.func") && !op.blocks(0).is_empty()).collect()
}

/// Calls `lift` on each run in a block and in the constructs inside it, and returns the pieces of each.
pub fn lift_runs(
    block: Block,
    lifter: &Lifter<'static>,
    lift: &mut dyn FnMut(&[Op]) -> Vec<Piece<'static>>,
) -> Vec<Vec<Piece<'static>>> {
    let operations = block.statements();
    let is_barrier = |op: fxla_lift::Operation<'static>| Op(op).walk().into_iter().any(must_stay);
    let runs = lifter.array_runs(&operations.iter().map(|op| op.0).collect::<Vec<_>>(), &is_barrier);
    let mut found: Vec<_> = runs.into_iter().map(|run| lift(&operations[run])).collect();
    let segments = found
        .iter()
        .flatten()
        .filter_map(|piece| if let Piece::Lifted(segment) = piece { Some(segment) } else { None });
    let lifted: HashSet<usize> = segments.flat_map(|segment| &segment.operations).map(|op| Op(*op).id()).collect();
    for construct in operations.into_iter().filter(|op| CONSTRUCTS.contains(&op.name()) && !lifted.contains(&op.id())) {
        for inner in [0, 1].into_iter().flat_map(|region| construct.blocks(region)) {
            found.extend(lift_runs(inner, lifter, lift));
        }
    }
    found
}

/// Directives have their own rules, and other code may be using what is asynchronous. Old programs declare a dummy
/// array's last extent as one to mean any.
fn must_stay(op: Op) -> bool {
    let is_special = |declaration: Op| {
        let is_dummy = || !declaration.operand_group(DECLARE_DUMMY_SCOPE).is_empty();
        let ty = declaration.operand(0).ty();
        let last_extent =
            || ty.split_once("!fir.array<")?.1.split('x').take_while(|n| *n == "?" || n.parse::<u64>().is_ok()).last();
        declaration.has_flag("fortran_attrs", "asynchronous") || last_extent() == Some("1") && is_dummy()
    };
    let declarations =
        || op.operands().into_iter().filter_map(|value| value.definition()).filter(|op| origin::is_declaration(*op));
    op.name().starts_with("omp.") || op.name().starts_with("acc.") || declarations().any(is_special)
}

/// Only the main program's own statements, outside its loops, are sure to run once. Their guards cost nothing.
pub fn may_repeat(op: Op) -> bool {
    let outermost = [op].into_iter().chain(op.ancestors().take_while(|outer| outer.is("fir.if"))).last().unwrap_or(op);
    let main = outermost.ancestors().next().filter(|function| function.string("sym_name") == Some("_QQmain"));
    main.is_none_or(|main| !outermost.precedes(main.body().terminator()))
}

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
