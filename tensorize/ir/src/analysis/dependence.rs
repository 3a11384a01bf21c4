//! Whether two accesses of a flat kernel may touch the same element.

use itertools::Itertools;

use super::Polynomial;
use crate::{ArrayId, FlatKernel, Footprint, Graph, Op, Range, Store, Value, Var};

/// A load or a store, at every point of the ranges around it.
#[derive(Clone)]
pub struct Use {
    pub array: ArrayId,
    /// The `Load` expression, or `None` for a store.
    pub load: Option<Value>,
    pub address: Polynomial,
    /// The size of one accessed value, in elements of the array.
    pub width: i64,
    /// The range variables in the address, with their extents.
    ranges: Vec<Range>,
    /// Whether the address depends only on the variables of `ranges` and on the launch's operands.
    is_regular: bool,
}

impl FlatKernel {
    /// The loads of a store, and then the store itself.
    pub fn uses(&self, store: &Store) -> Vec<Use> {
        let graph = &self.graph;
        let ranges = graph.ranges_in(&store.over, store.values());
        let one = |array: ArrayId, load, address: Value, bytes: usize| {
            let ranges = ranges.iter().copied().filter(|range| graph.uses(address, range.var)).collect_vec();
            let width = (bytes / self.array(array).element.bytes()) as i64;
            let address = Polynomial::of(graph, address);
            let is_regular = address.factors().all(|factor| match *graph.op(factor) {
                Op::Var(var, _) => ranges.iter().any(|range| range.var == var),
                _ => graph.free(factor).is_empty() && graph.loads([factor]).is_empty(),
            });
            Use { array, load, address, width, ranges, is_regular }
        };
        let loads = graph.loads(store.values()).into_iter();
        let loads = loads.map(|(load, array, address)| one(array, Some(load), address, graph.ty(load).bytes()));
        loads.chain([one(store.array, None, store.subscripts[0], graph.ty(store.value).bytes())]).collect()
    }
}

impl Graph {
    /// Each load under `roots` in a flat kernel, with its array and address.
    pub fn loads(&self, roots: impl IntoIterator<Item = Value>) -> Vec<(Value, ArrayId, Value)> {
        let load = |value| match self.op(value) {
            Op::Load(array, _, subscripts) => Some((value, *array, subscripts[0])),
            _ => None,
        };
        self.reachable(roots).into_iter().filter_map(load).collect()
    }
}

impl Use {
    /// The elements that the access touches, counted from `base`, which may have terms that only the launch knows.
    /// `None` if a stride, an extent or the distance from `base` is not a constant.
    fn footprint(&self, graph: &Graph, base: &Polynomial) -> Option<Footprint> {
        let vars = self.ranges.iter().map(|range| range.var).collect_vec();
        let (strides, rest) = self.address.strides(graph, &vars)?;
        let extents: Vec<i64> = self.ranges.iter().map(|range| graph.as_int(range.extent)).collect::<Option<_>>()?;
        Some(Footprint::new(rest.minus(base).as_constant()?, self.width, strides.into_iter().zip(extents)))
    }

    /// Whether the order of the two accesses can matter: one is a store, and they may share an element.
    pub fn conflicts(&self, graph: &Graph, other: &Self) -> bool {
        if self.array != other.array || self.load.is_some() && other.load.is_some() {
            return false;
        }
        let footprints = || {
            let (_, base) = self.address.strides(graph, &self.ranges.iter().map(|range| range.var).collect_vec())?;
            self.footprint(graph, &base).zip(other.footprint(graph, &base))
        };
        !(self.is_regular && other.is_regular) || footprints().is_none_or(|(ours, theirs)| ours.may_meet(&theirs))
    }

    /// Whether the two accesses share an element only where our variable `along` equals `other`'s variable `theirs`.
    pub fn meets_only_in_plane(&self, graph: &Graph, along: Var, other: &Self, theirs: Var) -> bool {
        let plane = |used: &Self, var: Var| {
            let (stride, address) = used.address.strides(graph, &[var]).filter(|_| used.is_regular)?;
            let ranges = used.ranges.iter().copied().filter(|range| range.var != var).collect();
            Some((stride[0], Self { address, ranges, ..used.clone() }))
        };
        let is_narrow = || {
            let ((stride, ours), (their_stride, theirs)) = (plane(self, along)?, plane(other, theirs)?);
            let (_, base) = ours.address.strides(graph, &ours.ranges.iter().map(|range| range.var).collect_vec())?;
            let (a, b) = (ours.footprint(graph, &base)?.span(), theirs.footprint(graph, &base)?.span());
            Some(stride == their_stride && a.end.max(b.end) - a.start.min(b.start) <= stride.abs())
        };
        is_narrow() == Some(true)
    }

    /// The offset of this access within the value that `other` accesses at the same point, if it always lies inside.
    pub fn position_in(&self, other: &Self) -> Option<i64> {
        let position = self.address.clone().minus(&other.address).as_constant()?;
        (position >= 0 && position + self.width <= other.width).then_some(position)
    }

    /// Whether the two accesses share an element only at the same point of `over`. That holds if their addresses agree
    /// and are one-to-one, as is every unmasked store, and any address that moves along one array dimension for each
    /// variable.
    pub fn meets_only_in_step(&self, other: &Self, over: &[Range]) -> bool {
        let moves = |var: Var| self.ranges.iter().any(|range| range.var == var);
        let same = self.position_in(other).or_else(|| other.position_in(self)).is_some();
        same && self.is_regular
            && other.is_regular
            && self.ranges.len() == over.len()
            && over.iter().all(|r| moves(r.var))
    }
}
