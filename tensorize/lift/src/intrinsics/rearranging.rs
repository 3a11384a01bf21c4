//! The intrinsics that only move elements about. Each is arithmetic on subscripts.

use fxla_ir::{Binary, Compare, Graph, Op, Range, Storage, Type, Value};

use super::context::{Context, dimension};
use crate::fir::{Node, Ssa};
use crate::refusal::Outcome;
use crate::symbolic::{Shape, Symbol, View, choose, linear, offset, point, ranges, volume, with_inserted, without};

pub fn transpose(cx: &mut dyn Context, node: Node) -> Outcome<Symbol> {
    let mut view = cx.view(node.operand(0))?;
    view.over.reverse();
    Ok(Symbol::array(cx.graph(), view.over, view.element))
}

/// What `cshift` and `eoshift` share.
struct Shift {
    source: View,
    /// The result's ranges.
    over: Vec<Range>,
    dim: Value,
    /// An element's subscripts in the other dimensions.
    others: Vec<Value>,
    distance: Value,
}

impl Shift {
    /// The element of the source that lands at the result's subscripts. `moved` maps a position along `dim`, and that
    /// dimension's extent, to the position in the source.
    fn element(&self, graph: &mut Graph, moved: impl Fn(&mut Graph, Value, Value) -> Value) -> Outcome<Value> {
        let subscript = |(at, range): (usize, &Range)| {
            let position = graph.index(range.var);
            let at = graph.int(at as i64);
            let chosen = graph.compare(Compare::Eq, self.dim, at);
            let shifted = moved(graph, position, range.extent);
            graph.select(chosen, shifted, position)
        };
        let subscripts: Vec<Value> = self.over.iter().enumerate().map(subscript).collect();
        self.source.at(graph, &subscripts)
    }
}

fn shift_arguments(cx: &mut dyn Context, node: Node, dim: Option<Ssa>) -> Outcome<Shift> {
    let source = cx.view(node.operand(0))?;
    let distances = cx.view(node.operand(1))?;
    let dim = match dim {
        Some(dim) => dimension(cx, dim, source.over.len())?,
        None => cx.graph().int(0),
    };
    let over = ranges(cx.graph(), &source.extents());
    let across = without(cx.graph(), &source.extents(), dim);
    cx.builder().conform(&distances.extents(), &across, || "the shifts do not fit the shape of their array".into());
    let here = point(cx.graph(), &over);
    let others = without(cx.graph(), &here, dim);
    let distance = distances.at(cx.graph(), &others)?;
    Ok(Shift { source, over, dim, others, distance: cx.graph().convert(Type::I64, distance) })
}

pub fn cshift(cx: &mut dyn Context, node: Node) -> Outcome<Symbol> {
    let shift = shift_arguments(cx, node, node.operands().get(2).copied())?;
    let element = shift.element(cx.graph(), |graph, position, extent| {
        let period = graph.with(extent, Binary::Max, 1);
        let remainder = graph.rem(shift.distance, period);
        let positive = graph.add(remainder, period);
        let forward = graph.rem(positive, period);
        let ahead = linear::add(graph, position, forward);
        let seam = linear::sub(graph, extent, forward);
        let wrapped = linear::sub(graph, ahead, extent);
        let before_seam = graph.compare(Compare::Lt, position, seam);
        graph.select(before_seam, ahead, wrapped)
    })?;
    Ok(Symbol::array(cx.graph(), shift.over, element))
}

pub fn eoshift(cx: &mut dyn Context, node: Node) -> Outcome<Symbol> {
    let shift = shift_arguments(cx, node, node.optional_operand(3))?;
    let boundary = cx.given(node.optional_operand(2))?;
    let here = point(cx.graph(), &shift.over);
    let position = choose(cx.graph(), shift.dim, &here);
    let extent = choose(cx.graph(), shift.dim, &shift.source.extents());
    let graph = cx.graph();
    // No array is this long, and the sums below cannot wrap.
    let distance = graph.with(shift.distance, Binary::Min, 1 << 61);
    let distance = graph.with(distance, Binary::Max, -1 << 61);
    let element = shift.element(graph, |graph, position, _| linear::add(graph, position, distance))?;
    let zero = graph.int(0);
    let (first, end) = (linear::sub(graph, zero, distance), linear::sub(graph, extent, distance));
    let (from, to) = (graph.compare(Compare::Ge, position, first), graph.compare(Compare::Lt, position, end));
    let filler = match boundary {
        Some(boundary) => {
            let given = boundary.at(graph, &shift.others)?;
            let given = graph.convert(graph.ty(element), given);
            boundary.or_else(graph, given, 0)
        }
        None => graph.number(graph.ty(element), 0),
    };
    let inside = graph.and(from, to);
    let element = graph.select(inside, element, filler);
    Ok(Symbol::array(graph, shift.over, element))
}

