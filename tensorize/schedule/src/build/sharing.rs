//! Chooses the ranges of a nest that the threads divide among them.

use fxla_ir::{Graph, Range, Var};

use super::lanes::{VECTOR, size};

/// A loop with fewer trips than this for each thread shares badly, unless they divide evenly.
pub(super) const MIN_TRIPS_PER_THREAD: i64 = 16;

/// The variables of the shared ranges: either the slowest few of `outer`, whose points count as one loop, or the range
/// that runs as a `vector`. Slow ranges come first, as they give a thread the same part of an array in every nest.
pub(super) fn shared_ranges(graph: &Graph, outer: &[Range], vector: Option<&Range>, threads: i64) -> Vec<Var> {
    let threads = threads as f64;
    let mut shared = Vec::new();
    let mut trips = 1.0;
    let mut is_known = true;
    for range in outer.iter().rev() {
        shared.push(range.var);
        trips *= size(graph, range);
        is_known &= graph.as_int(range.extent).is_some();
        if trips >= MIN_TRIPS_PER_THREAD as f64 * threads || is_known && trips % threads == 0.0 {
            return shared;
        }
    }
    let balance = |trips: f64| trips / (threads * (trips / threads).ceil());
    let is_better = |range: &&Range| match graph.as_int(range.extent) {
        Some(extent) => balance((extent / VECTOR).max(1) as f64) > 1.1 * balance(trips),
        None => is_known,
    };
    vector.filter(|range| outer.is_empty() || is_better(range)).map_or(shared, |range| vec![range.var])
}
