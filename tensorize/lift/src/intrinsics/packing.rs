//! `pack` and `unpack`, which place each chosen element by the count of the chosen elements before it.

use fxla_ir::{Compare, Graph, Op, Reducer, Storage, Store, Type, Value};

use super::context::Context;
use crate::fir::Node;
use crate::refusal::{Outcome, refuse};
use crate::symbolic::{View, offset, point, ranges, volume};

/// Scatters the chosen elements into a temporary.
pub fn pack(cx: &mut dyn Context, call: Node) -> Outcome<View> {
    if !cx.is_unconditional() {
        return refuse("it uses `pack` for each element, or in a branch");
    }
    let array = cx.view(call.operand(1))?;
    let mask = cx.view(call.operand(2))?;
    let vector = cx.given(Some(call.operand(3)))?;
    cx.builder()
        .conform(&mask.extents(), &array.extents(), || "the mask of `pack` has another shape than its array".into());
    cx.builder().check_faults();
    let graph = cx.graph();
    let over = ranges(graph, &array.extents());
    let here = point(graph, &over);
    let element = array.at(graph, &here)?;
    let passes = mask.at(graph, &here)?;
    let passes = graph.convert(Type::Bool, passes);
    let mask = View::value(graph, over.clone(), passes);
    let place = count_before(graph, &mask, &here)?;
    let counted = graph.convert(Type::I64, passes);
    let count = graph.reduce(Reducer::Sum, &over, counted);
    let ty = graph.ty(element);
    let count = cx.builder().materialise(&[], count);
    let temporary = cx.builder().kernel.add_array("the result of pack", ty, vec![count], Storage::Temporary);
    let store = Store { mask: Some(passes), ..Store::new(over, temporary, vec![place], element) };
    cx.fill_temporary(store);
    let packed = View { variable: false, ..cx.builder().whole(temporary) };
    let Some(vector) = vector else { return Ok(packed) };

    let graph = cx.graph();
    let length = graph.select(vector.present, vector.over[0].extent, count);
    let over = ranges(graph, &[length]);
    let too_short = graph.compare(Compare::Lt, length, count);
    let here = point(graph, &over);
    let chosen = packed.at(graph, &here)?;
    let filler = vector.at(graph, &here)?;
    let is_chosen = graph.compare(Compare::Lt, here[0], count);
    let element = graph.select(is_chosen, chosen, filler);
    cx.fault(too_short, "the vector of `pack` is shorter than the count of its mask".to_owned());
    Ok(View::value(cx.graph(), over, element))
}

pub fn unpack(cx: &mut dyn Context, call: Node) -> Outcome<View> {
    let vector = cx.view(call.operand(1))?;
    let mask = cx.view(call.operand(2))?;
    let field = cx.view(call.operand(3))?;
    cx.builder()
        .conform(&mask.extents(), &field.extents(), || "the field of `unpack` has another shape than its mask".into());
    let graph = cx.graph();
    let passes = graph.convert(Type::Bool, mask.element);
    let counted = graph.convert(Type::I64, passes);
    let mask = View { element: passes, ..mask };
    let over = ranges(graph, &mask.extents());
    let here = point(graph, &over);
    let place = count_before(graph, &mask, &here)?;
    let passes = mask.at(graph, &here)?;
    let chosen = vector.at(graph, &[place])?;
    let filler = field.at(graph, &here)?;
    let element = graph.select(passes, chosen, filler);
    let count = graph.reduce(Reducer::Sum, &mask.over, counted);
    let length = volume(graph, &vector.extents());
    let too_short = graph.compare(Compare::Lt, length, count);
    cx.fault(too_short, "the vector of `unpack` is shorter than the count of its mask".to_owned());
    Ok(View::value(cx.graph(), over, element))
}

/// How many elements of a `Bool` mask are true before the one at `subscripts`, in array element order.
fn count_before(graph: &mut Graph, mask: &View, subscripts: &[Value]) -> Outcome<Value> {
    let sequence = mask.flattened(graph)?;
    let count = offset(graph, subscripts, &mask.extents());
    let body = graph.convert(Type::I64, sequence.element);
    Ok(graph.insert(Op::Prefix { over: sequence.over[0], body, count }))
}
