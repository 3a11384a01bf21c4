//! Ranges, subscripts and positions. Subscripts count from zero.

use fxla_ir::{Binary, Compare, Graph, Range, Value};

use super::linear;

/// Ranges over new variables.
pub fn ranges(graph: &mut Graph, extents: &[Value]) -> Vec<Range> {
    extents.iter().map(|&extent| graph.range(extent)).collect()
}

/// The values of the ranges' variables.
pub fn point(graph: &mut Graph, over: &[Range]) -> Vec<Value> {
    over.iter().map(|range| graph.index(range.var)).collect()
}

/// The number of elements in an array of these extents.
pub fn volume(graph: &mut Graph, extents: &[Value]) -> Value {
    extents.iter().fold(graph.int(1), |volume, &extent| {
        let extent = graph.with(extent, Binary::Max, 0);
        graph.mul(volume, extent)
    })
}

/// An element's position in array element order.
pub fn offset(graph: &mut Graph, subscripts: &[Value], extents: &[Value]) -> Value {
    subscripts.iter().zip(extents).rfold(graph.int(0), |outer, (&subscript, &extent)| {
        let start = graph.mul(outer, extent);
        linear::add(graph, start, subscript)
    })
}

/// The inverse of [`offset`].
pub fn subscripts_at(graph: &mut Graph, mut offset: Value, extents: &[Value]) -> Vec<Value> {
    let Some((_, leading)) = extents.split_last() else { return Vec::new() };
    let mut subscripts = Vec::new();
    for &extent in leading {
        let extent = graph.with(extent, Binary::Max, 1);
        subscripts.push(graph.rem(offset, extent));
        offset = graph.div(offset, extent);
    }
    subscripts.push(offset);
    subscripts
}

/// Whether a subscript that counts from zero is out of range. An assumed size has a negative extent, and no end.
pub fn is_beyond(graph: &mut Graph, subscript: Value, extent: Value) -> Value {
    let zero = graph.int(0);
    let (below, above) = (graph.compare(Compare::Lt, subscript, zero), graph.compare(Compare::Ge, subscript, extent));
    let bounded = graph.compare(Compare::Ge, extent, zero);
    let above = graph.and(above, bounded);
    graph.or(below, above)
}

/// `options[position]`, for a position that may be known only at launch.
pub fn choose(graph: &mut Graph, position: Value, options: &[Value]) -> Value {
    options.iter().enumerate().skip(1).fold(options[0], |earlier, (at, &option)| {
        let at = graph.int(at as i64);
        let here = graph.compare(Compare::Eq, position, at);
        graph.select(here, option, earlier)
    })
}

/// `items` without the one at `position`, which may be known only at launch.
pub fn without(graph: &mut Graph, items: &[Value], position: Value) -> Vec<Value> {
    let pick = |(at, pair): (usize, &[Value])| {
        let at = graph.int(at as i64);
        let earlier = graph.compare(Compare::Lt, at, position);
        graph.select(earlier, pair[0], pair[1])
    };
    items.windows(2).enumerate().map(pick).collect()
}

/// `items` with `item` inserted at `position`, which may be known only at launch.
pub fn with_inserted(graph: &mut Graph, items: &[Value], position: Value, item: Value) -> Vec<Value> {
    let pick = |at: usize| {
        let options: Vec<Value> = (0..=items.len())
            .map(|inserted| if inserted == at { item } else { items[at - usize::from(inserted < at)] })
            .collect();
        choose(graph, position, &options)
    };
    (0..=items.len()).map(pick).collect()
}
