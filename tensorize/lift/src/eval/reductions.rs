//! Reductions, with their `dim` and `mask` arguments, and products of matrices and vectors.

use fxla_ir::{Binary, Compare, Graph, Range, Reducer, Type, Unary, Value};

use super::symbol::{Symbol, View, point, ranges};
use super::{Evaluator, Outcome, model, refuse};
use crate::mlir::{Node, Ssa};
use crate::names::quoted;
use crate::types::Element;

/// How a reduction walks its argument.
pub struct Walk {
    /// The result's dimensions.
    pub kept: Vec<Range>,
    pub reduced: Vec<Range>,
    pub subscripts: Vec<Value>,
}

impl<'m> Evaluator<'_, 'm> {
    pub(super) fn walk(&mut self, array: &View, dim: Option<Ssa<'m>>) -> Outcome<Walk> {
        let extents = array.extents();
        let Some(dim) = dim else {
            let reduced = ranges(self.graph(), &extents);
            return Ok(Walk { kept: Vec::new(), subscripts: point(self.graph(), &reduced), reduced });
        };
        let dim = self.dimension(dim, extents.len())?;
        let (others, along) = (self.without(&extents, dim), self.choose(dim, &extents));
        let (kept, reduced) = (ranges(self.graph(), &others), ranges(self.graph(), &[along]));
        let (here, position) = (point(self.graph(), &kept), self.graph().index(reduced[0].var));
        Ok(Walk { subscripts: self.with_inserted(&here, dim, position), kept, reduced })
    }

    /// Whether an optional mask lets the element at `subscripts` through.
    pub(super) fn mask_at(&mut self, mask: Option<Ssa<'m>>, subscripts: &[Value]) -> Outcome<Value> {
        let Some(mask) = self.given(mask)? else { return Ok(self.graph().bool(true)) };
        let graph = self.graph();
        let element = mask.at(graph, subscripts)?;
        let (passes, always) = (graph.convert(Type::Bool, element), graph.bool(true));
        Ok(graph.select(mask.present, passes, always))
    }

    /// The array of a reduction, which must conform with its mask.
    pub(super) fn searched_view(&mut self, array: Ssa<'m>, mask: Option<Ssa<'m>>) -> Outcome<View> {
        let Some(mask) = self.given(mask)? else { return self.view(array) };
        let view = self.view(array)?;
        let message = || format!("{} has another shape than its mask", quoted(array));
        self.conform(&mask.extents(), &view.extents(), message);
        Ok(view)
    }

    /// `sum`, `product`, `minval` and `maxval`.
    pub(super) fn reduction(&mut self, node: Node<'m>, reducer: Reducer) -> Outcome<Symbol> {
        let result = self.combine(reducer, node.operand(0), node.optional(1), node.optional(2))?;
        Ok(Symbol::array(self.graph(), result.over, result.element))
    }

    pub(super) fn combine(
        &mut self,
        reducer: Reducer,
        array: Ssa<'m>,
        dim: Option<Ssa<'m>>,
        mask: Option<Ssa<'m>>,
    ) -> Outcome<View> {
        let array = self.searched_view(array, mask)?;
        let Walk { kept, reduced, subscripts } = self.walk(&array, dim)?;
        let (passes, ty) = (self.mask_at(mask, &subscripts)?, self.kernel.graph.ty(array.element));
        let graph = self.graph();
        let (element, neutral) = (array.at(graph, &subscripts)?, graph.constant(reducer.identity(ty)));
        let body = graph.select(passes, element, neutral);
        let mut result = graph.reduce(reducer, &reduced, body);
        if ty.is_real() && matches!(reducer, Reducer::Min | Reducer::Max) {
            // Only NaNs give NaN, but no elements at all give `huge`.
            let any = if reduced.iter().any(|range| graph.uses(passes, range.var)) {
                graph.reduce(Reducer::Or, &reduced, passes)
            } else {
                let (count, zero) = (graph.volume(&reduced), graph.int(0));
                let filled = graph.compare(Compare::Gt, count, zero);
                graph.and(filled, passes)
            };
            let huge = model::huge(ty);
            let empty = graph.real(ty, if reducer == Reducer::Min { huge } else { -huge });
            result = graph.select(any, result, empty);
        }
        Ok(View::value(graph, kept, result))
    }

    /// `all`, `any` and `count`.
    pub(super) fn tally(&mut self, node: Node<'m>, reducer: Reducer) -> Outcome<Symbol> {
        let ty = self.element_type(node.result(0))?;
        let result = self.combine_truths(reducer, ty, node.operand(0), node.operands().get(1).copied())?;
        Ok(Symbol::array(self.graph(), result.over, result.element))
    }

    pub(super) fn combine_truths(
        &mut self,
        reducer: Reducer,
        ty: Type,
        mask: Ssa<'m>,
        dim: Option<Ssa<'m>>,
    ) -> Outcome<View> {
        let mask = self.view(mask)?;
        let Walk { kept, reduced, subscripts } = self.walk(&mask, dim)?;
        let graph = self.graph();
        let element = mask.at(graph, &subscripts)?;
        let truth = graph.convert(Type::Bool, element);
        let body = if reducer == Reducer::Sum { graph.convert(ty, truth) } else { truth };
        let result = graph.reduce(reducer, &reduced, body);
        let result = graph.convert(ty, result);
        Ok(View::value(graph, kept, result))
    }

    pub(super) fn norm2(&mut self, array: Ssa<'m>, dim: Option<Ssa<'m>>) -> Outcome<View> {
        let array = self.view(array)?;
        let Walk { kept, reduced, subscripts } = self.walk(&array, dim)?;
        let graph = self.graph();
        let element = array.at(graph, &subscripts)?;
        let norm = euclidean_norm(graph, &reduced, element);
        Ok(View::value(graph, kept, norm))
    }

    /// `matmul` and `dot_product`: the last dimension of one argument against the first of the other.
    pub(super) fn product(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        let (left, right) = (self.view(node.operand(0))?, self.view(node.operand(1))?);
        let ty = self.element_type(node.result(0))?;
        let logical = ty == Type::Bool || matches!(self.type_of(node.result(0)).element, Element::Logical(_));
        let (left_extents, right_extents) = (left.extents(), right.extents());
        let (Some((&inner, rows)), Some((&depth, columns))) = (left_extents.split_last(), right_extents.split_first())
        else {
            return refuse("a matrix product has a scalar argument");
        };
        let names = [0, 1].map(|side| quoted(node.operand(side)));
        self.conform(&[inner], &[depth], || format!("the inner extents of {} and {} differ", names[0], names[1]));
        let graph = self.graph();
        let (rows, inner, columns) = (ranges(graph, rows), ranges(graph, &[inner]), ranges(graph, columns));
        let (in_left, in_right) =
            (point(graph, &[&rows[..], &inner].concat()), point(graph, &[&inner[..], &columns].concat()));
        let (a, b) = (left.at(graph, &in_left)?, right.at(graph, &in_right)?);
        let conjugate = node.name() == "hlfir.dot_product" && graph.ty(a).is_complex();
        let working = if logical { Type::Bool } else { ty };
        let (mut a, b) = (self.promote(a, working), self.promote(b, working));
        let graph = self.graph();
        if conjugate {
            let (re, im) = (graph.unary(Unary::Re, a), graph.unary(Unary::Im, a));
            let im = graph.unary(Unary::Neg, im);
            a = graph.binary(Binary::Complex, re, im);
        }
        let (times, reducer) = if logical { (Binary::And, Reducer::Or) } else { (Binary::Mul, Reducer::Sum) };
        let term = graph.binary(times, a, b);
        let total = graph.reduce(reducer, &inner, term);
        let element = graph.convert(ty, total);
        Ok(Symbol::array(graph, [rows, columns].concat(), element))
    }
}

