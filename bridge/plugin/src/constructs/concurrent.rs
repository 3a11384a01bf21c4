//! Makes each outermost `do concurrent` a `target` construct, for `-fdo-concurrent-to-openmp=device`.

use fxla_fir::{Op, origin};

use super::Target;
use super::clauses::Clauses;
use super::notes::Directive;
use crate::captures;

/// The attribute of a `parallel` construct that stands in for one of these `target` constructs.
const MARK: &str = "fxla.concurrent";

/// Puts each loop in a stand-in, before flang makes the loop a `parallel do`. Loops in pure procedures are left alone,
/// since a pure procedure runs wherever its caller does.
pub fn enclose_all(module: Op) {
    let stays = |outer: Op| {
        outer.name().starts_with("omp.") && !outer.is("omp.taskgroup")
            || outer.is("fir.do_concurrent")
            || outer.has_flag("fir.proc_attrs", "pure")
    };
    for concurrent in module.find_all("fir.do_concurrent").into_iter().filter(|op| !op.ancestors().any(stays)) {
        let stand_in = concurrent.splice(&[], "omp.parallel { omp.terminator }");
        stand_in.set_attribute(MARK, "unit");
        concurrent.move_before(stand_in.body().terminator());
    }
}

pub fn is_stand_in(op: Op) -> bool {
    op.is("omp.parallel") && op.attribute(MARK).is_some()
}

/// The `target` construct that each stand-in from [`enclose_all`] means.
pub fn targets(module: Op) -> Vec<Target> {
    let target = |construct: Op| {
        let mut clauses = Clauses::default();
        // Unlike a target construct, the loop leaves its results in the host's scalars.
        for declaration in captures::variables(construct) {
            let reads = |(op, _): &(Op, _)| !op.is_inside(construct) || op.is("fir.load");
            if !origin::accesses(declaration.results()).iter().all(reads) {
                clauses.add_result(origin::variable(declaration));
            }
        }
        let directive = Directive { words: vec!["target"], clauses: Vec::new(), place: construct.place(), construct };
        Target { directive, clauses }
    };
    module.walk().into_iter().filter(|op| is_stand_in(*op)).map(target).collect()
}