pub fn reshape(cx: &mut dyn Context, node: Node) -> Outcome<Symbol> {
    let source = cx.view(node.operand(0))?;
    let shape = cx.view(node.operand(1))?;
    let pad = cx.given(node.optional_operand(2))?;
    let order = cx.given(node.optional_operand(3))?;
    let rank = cx.type_of(node.result()).rank() as i64;
    let extents = (0..rank).map(|dim| entry(cx, &shape, dim)).collect::<Outcome<Vec<_>>>()?;
    let graph = cx.graph();
    let zero = graph.int(0);
    let available = volume(graph, &source.extents());
    let needed = volume(graph, &extents);
    let least = extents.iter().fold(zero, |least, &extent| graph.min(least, extent));
    let padding = pad.as_ref().map_or(zero, |pad| {
        let size = volume(graph, &pad.extents());
        pad.or_else(graph, size, 0)
    });
    let too_few = graph.compare(Compare::Lt, available, needed);
    let unpadded = graph.compare(Compare::Eq, padding, zero);
    let negative = graph.compare(Compare::Lt, least, zero);
    let too_few = graph.and(too_few, unpadded);
    cx.fault(negative, "the shape of `reshape` has a negative extent".to_owned());
    cx.fault(too_few, "the source of `reshape` has too few elements, and there is no `pad`".to_owned());
    if pad.is_none() && order.is_none() {
        let view = source.with_shape(cx.graph(), &Shape { lower: Vec::new(), extents })?;
        return Ok(Symbol::array(cx.graph(), view.over, view.element));
    }

    let over = ranges(cx.graph(), &extents);
    let mut here = point(cx.graph(), &over);
    let mut extents = extents;
    if let Some(order) = order {
        let order = permutation(cx, &order, rank)?;
        [here, extents] = [here, extents].map(|all| order.iter().map(|&dim| choose(cx.graph(), dim, &all)).collect());
    }
    let graph = cx.graph();
    let position = offset(graph, &here, &extents);
    let mut element = source.flattened(graph)?.at(graph, &[position])?;
    if let Some(pad) = pad {
        let beyond = linear::sub(graph, position, available);
        let period = graph.with(padding, Binary::Max, 1);
        let within = graph.rem(beyond, period);
        let is_source = graph.compare(Compare::Lt, position, available);
        let filler = pad.flattened(graph)?.at(graph, &[within])?;
        element = graph.select(is_source, element, filler);
    }
    Ok(Symbol::array(graph, over, element))
}

/// The dimensions that `order` lists, counted from zero.
fn permutation(cx: &mut dyn Context, order: &View, rank: i64) -> Outcome<Vec<Value>> {
    let mut dims = Vec::new();
    let mut seen = cx.graph().int(0);
    for at in 0..rank {
        let given = entry(cx, order, at)?;
        let graph = cx.graph();
        let dim = order.or_else(graph, given, at + 1);
        let one = graph.int(1);
        let dim = graph.sub(dim, one);
        let bit = graph.binary(Binary::ShiftLeft, one, dim);
        seen = graph.or(seen, bit);
        dims.push(dim);
    }
    let all = cx.graph().int((1 << rank) - 1);
    let wrong = cx.graph().compare(Compare::Ne, seen, all);
    cx.fault(wrong, "the order of `reshape` does not name each dimension once".to_owned());
    Ok(dims)
}

/// An element of a short list of integers, as a constant if the list is one.
fn entry(cx: &mut dyn Context, list: &View, position: i64) -> Outcome<Value> {
    let position = cx.graph().int(position);
    let mut entry = list.at(cx.graph(), &[position])?;
    let kernel = &cx.builder().kernel;
    if let Op::Load(array, _, subscripts) = kernel.graph.op(entry)
        && let (Storage::Table(contents), &[subscript]) = (&kernel.array(*array).storage, &subscripts[..])
        && let Some(&known) = kernel.graph.as_int(subscript).and_then(|at| contents.get(at as usize))
    {
        entry = cx.graph().constant(known);
    }
    Ok(cx.graph().convert(Type::I64, entry))
}

pub fn spread(cx: &mut dyn Context, call: Node) -> Outcome<View> {
    let source = cx.view(call.operand(1))?;
    let copies = cx.index(call.operand(3))?;
    let dim = dimension(cx, call.operand(2), source.over.len() + 1)?;
    let copies = cx.graph().with(copies, Binary::Max, 0);
    let extents = with_inserted(cx.graph(), &source.extents(), dim, copies);
    let over = ranges(cx.graph(), &extents);
    let here = point(cx.graph(), &over);
    let subscripts = without(cx.graph(), &here, dim);
    let element = source.at(cx.graph(), &subscripts)?;
    Ok(View::value(cx.graph(), over, element))
}
