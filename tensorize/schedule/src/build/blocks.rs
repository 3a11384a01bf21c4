//! Cuts long reductions into *blocks* of their slowest range, each with a total of its own in a temporary.
//!
//! A reduction with few results then has enough of them for the threads and for a vector. A search for a location need
//! look only in the blocks whose extremum is the whole array's.

use itertools::Itertools;

use super::lanes::SHORT;
use fxla_ir::analysis::Polynomial;
use fxla_ir::{Action, Binary, Compare, FlatKernel, Graph, Op, Range, Reducer, Storage, Store, Value};
use fxla_passes::Gemm;

/// A reduction with fewer terms in all is left whole.
const MIN_TERMS: i64 = 50_000;
/// The fewest terms that repay keeping a total.
const MIN_TERMS_PER_TOTAL: i64 = 16;
/// Results for each thread that make blocks needless, if a vector runs along the results and if none does.
const VECTOR_RESULTS: i64 = 32;
const SCALAR_RESULTS: i64 = 8;
/// The totals side by side that a short first dimension is widened to.
const WIDENED: i64 = 128;
/// The terms in a block of a search.
const SEARCHED_TERMS: i64 = 4096;

/// A reduction whose extents are constants.
struct Reduction {
    reducer: Reducer,
    over: Vec<Range>,
    extents: Vec<i64>,
    term: Value,
}

/// Point `(block · length + i) · width + lane` of the slowest range goes to the total of `block` and `lane`.
#[derive(Clone, Copy)]
struct Cut {
    blocks: i64,
    length: i64,
    width: i64,
}

/// A reduction that has been cut.
struct Pieces {
    /// The lanes, if there are several, and the blocks.
    totals: Vec<Range>,
    /// The total at a point of `totals`.
    total: Value,
    /// The total of the points after the last block.
    rest: Value,
}

impl Reduction {
    fn of(graph: &Graph, value: Value) -> Option<Self> {
        let Op::Reduce(reducer, over, term) = graph.op(value).clone() else { return None };
        let extents = over.iter().map(|range| graph.as_int(range.extent)).collect::<Option<_>>()?;
        (!over.is_empty()).then_some(Self { reducer, over, extents, term })
    }

    fn slowest(&self) -> i64 {
        self.extents[self.extents.len() - 1]
    }

    fn terms(&self) -> i64 {
        self.extents.iter().copied().fold(1, i64::saturating_mul)
    }

    /// The total of `count` points of the slowest range, `step` apart from `first` on.
    fn part(&self, graph: &mut Graph, first: Value, count: i64, step: i64) -> Value {
        let mut over = self.over.iter().map(|range| graph.range(range.extent)).collect_vec();
        let mut point = over.iter().map(|range| graph.index(range.var)).collect_vec();
        let last = over.len() - 1;
        over[last].extent = graph.int(count);
        let skipped = graph.with(point[last], Binary::Mul, step);
        point[last] = graph.add(first, skipped);
        if count == 1 && last > 0 {
            over.pop();
            point[last] = first;
        }
        let term = graph.substitute(self.term, &self.over.iter().map(|range| range.var).zip(point).collect_vec());
        graph.reduce(self.reducer, &over, term)
    }

    fn cut(&self, graph: &mut Graph, Cut { blocks, length, width }: Cut) -> Pieces {
        let mut totals = Vec::new();
        let mut first = graph.int(0);
        for (extent, step) in (width > 1).then_some((width, 1)).into_iter().chain([(blocks, length * width)]) {
            let extent = graph.int(extent);
            let index = totals.push_mut(graph.range(extent)).var;
            let index = graph.index(index);
            let skipped = graph.with(index, Binary::Mul, step);
            first = graph.add(first, skipped);
        }
        let total = self.part(graph, first, length, width);
        let done = blocks * length * width;
        let after = graph.int(done);
        Pieces { totals, total, rest: self.part(graph, after, self.slowest() - done, 1) }
    }

    /// The blocks for a reduction that has a result at each point of `kept`, if those are too few.
    fn cut_for_threads(&self, graph: &Graph, kept: &[Range], threads: i64) -> Option<Cut> {
        let extents: Vec<i64> = kept.iter().map(|range| graph.as_int(range.extent)).collect::<Option<_>>()?;
        let results = extents.into_iter().fold(1, i64::saturating_mul).max(1);
        let stride = |address, range: &Range| Some(Polynomial::of(graph, address).strides(graph, &[range.var])?.0[0]);
        let is_along_results = graph.loads([self.term]).into_iter().any(|(.., address)| {
            matches!(stride(address, &kept[0]), Some(1..=2)) && stride(address, &self.over[0]) > Some(2)
        });
        let width = if is_along_results && results < SHORT { (WIDENED / results / 8 + 1) * 8 } else { 1 };
        let has_few = match is_along_results {
            true => results < VECTOR_RESULTS * threads,
            false => results < SCALAR_RESULTS * threads && results % threads != 0,
        };
        let blocks = threads.min(self.slowest() / width).min(self.terms() / (width * MIN_TERMS_PER_TOTAL));
        (has_few && blocks * width > 1 && self.terms().saturating_mul(results) >= MIN_TERMS).then(|| Cut {
            blocks,
            length: self.slowest() / (blocks * width),
            width,
        })
    }

    fn cut_for_search(&self, threads: i64) -> Option<Cut> {
        let length = (SEARCHED_TERMS / (self.terms() / self.slowest())).max(1);
        let blocks = self.slowest() / length;
        (self.terms() >= MIN_TERMS && blocks >= SCALAR_RESULTS * threads).then_some(Cut { blocks, length, width: 1 })
    }

