//! flang sizes an array constructor from its arrays' declared bounds, and in a `target` region it forgets to pass in
//! the variables of those bounds.

use itertools::Itertools;

use crate::mlir::{Op, is_intrinsic_scalar, unwrap_type};
use crate::region::set_operand_group;
use crate::target::{MAP, PRIVATE};

/// Passes by copy each scalar that a region loads from outside itself.
pub fn complete_all(module: Op) {
    for target in module.find_all("omp.target") {
        let entry = target.body().first();
        for load in target.find_all("fir.load") {
            let (address, ty) = (load.operand(0), load.operand(0).ty());
            let is_outside = address.definition().is_some_and(|op| !op.ancestors().contains(&target));
            let scalar = unwrap_type(&ty, "!fir.ref").filter(|ty| is_intrinsic_scalar(ty));
            let Some(scalar) = scalar.filter(|_| is_outside) else { continue };
            let text = format!(
                "%map = omp.map.info var_ptr(%address : {ty}, {scalar}) map_clauses(implicit) capture(ByCopy) -> {ty} {{name = \"\"}}"
            );
            let map = target.splice(&[("address", address)], &text).result();
            set_operand_group(target, MAP, &[target.operand_group(MAP), vec![map]].concat());
            let position = target.body().arguments().len() - target.operand_group(PRIVATE).len();
            let argument = target.body().insert_argument_like(position, address);
            let name = address.definition().and_then(|op| op.attribute("uniq_name")).unwrap_or("\".bound\"".into());
            let text = format!("%a, %b = hlfir.declare %argument {{uniq_name = {name}}} : ({ty}) -> ({ty}, {ty})");
            load.set_operands(&[entry.splice(&[("argument", argument)], &text).result()]);
        }
    }
}
