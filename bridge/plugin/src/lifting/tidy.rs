//! Prepares an array region for the lifter, which expects independent statements, each at its own source line.

use fxla_fir::Op;
use itertools::Itertools;

use crate::region::Region;

/// Moves what is not one of the user's statements out of a region, and corrects source lines.
pub fn array_region(region: &Region) {
    open_blocks(region.construct);
    if region.team.is_some() {
        hoist_private_copies(region.construct);
    }
    // flang gives these operations the place of the previous statement.
    let is_misplaced = |op: &Op| ["hlfir.where", "hlfir.elsewhere", "omp.critical"].contains(&op.name());
    for op in region.construct.walk().into_iter().filter(is_misplaced) {
        if let Some(first) = op.walk().get(1) {
            op.take_location(*first);
        }
    }
}

/// Moves the stack save and restore of each `block` construct outside the region, where they free the same memory.
/// Inside, the pair would tie the block's statements together.
fn open_blocks(construct: Op) {
    let [body] = construct.blocks(0)[..] else { return };
    for restore in body.statements().into_iter().filter(|op| op.is("llvm.intr.stackrestore")) {
        let save = restore.operand(0).definition().expect("the stack was saved");
        // A pair that surrounds a single call has one place, and stays.
        if save.place() != restore.place() && save.ancestors().next() == Some(construct) {
            save.move_before(construct);
            restore.move_before(construct.next());
        }
    }
}

/// Moves the code that makes a `parallel workshare`'s firstprivate copies ahead of the region. flang puts that code at
/// the top of the region, with the source places of the variables' declarations.
fn hoist_private_copies(construct: Op) {
    let operations = construct.body().statements();
    let copies = operations.iter().filter(|op| op.is("fir.alloca") && op.attribute("pinned").is_some());
    let copies = copies.filter(|op| op.string("uniq_name").is_some_and(|name| name.starts_with("_Q")));
    let places = copies.chain([&construct]).map(|op| op.place()).collect_vec();
    operations.iter().take_while(|op| places.contains(&op.place())).for_each(|op| op.move_before(construct));
}