/// The plain sum of squares, unless that is so small or large that squares may have left the range.
fn euclidean_norm(graph: &mut Graph, over: &[Range], x: Value) -> Value {
    let wide = graph.convert(Type::F64, x);
    let square = graph.mul(wide, wide);
    let sum = graph.reduce(Reducer::Sum, over, square);
    // The square of a single-precision number never underflows.
    let least = if graph.ty(x) == Type::F32 { 0.0 } else { 2_f64.powi(-900) };
    let [least, infinity] = [least, f64::INFINITY].map(|limit| graph.real(Type::F64, limit));
    let (is_large_enough, is_finite) =
        (graph.compare(Compare::Ge, sum, least), graph.compare(Compare::Lt, sum, infinity));
    let is_safe = graph.and(is_large_enough, is_finite);
    let (is_unsafe, root) = (graph.unary(Unary::Not, is_safe), graph.unary(Unary::Sqrt, sum));
    let (scaled, plain) = (scaled_norm(graph, over, x), graph.convert(graph.ty(x), root));
    graph.insert(fxla_ir::Op::Rarely(is_unsafe, scaled, plain))
}

/// Blue's method: large, middling and small elements have a sum each, scaled so that no square leaves the range.
fn scaled_norm(graph: &mut Graph, over: &[Range], x: Value) -> Value {
    let (ty, x) = (graph.ty(x), graph.convert(Type::F64, x));
    let [high, low, up, down, greatest] = [480, -480, 600, -600, 1023].map(|n| graph.real(Type::F64, 2_f64.powi(n)));
    let [zero, one, infinity, nan] = [0.0, 1.0, f64::INFINITY, f64::NAN].map(|number| graph.real(Type::F64, number));
    let size = graph.unary(Unary::Abs, x);
    let is_infinite = graph.compare(Compare::Eq, size, infinity);
    // The square of a single-precision number is always middling.
    let (is_large, is_small) = match ty {
        Type::F32 => (is_infinite, graph.bool(false)),
        _ => (graph.compare(Compare::Gt, size, high), graph.compare(Compare::Lt, size, low)),
    };
    let is_extreme = graph.or(is_large, is_small);
    let is_middling = graph.unary(Unary::Not, is_extreme);
    let [large, middling, small] = [(is_large, down), (is_middling, one), (is_small, up)].map(|(belongs, scale)| {
        let part = graph.select(belongs, size, zero);
        let scaled = if scale == one { part } else { graph.mul(part, scale) };
        graph.mul(scaled, scaled)
    });
    // flang's runtime gives infinity for one infinite element and NaN for more, so here only two of them overflow.
    let large = graph.select(is_infinite, greatest, large);
    let [large, middling, small] = [large, middling, small]
        .map(|square| if square == zero { zero } else { graph.reduce(Reducer::Sum, over, square) });

    let [from_large, from_middling, from_small] = [(large, middling, up), (middling, small, one), (small, zero, down)]
        .map(|(sum, lesser, scale)| {
            let lesser = graph.mul(lesser, down);
            let lesser = graph.mul(lesser, down);
            let total = graph.add(sum, lesser);
            let root = graph.unary(Unary::Sqrt, total);
            graph.mul(root, scale)
        });
    let cases = [
        (Compare::Ne, middling, zero, from_middling),
        (Compare::Gt, large, zero, from_large),
        (Compare::Eq, large, infinity, nan),
    ];
    let norm = cases.into_iter().fold(from_small, |otherwise, (order, sum, bound, norm)| {
        let holds = graph.compare(order, sum, bound);
        graph.select(holds, norm, otherwise)
    });
    graph.convert(ty, norm)
}
