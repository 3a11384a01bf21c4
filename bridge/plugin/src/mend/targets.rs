//! flang's scheduler of `where`, `forall` and vector subscripts on the left looks through `hlfir.declare` to the
//! storage, which lacks the `target` attribute. The scheduler then assumes that no pointer overlaps a local or common
//! variable, and overwrites elements before they are read.

use fxla_fir::Op;
use fxla_fir::operands::{DECLARE_DUMMY_SCOPE, DECLARE_LENGTHS, DECLARE_SHAPE};
use itertools::Itertools;

/// Puts a `fir.declare` with the `target` attribute over the storage of each affected variable. The scheduler does not
/// look through that operation.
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
        let marked = declaration.insert_with_results("fir.declare", &operands, &attributes, &[&storage.ty()]).result();
        declaration.set_operands(&[&[marked], &declaration.operands()[1..]].concat());
    }
}

/// Whether the scheduler would miss a variable's `target` attribute. It sees the attribute of a dummy argument, and of
/// data behind a descriptor.
fn is_hidden_target(declaration: &Op) -> bool {
    let storage = declaration.operand(0);
    let is = |flag| declaration.declares(flag);
    let is_dummy = !declaration.operand_group(DECLARE_DUMMY_SCOPE).is_empty();
    is("target")
        && !is("allocatable")
        && !is_dummy
        && !storage.ty().starts_with("!fir.box")
        && !storage.ty().starts_with("!fir.class")
}
