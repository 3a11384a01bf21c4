//! Prepares an array region for the lifter, which expects independent statements, each at its own source line.

use itertools::Itertools;

use crate::mlir::Op;
use crate::region::Region;

/// Leaves only the user's statements in a region, each apart from the others and at its own line.
pub fn array_region(region: &Region) {
    open_blocks(region.construct);
    if region.team.is_some() {
        hoist_private_copies(region.construct);
    }
    // flang gives these the place of the statement before.
    let is_misplaced = |op: &Op| ["hlfir.where", "hlfir.elsewhere", "omp.critical"].contains(&op.name());
    for op in region.construct.walk().into_iter().filter(is_misplaced) {
        if let Some(first) = op.walk().get(1) {
            op.take_location(*first);
        }
    }
}

/// A `block` construct saves and restores the stack, which would tie its statements together. Doing that outside the
/// region frees the same memory.
fn open_blocks(construct: Op) {
    let [body] = construct.blocks(0)[..] else { return };
    for restore in body.statements().into_iter().filter(|op| op.is("llvm.intr.stackrestore")) {
        let save = restore.operand(0).definition().expect("the stack was saved");
        // The pair around a call has that call's place.
        if save.place() != restore.place() && save.ancestors().next() == Some(construct) {
            save.move_before(construct);
            restore.move_before(construct.next());
        }
    }
}

/// flang makes a `parallel workshare`'s firstprivate copies at the top of the region, at their declarations' places.
fn hoist_private_copies(construct: Op) {
    let operations = construct.body().statements();
    let copies = operations.iter().filter(|op| op.is("fir.alloca") && op.attribute("pinned").is_some());
    let copies = copies.filter(|op| op.string("uniq_name").is_some_and(|name| name.starts_with("_Q")));
    let places = copies.chain([&construct]).map(|op| op.place()).collect_vec();
    operations.iter().take_while(|op| places.contains(&op.place())).for_each(|op| op.move_before(construct));
}
