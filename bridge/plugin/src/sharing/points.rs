//! A `parallel do` over the points of an array, and the elements of variables and expressions at those points.

use fxla_fir::types::{self, is_intrinsic_scalar};
use fxla_fir::{Op, Value};
use itertools::Itertools;

use crate::entity::Entity;
use crate::omp::{edit, runs};

pub struct PointLoop {
    pub parallel: Op,
    pub nest: Op,
    pub points: Value,
    /// From one, fastest first.
    indices: Vec<Value>,
}

impl PointLoop {
    /// Inserts an empty loop.
    pub fn new(array: Value, before: Op) -> Self {
        let extents = extents(array, before);
        let one = before.splice(&[], "%one = arith.constant 1 : i64").result();
        let points = runs::point_count(&extents, before);
        let parallel = parallel_do(&extents, one, before);
        let nest = edit::loop_nest(parallel);
        let end = nest.body().terminator();
        let indices = nest.body().arguments().into_iter().rev().map(|index| index.converted("index", end)).collect();
        Self { parallel, nest, points, indices }
    }

    /// Inserts code in the loop for the element of `value`, which may be a scalar.
    pub fn element(&self, value: Value, before: Op) -> Option<Value> {
        let entity = Entity::new("array", value);
        let rank = entity.extents.len();
        if !is_intrinsic_scalar(&entity.element) || rank != 0 && rank != self.indices.len() || !has_extents(value) {
            return None;
        }
        let names = (0..rank).map(|dim| format!("i{dim}")).collect_vec();
        let values = names.iter().map(String::as_str).zip(self.indices.clone()).chain([("array", value)]).collect_vec();
        let bounds = if types::is_descriptor(&value.ty()) { entity.bounds() } else { String::new() };
        let element = entity.element_at(&names.iter().map(|name| format!("%{name}")).collect_vec());
        Some(before.splice(&values, &format!("%one = arith.constant 1 : index\n{bounds}\n{element}")).result())
    }
}

/// False for a bare address whose type does not give the array's extents.
pub fn has_extents(value: Value) -> bool {
    let ty = value.ty();
    !types::is_address(&ty) || !types::is_described(&ty) && types::contents(&ty).0.iter().all(Option::is_some)
}

/// As `i64`, fastest first.
pub fn extents(array: Value, before: Op) -> Vec<Value> {
    let entity = Entity::new("array", array);
    let extent = |dim| {
        let text = format!("{}\n%extent = fir.convert %array_extent{dim} : (index) -> i64", entity.bounds());
        before.splice(&[("array", array)], &text).result()
    };
    (0..entity.extents.len()).map(extent).collect()
}

fn parallel_do(extents: &[Value], one: Value, before: Op) -> Op {
    let rank = extents.len();
    let names = (0..rank).map(|dim| format!("extent{dim}")).collect_vec();
    let values = names.iter().map(String::as_str).zip(extents.iter().copied()).chain([("one", one)]).collect_vec();
    let indices = (0..rank).map(|level| format!("%index{level}")).join(", ");
    let lasts = names.iter().rev().map(|name| format!("%{name}")).join(", ");
    let ones = vec!["%one"; rank].join(", ");
    let text = format!(
        "omp.parallel {{
           omp.wsloop nowait {{
             omp.loop_nest ({indices}) : i64 = ({ones}) to ({lasts}) inclusive step ({ones}) collapse({rank}) {{
               omp.yield
             }}
           }}
           omp.terminator
         }}"
    );
    before.splice(&values, &text)
}

fn elemental(expression: Value) -> Option<Op> {
    match expression.defined_by("hlfir.no_reassoc") {
        Some(parentheses) => elemental(parentheses.operand(0)),
        None => expression.defined_by("hlfir.elemental"),
    }
}

/// Replaces each element of an expression in `root` with the code that computes the element.
pub fn inline_expressions(root: Op) -> Option<()> {
    for apply in root.find_all("hlfir.apply") {
        let copy = apply.insert_copy_of(elemental(apply.operand(0))?);
        inline_expressions(copy)?;
        for (parameter, index) in copy.body().arguments().into_iter().zip(&apply.operands()[1..]) {
            parameter.replace_with(index.converted("index", copy));
        }
        copy.body().statements().into_iter().for_each(|op| op.move_before(apply));
        apply.result().replace_with(copy.body().terminator().operand(0).converted(&apply.result().ty(), apply));
        copy.erase();
        apply.erase();
    }
    Some(())
}

/// `None` if something still needs an expression as a whole.
pub fn erase_expressions(operations: Vec<Op>) -> Option<()> {
    for op in operations.into_iter().rev() {
        if op.is("hlfir.shape_of") {
            op.result().replace_with(elemental(op.operand(0))?.operand(0));
            op.erase();
        } else if op.is("hlfir.destroy") {
            op.erase();
        } else if op.results().iter().any(|result| result.ty().starts_with("!hlfir.expr")) {
            (!op.result().is_used()).then(|| op.erase())?;
        }
    }
    Some(())
}
