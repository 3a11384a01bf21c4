//! `maxloc`, `minloc` and `findloc`: the least or greatest position among the elements that match.

use fxla_fir::types::Element;
use fxla_ir::{Binary, Compare, Graph, Reducer, Type, Unary, Value};

use super::context::Context;
use super::reductions::{Walk, mask_at, searched_view, walk_along};
use crate::fir::{Node, Ssa};
use crate::refusal::{Outcome, refuse};
use crate::symbolic::{Symbol, View, offset, point, promote, ranges, subscripts_at};

/// The arguments that the three intrinsics share.
struct Search {
    array: Ssa,
    dim: Option<Ssa>,
    mask: Option<Ssa>,
    back: Option<Ssa>,
    /// The type of the result.
    ty: Type,
}

pub fn extremum_location(cx: &mut dyn Context, node: Node, reducer: Reducer) -> Outcome<Symbol> {
    let dim = node.optional_operand(1);
    let mask = node.optional_operand(2);
    let back = node.optional_operand(3);
    let search = Search { array: node.operand(0), dim, mask, back, ty: cx.element_type(node.result())? };
    let found = locate(cx, &search, |graph, walk, element, passes| {
        let neutral = graph.constant(reducer.identity(graph.ty(element)));
        let again: Vec<_> = walk.reduced.iter().map(|range| graph.range(range.extent)).collect();
        let renamed: Vec<_> = walk.reduced.iter().map(|range| range.var).zip(point(graph, &again)).collect();
        let candidate = graph.select(passes, element, neutral);
        let candidate = graph.substitute(candidate, &renamed);
        let extremum = graph.reduce(reducer, &again, candidate);
        // Where there are only NaNs, each of them matches.
        let equal = graph.compare(Compare::Eq, element, extremum);
        let no_number = graph.compare(Compare::Ne, extremum, extremum);
        graph.or(equal, no_number)
    })?;
    Ok(Symbol::array(cx.graph(), found.over, found.element))
}

pub fn findloc(cx: &mut dyn Context, call: Node, dim: Option<Ssa>) -> Outcome<View> {
    let [result, array, wanted, .., mask, back] = call.operands()[..] else {
        return refuse("a call of `findloc` lacks arguments");
    };
    let ty = cx.element_type(result.unconverted())?;
    let logical = matches!(cx.type_of(wanted.unconverted()).element, Element::Logical(_));
    let wanted = cx.scalar(wanted)?;
    locate(cx, &Search { array, dim, mask: Some(mask), back: Some(back), ty }, |graph, _, element, _| {
        let common = if logical { Type::Bool } else { common_type(graph.ty(element), graph.ty(wanted)) };
        let [element, wanted] = [element, wanted].map(|value| promote(graph, value, common));
        graph.compare(Compare::Eq, element, wanted)
    })
}

/// The position of the first or last element for which `matches` holds. `matches` is given an element, and whether the
/// mask lets that element through.
fn locate(
    cx: &mut dyn Context,
    search: &Search,
    matches: impl FnOnce(&mut Graph, &Walk, Value, Value) -> Value,
) -> Outcome<View> {
    let array = searched_view(cx, search.array, search.mask)?;
    let walk = walk_along(cx, &array, search.dim)?;
    let element = array.at(cx.graph(), &walk.subscripts)?;
    let passes = mask_at(cx, search.mask, &walk.subscripts)?;
    let matches = matches(cx.graph(), &walk, element, passes);
    let back = match cx.given(search.back)? {
        Some(back) => {
            let truth = cx.graph().convert(Type::Bool, back.element);
            back.or_else(cx.graph(), truth, 0)
        }
        None => cx.graph().bool(false),
    };

    // Negated, the last position is the least.
    let graph = cx.graph();
    let extents: Vec<Value> = walk.reduced.iter().map(|range| range.extent).collect();
    let here = point(graph, &walk.reduced);
    let forward = offset(graph, &here, &extents);
    let backward = graph.unary(Unary::Neg, forward);
    let nowhere = graph.int(i64::MAX);
    let key = graph.select(back, backward, forward);
    let counts = graph.and(passes, matches);
    let key = graph.select(counts, key, nowhere);
    let least = graph.reduce(Reducer::Min, &walk.reduced, key);

    let found = graph.compare(Compare::Ne, least, nowhere);
    let position = graph.unary(Unary::Abs, least);
    let (over, subscript) = if search.dim.is_some() {
        (walk.kept, position)
    } else {
        let rank = graph.int(extents.len() as i64);
        let subscripts = subscripts_at(graph, position, &extents);
        let over = ranges(graph, &[rank]);
        let subscript = graph.choose(over[0].var, &subscripts);
        (over, subscript)
    };
    let from_one = graph.with(subscript, Binary::Add, 1);
    let zero = graph.int(0);
    let location = graph.select(found, from_one, zero);
    let location = graph.convert(search.ty, location);
    Ok(View::value(graph, over, location))
}

/// The type in which Fortran compares two numbers.
fn common_type(a: Type, b: Type) -> Type {
    let part = std::cmp::max_by_key(a.part(), b.part(), |ty| (ty.is_real(), ty.bytes()));
    if a.is_complex() || b.is_complex() { part.complex() } else { part }
}
