//! The `matmul` of a column and a row, which is elementwise work and needs no array of its own.

use fxla_fir::operands::DESIGNATE_SUBSCRIPTS;
use fxla_fir::{Op, Value, types};

use super::points::has_extents;
use crate::entity::Entity;

/// Whether `op` is such a product, of reals of one kind.
pub fn is_one(op: Op) -> bool {
    let is_matrix = |value: Value| {
        let entity = Entity::new("matrix", value);
        entity.extents.len() == 2 && has_extents(value) && entity.element == element(op)
    };
    op.is("hlfir.matmul")
        && ["f32", "f64"].contains(&&*element(op))
        && op.operands().into_iter().all(is_matrix)
        && (has_one_element(op.operand(0), 1) || has_one_element(op.operand(1), 0))
}

fn element(product: Op) -> String {
    Entity::new("product", product.result()).element
}

/// Whether a matrix is declared with an extent of one in `dim`, or is a section such as `k:k` there.
fn has_one_element(matrix: Value, dim: usize) -> bool {
    let subscripts = matrix.defined_by("hlfir.designate").map_or(Vec::new(), |op| {
        let has_two_triplets = op.attribute("is_triplet").is_some_and(|flags| flags.ends_with(": true, true>"));
        if has_two_triplets { op.operand_group(DESIGNATE_SUBSCRIPTS) } else { Vec::new() }
    });
    types::contents(&matrix.ty()).0[dim] == Some(1)
        || !subscripts.is_empty() && is_same(subscripts[3 * dim], subscripts[3 * dim + 1])
}

/// For two bounds of one section, between which nothing is stored.
fn is_same(a: Value, b: Value) -> bool {
    let is_plain = |op: Op| ["fir.load", "fir.convert", "arith.addi", "arith.subi"].contains(&op.name());
    a == b
        || a.integer().is_some() && a.integer() == b.integer()
        || a.definition().zip(b.definition()).is_some_and(|(a, b)| {
            let mut pairs = a.operands().into_iter().zip(b.operands());
            is_plain(a)
                && a.name() == b.name()
                && a.result().ty() == b.result().ty()
                && pairs.all(|(a, b)| is_same(a, b))
        })
}

pub fn expand_all(holder: Op) {
    for product in holder.find_all("hlfir.matmul").into_iter().filter(|op| is_one(*op)) {
        let values = [("column", product.operand(0)), ("row", product.operand(1))];
        let [column, row] = values.map(|(name, value)| Entity::new(name, value));
        let [ty, element] = [product.result().ty(), element(product)];
        let flags = product.attribute("fastmath").unwrap_or_else(|| "#arith.fastmath<none>".into());
        // The sum starts at zero, which decides the sign of a product that is zero.
        let text = format!(
            "%one = arith.constant 1 : index
             {}
             {}
             %shape = fir.shape %column_extent0, %row_extent1 : (index, index) -> !fir.shape<2>
             %product = hlfir.elemental %shape unordered : (!fir.shape<2>) -> {ty} {{
             ^body(%i: index, %j: index):
               {}
               {}
               %zero = arith.constant 0.0 : {element}
               %term = arith.mulf %column_element, %row_element {{fastmath = {flags}}} : {element}
               %sum = arith.addf %zero, %term {{fastmath = {flags}}} : {element}
               hlfir.yield_element %sum : {element}
             }}",
            column.bounds(),
            row.bounds(),
            column.element_at(&["%i".into(), "%one".into()]),
            row.element_at(&["%one".into(), "%j".into()]),
        );
        product.result().replace_with(product.splice(&values, &text).result());
        product.erase();
    }
}
