//! flang's scheduler of `where`, `forall` and vector subscripts on the left looks through `hlfir.declare` to the
//! storage, which does not say `target`. So it takes a pointer never to overlap a local or common variable, and
//! overwrites elements that it has yet to read.

use itertools::Itertools;

use crate::fir::operands::{DECLARE_DUMMY_SCOPE, DECLARE_LENGTHS, DECLARE_SHAPE};
use crate::mlir::Op;

/// Declares each such variable's storage a target too, with an operation at which the scheduler stops.
pub fn mark_all(module: Op) {
    let schedules = |function: &Op| function.walk().iter().any(|op| op.is("hlfir.region_assign"));
    let functions = module.body().operations().into_iter().filter(schedules);
    for declaration in functions.flat_map(|function| function.find_all("hlfir.declare")).filter(is_hidden_target) {
        let storage = declaration.operand(0);
        let [shape, lengths] = [DECLARE_SHAPE, DECLARE_LENGTHS].map(|group| declaration.operand_group(group));
        let sizes = [1, shape.len(), lengths.len(), 0, 0].iter().join(", ");
        let operands = [vec![storage], shape, lengths].concat();
        let attributes = [
            ("uniq_name", "\".target\""),
            ("fortran_attrs", "#fir.var_attrs<target>"),
            ("operandSegmentSizes", &format!("array<i32: {sizes}>")),
        ];
        let marked = declaration.insert_with_result("fir.declare", &operands, &attributes, storage);
        declaration.set_operands(&[&[marked], &declaration.operands()[1..]].concat());
    }
}

/// A procedure's own argument, and what is reached through a descriptor, keep the attribute.
fn is_hidden_target(declaration: &Op) -> bool {
    let storage = declaration.operand(0);
    let is = |flag| declaration.has_flag("fortran_attrs", flag);
    let is_dummy = !declaration.operand_group(DECLARE_DUMMY_SCOPE).is_empty();
    is("target")
        && !is("allocatable")
        && !is_dummy
        && !storage.ty().starts_with("!fir.box")
        && !storage.ty().starts_with("!fir.class")
}
