//! Replaces OpenMP's constructs with plain code that one thread runs, and finds their parts.

use fxla_fir::Op;
use itertools::Itertools;

use super::private::{self, Privatisers};

/// Puts consecutive operations inside a new construct.
pub fn wrap(operations: &[Op], construct: &str) -> Op {
    let construct = operations[0].splice(&[], &format!("{construct} {{ omp.terminator }}"));
    operations.iter().for_each(|op| op.move_before(construct.body().terminator()));
    construct
}

/// Replaces a construct by its body, which must have no arguments.
pub fn dissolve(construct: Op) {
    if let [body] = construct.blocks(0)[..] {
        body.statements().into_iter().for_each(|op| op.move_before(construct));
    } else {
        // The body has branches, and what holds the construct may allow only one block.
        replace_terminators(construct, "scf.yield");
        construct.splice(&[], "scf.execute_region { scf.yield }").take_body(construct);
    }
    construct.erase();
}

/// Dissolves a construct that had its own stack frame. Arrays of variable size are freed at its exits, or a loop around
/// the construct would pile them up on the stack.
pub fn dissolve_with_stack(construct: Op) {
    if construct.find_all("fir.alloca").iter().any(|op| !op.operands().is_empty()) {
        let top = construct.splice(&[], "%top = llvm.intr.stacksave : !llvm.ptr").result();
        for exit in exits(construct) {
            exit.splice(&[("top", top)], "llvm.intr.stackrestore %top : !llvm.ptr");
        }
    }
    dissolve(construct);
}

/// Replaces a `parallel` construct and its clauses with code for the one thread that meets the construct.
pub fn inline(parallel: Op, privatisers: &Privatisers) {
    private::reduce_in_place(parallel);
    privatisers.apply(parallel, parallel.body().first(), &exits(parallel));
    dissolve_with_stack(parallel);
}

/// Replaces a worksharing loop and its clauses with plain `do` loops.
pub fn serialise_loop(worksharing: Op, privatisers: &Privatisers) {
    let nest = loop_nest(worksharing);
    let after = worksharing.next();
    let mut wrappers = nest.ancestors().take_while_inclusive(|op| *op != worksharing).collect_vec();
    wrappers.reverse();
    for wrapper in wrappers {
        private::reduce_in_place(wrapper);
        privatisers.apply(wrapper, worksharing, &[after]);
    }

    let bounds = nest.operands().into_iter().map(|bound| bound.converted("index", worksharing)).collect_vec();
    let variables = nest.body().arguments();
    let mut before = worksharing;
    for (level, variable) in variables.iter().enumerate() {
        let [first, last, step] = [0, 1, 2].map(|group| bounds[group * variables.len() + level]);
        let text = "fir.do_loop %index = %first to %last step %step { }";
        let body = before.splice(&[("first", first), ("last", last), ("step", step)], text).body();
        before = body.terminator();
        nest.body().replace_argument(*variable, body.arguments()[0].converted(&variable.ty(), before));
    }
    nest.move_before(before);
    dissolve(nest);
    worksharing.erase();
}

/// The loops that a `do` or `simd` construct applies to.
pub fn loop_nest(wrapper: Op) -> Op {
    let mut inside = std::iter::successors(Some(wrapper), |op| Some(op.body().first()));
    inside.find(|op| op.is("omp.loop_nest")).expect("a loop construct holds a loop")
}

/// The worksharing loops that the threads of a `parallel` construct share.
pub fn shared_loops(parallel: Op) -> Vec<Op> {
    let binds_here = |op: &Op| op.ancestors().find(|outer| outer.is("omp.parallel")) == Some(parallel);
    parallel.find_all("omp.wsloop").into_iter().filter(binds_here).collect()
}

/// Replaces each of a construct's [`exits`] with an operation of this name.
pub fn replace_terminators(construct: Op, name: &str) {
    for exit in exits(construct) {
        exit.insert(name, &[], &[]);
        exit.erase();
    }
}

/// The terminators through which control leaves a construct's body.
pub fn exits(construct: Op) -> Vec<Op> {
    let ends = construct.blocks(0).into_iter().map(|block| block.terminator());
    ends.filter(|op| op.is("omp.terminator") || op.is("omp.yield")).collect()
}
