//! `size`, `lbound` and `ubound`, where flang does not read the answer off the descriptor itself.

use fxla_ir::{Binary, Graph, Value};

use super::context::{Context, dimension};
use crate::fir::Node;
use crate::refusal::Outcome;
use crate::symbolic::{View, choose};

pub fn size(cx: &mut dyn Context, call: Node) -> Outcome<Value> {
    let over = cx.view(call.operand(0))?.over;
    Ok(cx.graph().volume(&over))
}

/// The one of an array's `answers` that the `dim` argument picks.
pub fn along(cx: &mut dyn Context, call: Node, answers: fn(&View, &mut Graph) -> Vec<Value>) -> Outcome<Value> {
    let array = cx.view(call.operand(0))?;
    let answers = answers(&array, cx.graph());
    let dim = dimension(cx, call.operand(1), answers.len())?;
    Ok(choose(cx.graph(), dim, &answers))
}

pub fn upper_bounds(cx: &mut dyn Context, call: Node) -> Outcome<View> {
    let ty = cx.element_type(call.operand(0).unconverted())?;
    let array = cx.view(call.operand(1))?;
    let graph = cx.graph();
    let lower = array.lbound(graph);
    let upper = |(lower, extent): (Value, Value)| {
        let end = graph.add(lower, extent);
        let last = graph.with(end, Binary::Sub, 1);
        graph.convert(ty, last)
    };
    let bounds: Vec<Value> = lower.into_iter().zip(array.extents()).map(upper).collect();
    let rank = graph.int(bounds.len() as i64);
    let over = graph.range(rank);
    let element = graph.choose(over.var, &bounds);
    Ok(View::value(graph, vec![over], element))
}
