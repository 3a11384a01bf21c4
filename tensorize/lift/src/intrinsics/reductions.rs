//! Reductions, with their `dim` and `mask` arguments.

use fxla_ir::{Compare, Range, Reducer, Type, Value};

use super::context::{Context, dimension};
use super::elemental;
use crate::fir::{Node, Ssa, quoted};
use crate::refusal::Outcome;
use crate::symbolic::{Symbol, View, choose, point, ranges, with_inserted, without};

/// How a reduction walks its argument.
pub struct Walk {
    /// The result's dimensions.
    pub kept: Vec<Range>,
    pub reduced: Vec<Range>,
    /// The argument's subscripts at a point of `kept` and `reduced`.
    pub subscripts: Vec<Value>,
}

/// The walk along `dim`, or over all of `array` if there is no `dim`.
pub fn walk_along(cx: &mut dyn Context, array: &View, dim: Option<Ssa>) -> Outcome<Walk> {
    let extents = array.extents();
    let Some(dim) = dim else {
        let reduced = ranges(cx.graph(), &extents);
        return Ok(Walk { kept: Vec::new(), subscripts: point(cx.graph(), &reduced), reduced });
    };
    let dim = dimension(cx, dim, extents.len())?;
    let others = without(cx.graph(), &extents, dim);
    let along = choose(cx.graph(), dim, &extents);
    let (kept, reduced) = (ranges(cx.graph(), &others), ranges(cx.graph(), &[along]));
    let here = point(cx.graph(), &kept);
    let position = cx.graph().index(reduced[0].var);
    Ok(Walk { subscripts: with_inserted(cx.graph(), &here, dim, position), kept, reduced })
}

/// Whether an optional mask lets the element at `subscripts` through.
pub fn mask_at(cx: &mut dyn Context, mask: Option<Ssa>, subscripts: &[Value]) -> Outcome<Value> {
    let Some(mask) = cx.given(mask)? else { return Ok(cx.graph().bool(true)) };
    let graph = cx.graph();
    let element = mask.at(graph, subscripts)?;
    let passes = graph.convert(Type::Bool, element);
    let always = graph.bool(true);
    Ok(graph.select(mask.present, passes, always))
}

/// The array that is reduced, which must conform with its mask.
pub fn searched_view(cx: &mut dyn Context, array: Ssa, mask: Option<Ssa>) -> Outcome<View> {
    let Some(mask) = cx.given(mask)? else { return cx.view(array) };
    let view = cx.view(array)?;
    let message = || format!("{} has another shape than its mask", quoted(array));
    cx.builder().conform(&mask.extents(), &view.extents(), message);
    Ok(view)
}

/// `sum`, `product`, `minval` and `maxval`.
pub fn reduction(cx: &mut dyn Context, node: Node, reducer: Reducer) -> Outcome<Symbol> {
    let result = combine(cx, reducer, node.operand(0), node.optional_operand(1), node.optional_operand(2))?;
    Ok(Symbol::array(cx.graph(), result.over, result.element))
}

/// `iall`, `iany` and `iparity` of a whole array.
pub fn bitwise(cx: &mut dyn Context, call: Node, reducer: Reducer) -> Outcome<Value> {
    Ok(combine(cx, reducer, call.operand(0), None, Some(call.operand(4)))?.element)
}

/// `iall`, `iany` and `iparity` with `dim`.
pub fn bitwise_along(cx: &mut dyn Context, call: Node, reducer: Reducer) -> Outcome<View> {
    combine(cx, reducer, call.operand(1), Some(call.operand(2)), Some(call.operand(5)))
}

fn combine(cx: &mut dyn Context, reducer: Reducer, array: Ssa, dim: Option<Ssa>, mask: Option<Ssa>) -> Outcome<View> {
    let array = searched_view(cx, array, mask)?;
    let Walk { kept, reduced, subscripts } = walk_along(cx, &array, dim)?;
    let passes = mask_at(cx, mask, &subscripts)?;
    let ty = cx.graph().ty(array.element);
    let graph = cx.graph();
    let element = array.at(graph, &subscripts)?;
    let neutral = graph.constant(reducer.identity(ty));
    let body = graph.select(passes, element, neutral);
    let mut result = graph.reduce(reducer, &reduced, body);
    if ty.is_real() && matches!(reducer, Reducer::Min | Reducer::Max) {
        // Only NaNs give NaN, but no elements at all give `huge`.
        let any = if reduced.iter().any(|range| graph.uses(passes, range.var)) {
            graph.reduce(Reducer::Or, &reduced, passes)
        } else {
            let count = graph.volume(&reduced);
            let zero = graph.int(0);
            let filled = graph.compare(Compare::Gt, count, zero);
            graph.and(filled, passes)
        };
        let huge = elemental::huge(ty);
        let empty = graph.real(ty, if reducer == Reducer::Min { huge } else { -huge });
        result = graph.select(any, result, empty);
    }
    Ok(View::value(graph, kept, result))
}

/// `all`, `any` and `count`.
pub fn tally(cx: &mut dyn Context, node: Node, reducer: Reducer) -> Outcome<Symbol> {
    let ty = cx.element_type(node.result())?;
    let result = combine_truths(cx, reducer, ty, node.operand(0), node.operands().get(1).copied())?;
    Ok(Symbol::array(cx.graph(), result.over, result.element))
}

pub fn parity(cx: &mut dyn Context, call: Node) -> Outcome<Value> {
    Ok(combine_truths(cx, Reducer::Xor, Type::Bool, call.operand(0), None)?.element)
}

pub fn parity_along(cx: &mut dyn Context, call: Node) -> Outcome<View> {
    let ty = cx.element_type(call.operand(0).unconverted())?;
    combine_truths(cx, Reducer::Xor, ty, call.operand(1), Some(call.operand(2)))
}

/// Reduces a logical array to a result of the type `ty`.
fn combine_truths(cx: &mut dyn Context, reducer: Reducer, ty: Type, mask: Ssa, dim: Option<Ssa>) -> Outcome<View> {
    let mask = cx.view(mask)?;
    let Walk { kept, reduced, subscripts } = walk_along(cx, &mask, dim)?;
    let graph = cx.graph();
    let element = mask.at(graph, &subscripts)?;
    let truth = graph.convert(Type::Bool, element);
    let body = if reducer == Reducer::Sum { graph.convert(ty, truth) } else { truth };
    let result = graph.reduce(reducer, &reduced, body);
    let result = graph.convert(ty, result);
    Ok(View::value(graph, kept, result))
}
