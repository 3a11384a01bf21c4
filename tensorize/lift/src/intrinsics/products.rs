//! `matmul` and `dot_product`, as sums of products.

use fxla_fir::types::Element;
use fxla_ir::{Binary, Reducer, Type, Unary};

use super::context::Context;
use super::structured::structured_product;
use crate::fir::{Node, quoted};
use crate::refusal::{Outcome, refuse};
use crate::symbolic::{Symbol, point, promote, ranges};

pub fn matmul(cx: &mut dyn Context, node: Node) -> Outcome<Symbol> {
    structured_product(cx, node)?.map_or_else(|| product(cx, node), Ok)
}

/// Contracts the last dimension of the first argument with the first dimension of the second.
pub fn product(cx: &mut dyn Context, node: Node) -> Outcome<Symbol> {
    let (left, right) = (cx.view(node.operand(0))?, cx.view(node.operand(1))?);
    let ty = cx.element_type(node.result())?;
    let logical = ty == Type::Bool || matches!(cx.type_of(node.result()).element, Element::Logical(_));
    let (left_extents, right_extents) = (left.extents(), right.extents());
    let (Some((&inner, rows)), Some((&depth, columns))) = (left_extents.split_last(), right_extents.split_first())
    else {
        return refuse("a matrix product has a scalar argument");
    };
    let names = [0, 1].map(|side| quoted(node.operand(side)));
    cx.builder().conform(&[inner], &[depth], || format!("the inner extents of {} and {} differ", names[0], names[1]));
    let graph = cx.graph();
    let rows = ranges(graph, rows);
    let inner = ranges(graph, &[inner]);
    let columns = ranges(graph, columns);
    let (in_left, in_right) =
        (point(graph, &[&rows[..], &inner].concat()), point(graph, &[&inner[..], &columns].concat()));
    let (a, b) = (left.at(graph, &in_left)?, right.at(graph, &in_right)?);
    let conjugate = node.is("hlfir.dot_product") && graph.ty(a).is_complex();
    let working = if logical { Type::Bool } else { ty };
    let (mut a, b) = (promote(cx.graph(), a, working), promote(cx.graph(), b, working));
    let graph = cx.graph();
    if conjugate {
        let [re, im] = graph.parts(a);
        let im = graph.unary(Unary::Neg, im);
        a = graph.binary(Binary::Complex, re, im);
    }
    let (times, reducer) = if logical { (Binary::And, Reducer::Or) } else { (Binary::Mul, Reducer::Sum) };
    let term = graph.binary(times, a, b);
    let total = graph.reduce(reducer, &inner, term);
    let element = graph.convert(ty, total);
    Ok(Symbol::array(graph, [rows, columns].concat(), element))
}
