//! Expands `hlfir.cshift` before flang can. flang 22's own expansion marks arithmetic on negative offsets as never
//! wrapping, and LLVM then miscompiles that arithmetic.

use fxla_fir::{Op, Value};
use itertools::Itertools;

use crate::entity::Entity;

pub fn expand_all(module: Op) {
    for cshift in module.find_all("hlfir.cshift") {
        if let Some(dim) = expanded_dimension(cshift) {
            cshift.result().replace_with(expand(cshift, &Entity::new("array", cshift.operand(0)), dim));
            cshift.erase();
        }
    }
}

/// The shifted dimension, from zero, of a `cshift` that is expanded here. `None` for the cases that flang leaves to its
/// runtime library, which shifts correctly.
pub fn expanded_dimension(cshift: Op) -> Option<usize> {
    let is_polymorphic = cshift.result().ty().ends_with("?>");
    dimension(cshift, Entity::new("array", cshift.operand(0)).extents.len()).filter(|_| !is_polymorphic)
}

/// The shifted dimension, from zero, if it is a constant in range.
fn dimension(cshift: Op, rank: usize) -> Option<usize> {
    let Some(dim) = cshift.operands().get(2).copied().filter(|_| rank > 1) else { return Some(0) };
    let mut definition = dim.definition()?;
    while definition.is("fir.convert") {
        definition = definition.operand(0).definition()?;
    }
    let value = definition.attribute("value").filter(|_| definition.is("arith.constant"))?;
    value.split(' ').next()?.parse::<usize>().ok()?.checked_sub(1).filter(|dim| *dim < rank)
}

fn expand(cshift: Op, array: &Entity, dim: usize) -> Value {
    let shift = Entity::new("shift", cshift.operand(1));
    let rank = array.extents.len();
    let indices = (0..rank).map(|dim| format!("%i{dim}")).collect_vec();
    let mut others = indices.clone();
    let mut shifted = indices.clone();
    others.remove(dim);
    shifted[dim] = "%source".into();

    let integer = &shift.element;
    let offset = format!(
        "{}
         %amount = fir.convert %shift_element : ({integer}) -> i128
         %divisor = arith.maxsi %array_extent{dim}, %one : index
         %wide_divisor = fir.convert %divisor : (index) -> i128
         %wide_rest = arith.remsi %amount, %wide_divisor : i128
         %rest = fir.convert %wide_rest : (i128) -> index
         %is_negative = arith.cmpi slt, %rest, %zero : index
         %raised = arith.addi %rest, %divisor : index
         %offset = arith.select %is_negative, %raised, %rest : index",
        shift.element_at(&others)
    );
    let offset = if integer == "i128" { offset } else { offset.replace("i128", "i64") };
    let (once, each) = if shift.extents.is_empty() { (offset, String::new()) } else { (String::new(), offset) };

    let extents = (0..rank).map(|dim| format!("%array_extent{dim}")).join(", ");
    let (length, length_type) = array.length_operand();
    let text = format!(
        "%zero = arith.constant 0 : index
         %one = arith.constant 1 : index
         {array_bounds}
         {shift_bounds}
         {once}
         %shape = fir.shape {extents} : ({index_types}) -> !fir.shape<{rank}>
         %result = hlfir.elemental %shape {length} unordered : (!fir.shape<{rank}>{length_type}) -> {result} {{
         ^body({parameters}):
           {each}
           %ahead = arith.addi %i{dim}, %offset : index
           %wraps = arith.cmpi sgt, %ahead, %array_extent{dim} : index
           %wrapped = arith.subi %ahead, %array_extent{dim} : index
           %source = arith.select %wraps, %wrapped, %ahead : index
           {element}
           hlfir.yield_element %array_element : {element_type}
         }}",
        array_bounds = array.bounds(),
        shift_bounds = shift.bounds(),
        index_types = vec!["index"; rank].join(", "),
        result = cshift.result().ty(),
        parameters = indices.iter().map(|index| format!("{index}: index")).join(", "),
        element = array.element_at(&shifted),
        element_type = array.element_result_type(),
    );
    cshift.splice(&[("array", cshift.operand(0)), ("shift", cshift.operand(1))], &text).result()
}