    /// Whether this is the least position at which `extremum`'s term equals `best`, or any if `best` is a NaN.
    fn searches_for(&self, graph: &mut Graph, extremum: &Self, best: Value) -> bool {
        let Op::Select(is_found, _, none) = *graph.op(self.term) else { return false };
        let is_least =
            self.reducer == Reducer::Min && graph.as_const(none) == Some(self.reducer.identity(graph.ty(none)));
        if !is_least || self.extents != extremum.extents {
            return false;
        }
        let names =
            extremum.over.iter().zip(&self.over).map(|(old, new)| (old.var, graph.index(new.var))).collect_vec();
        let term = graph.substitute(extremum.term, &names);
        let masked = if let Op::Select(passes, x, _) = *graph.op(term) { Some((passes, x)) } else { None };
        [(graph.bool(true), term)].into_iter().chain(masked).any(|(passes, x)| {
            let matches = matches(graph, x, best);
            graph.and(passes, matches) == is_found
        })
    }
}

fn matches(graph: &mut Graph, x: Value, best: Value) -> Value {
    let is_equal = graph.compare(Compare::Eq, x, best);
    let is_nan = graph.compare(Compare::Ne, best, best);
    graph.or(is_equal, is_nan)
}

impl Pieces {
    /// The whole reduction, from `total` at each point of the totals.
    fn combined(&self, graph: &mut Graph, reducer: Reducer, total: Value) -> Value {
        let blocks = graph.reduce(reducer, &self.totals, total);
        graph.binary(reducer.combiner(), blocks, self.rest)
    }
}

/// A statement that finds an extremum, whose position the next statement finds.
struct Search {
    extremum: Value,
    /// The load of the extremum.
    best: Value,
    position: Value,
    extents: Vec<i64>,
    cut: Cut,
}

impl Search {
    fn of(kernel: &mut FlatKernel, first: &Store, second: &Store, threads: i64) -> Option<Self> {
        let is_own =
            kernel.array(first.array).storage == Storage::Temporary && first.over.is_empty() && first.mask.is_none();
        let graph = &mut kernel.graph;
        let is_own = is_own && graph.loads([first.value]).iter().all(|(_, array, _)| *array != first.array);
        let is_extremum = |found: &Reduction| is_own && matches!(found.reducer, Reducer::Min | Reducer::Max);
        let extremum = Reduction::of(graph, first.value).filter(is_extremum)?;
        let cut = extremum.cut_for_search(threads)?;
        let best = graph.insert(Op::Load(first.array, graph.ty(first.value), first.subscripts.clone()));
        let position = graph.reachable([second.value]).into_iter().find(|value| {
            graph.free(*value).is_empty()
                && Reduction::of(graph, *value).is_some_and(|search| search.searches_for(graph, &extremum, best))
        })?;
        Some(Self { extremum: first.value, best, position, extents: extremum.extents, cut })
    }
}

/// Cuts the reductions that gain from blocks on this many threads.
pub(super) fn split_reductions(kernel: &mut FlatKernel, threads: i64) {
    let stores = kernel.statements.iter().filter_map(|statement| match &statement.action {
        Action::Store(store) => Some(store.clone()),
        _ => None,
    });
    let stores = stores.collect_vec();
    let searches = stores.windows(2).filter_map(|pair| Search::of(kernel, &pair[0], &pair[1], threads)).collect_vec();
    // For the search whose extremum was the last to be cut: its blocks, and the load of each one's extremum.
    let mut peaks = None;
    kernel.rewrite_plain_stores(|kernel, line, mut store| {
        if Gemm::of(kernel, &store).is_some() {
            return kernel.push(line, store);
        }
        let over = store.over.clone();
        let usual = kernel.graph.usual(store.values());
        let mut found = peaks.take();
        kernel.rewrite_all(&mut store.values_mut(), |kernel, old, op| {
            let graph = &mut kernel.graph;
            let value = graph.insert(op);
            let kept = over.iter().copied().filter(|range| graph.uses(value, range.var)).collect_vec();
            let is_outermost = usual.contains(&old) && kept.len() == graph.free(value).len();
            let Some(reduction) = Reduction::of(graph, value).filter(|_| is_outermost) else { return value };
            if let Some((search, blocks, peak)) =
                found.take_if(|(search, ..): &mut (&Search, _, _)| search.position == old)
            {
                return search_blocks(graph, &reduction, search, blocks, peak);
            }
            // Other reductions of the same shape are cut as a search is, so that they still share its pass.
            let cut = match kept.is_empty() {
                true => searches.iter().find(|search| search.extents == reduction.extents).map(|search| search.cut),
                false => reduction.cut_for_threads(graph, &kept, threads),
            };
            let Some(cut) = cut else { return value };
            let pieces = reduction.cut(graph, cut);
            let (totals, total) = kernel.temporary_over([&kept[..], &pieces.totals].concat(), pieces.total);
            kernel.push(line, totals);
            if let Some(search) = searches.iter().find(|search| search.extremum == old) {
                peaks = Some((search, pieces.totals[0], total));
            }
            pieces.combined(&mut kernel.graph, reduction.reducer, total)
        });
        kernel.push(line, store);
    });
}

/// The result of `position`, from the blocks whose `peak` is the extremum.
fn search_blocks(graph: &mut Graph, position: &Reduction, search: &Search, blocks: Range, peak: Value) -> Value {
    let pieces = position.cut(graph, search.cut);
    let block = graph.index(pieces.totals[0].var);
    let peak = graph.substitute(peak, &[(blocks.var, block)]);
    let has_best = matches(graph, peak, search.best);
    let none = graph.constant(Reducer::Min.identity(graph.ty(position.term)));
    let least = graph.insert(Op::Rarely(has_best, pieces.total, none));
    pieces.combined(graph, Reducer::Min, least)
}
