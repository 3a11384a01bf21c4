//! Lays a sweep's nests and arrays along one circle of *positions*, and finds how far each nest must lag.
//!
//! Each point of a nest's slowest range has a position, as has each plane of an array. The circle makes a periodic
//! boundary a neighbour like any other. Where things are laid is a guess, which decides only the speed: the lags come
//! from bounds on every address.

use std::cmp::Reverse;

use fxla_ir::analysis::{Interval, Intervals, Use};
use fxla_ir::{ArrayId, FlatKernel, Graph, Op, Range, Value, Var};
use fxla_passes::nests::{ItemKind, Nest};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::results::is_fold;

/// The farthest that a point's accesses may lie from its own position.
const MAX_REACH: i64 = 8;
/// With fewer points at each position, starting the nests costs more than the cache saves.
const MIN_PLANE: i64 = 128;
/// An address that is not affine is bounded at each position in turn.
const MAX_POSITIONS: i64 = 1 << 16;
/// The stride of an array that is not cut into planes.
const UNCUT: i64 = 1 << 48;

/// A sweep's nests, in order.
pub(super) struct Planes {
    pub nests: Vec<Laid>,
    /// How many positions the circle has.
    pub count: i64,
    /// How far each trip lags behind the one before.
    pub lag_per_trip: i64,
}

/// A nest on the circle.
pub(super) struct Laid {
    pub nest: Nest,
    /// Whether the slowest range runs along the circle. Otherwise the whole nest is at one position.
    pub is_cut: bool,
    pub positions: std::ops::Range<i64>,
    /// No less than an earlier nest's lag plus the distance at which the two may meet.
    pub lag: i64,
}

/// An array's unit is at the position `(unit - origin) / stride`, rounded down.
#[derive(Clone, Copy)]
struct Grid {
    origin: i64,
    stride: i64,
}

impl Grid {
    fn position(self, unit: i64) -> i64 {
        (unit - self.origin).div_euclid(self.stride)
    }
}

/// An access of an array that the sweep stores.
struct Access {
    used: Use,
    address: Value,
    /// The bounds of the variables around the access.
    bounds: Vec<(Var, Interval)>,
}

impl Access {
    /// The first and the last unit that may be touched, with one variable fixed or none.
    fn units(&self, graph: &Graph, fixed: Option<(Var, i64)>) -> Option<[i64; 2]> {
        let fixed = fixed.map(|(var, at)| (var, Interval::new(at, at)));
        let bounds = fixed.into_iter().chain(self.bounds.iter().copied()).collect_vec();
        let Interval { low, high } = Intervals::of(graph, &bounds, &[], self.address);
        let is_sane = low.abs().max(high.abs()) < i128::from(UNCUT);
        is_sane.then(|| [low as i64, high as i64 + self.used.width - 1])
    }

    /// How far the access moves with `var`, around `at`.
    fn stride(&self, graph: &Graph, (var, at): (Var, i64)) -> Option<i64> {
        Some(self.units(graph, Some((var, at)))?[0] - self.units(graph, Some((var, at - 1)))?[0])
    }
}

/// A nest while it is being laid.
struct Loose {
    accesses: Vec<Access>,
    /// The slowest range's variable and extent, while that range may run along the circle.
    along: Option<(Var, i64)>,
    points: i64,
    first: Option<i64>,
}

impl Loose {
    fn new(kernel: &FlatKernel, nest: &Nest, stored: &FxHashSet<ArrayId>) -> Option<Self> {
        let graph = &kernel.graph;
        let extent = |range: &Range| graph.as_int(range.extent).filter(|extent| *extent > 0);
        let mut accesses = Vec::new();
        for store in nest.items.iter().map(|item| &item.store) {
            let ranges = graph.ranges_in(&store.over, store.values());
            let bounds = ranges.iter().filter_map(|range| Some((range.var, Interval::new(0, extent(range)? - 1))));
            let bounds = bounds.collect_vec();
            for used in kernel.uses(store).into_iter().filter(|used| stored.contains(&used.array)) {
                let address = match used.load.map(|load| graph.op(load)) {
                    Some(Op::Load(_, _, address)) => address[0],
                    _ => store.subscripts[0],
                };
                accesses.push(Access { used, address, bounds: bounds.clone() });
            }
        }
        let extents: Vec<i64> = nest.over.iter().map(extent).collect::<Option<_>>()?;
        let along = nest.over.last().map(|range| range.var).zip(extents.last().copied().filter(|extent| *extent > 1));
        Some(Self { accesses, along, points: extents.into_iter().fold(1, i64::saturating_mul), first: None })
    }

    fn extent(&self) -> i64 {
        self.along.map_or(1, |(_, extent)| extent)
    }

    /// A point of the slowest range that is far from any boundary.
    fn middle(&self) -> Option<(Var, i64)> {
        self.along.map(|(var, extent)| (var, extent / 2))
    }

    /// The least and the greatest distance from a point's position to the planes that it touches through `access`.
    fn reach(&self, graph: &Graph, access: &Access, grid: Grid, count: i64) -> Option<[i64; 2]> {
        let is_steady = |(var, _)| access.used.address.strides(graph, &[var]).is_some_and(|it| it.0 == [grid.stride]);
        let points = if self.along.is_none_or(is_steady) { 1 } else { self.extent() };
        let mut reach = [i64::MAX, i64::MIN];
        for at in 0..points {
            let [low, high] = access.units(graph, self.along.map(|(var, _)| (var, at)))?.map(|it| grid.position(it));
            let near = (low - self.first? - at + count / 2).rem_euclid(count) - count / 2;
            reach = [reach[0].min(near), reach[1].max(near + high - low)];
            if reach[0] < -MAX_REACH || reach[1] > MAX_REACH {
                return None;
            }
        }
        Some(reach)
    }
}

impl Planes {
    /// `None` if the nests have no common direction in which each reaches only a few planes.
    pub fn new(kernel: &FlatKernel, nests: Vec<Nest>) -> Option<Self> {
        let graph = &kernel.graph;
        let items = nests.iter().flat_map(|nest| &nest.items);
        let stored = items.filter(|item| item.kind != ItemKind::Passed && !is_fold(item));
        let stored = stored.map(|item| item.store.array).collect();
        let mut loose: Vec<Loose> =
            nests.iter().map(|nest| Loose::new(kernel, nest, &stored)).collect::<Option<_>>()?;
        let grids = lay(graph, &mut loose)?;

        let start = loose.iter().filter_map(|nest| nest.first).min()?;
        let count = loose.iter().filter_map(|nest| Some(nest.first? + nest.extent())).max()? - start;
        if count > MAX_POSITIONS || loose.iter().all(|nest| nest.points < MIN_PLANE * count) {
            return None;
        }
        let reaches = |nest| {
            let reach = |access| Some((access, Loose::reach(nest, graph, access, grids[&access.used.array], count)?));
            nest.accesses.iter().map(reach).collect::<Option<Vec<(&Access, _)>>>()
        };
        let reaches: Vec<_> = loose.iter().map(reaches).collect::<Option<_>>()?;
        // The farthest apart that two nests' points can be and still meet, if they ever meet.
        let distance = |a: usize, b: usize| {
            let pairs = reaches[a].iter().cartesian_product(&reaches[b]);
            let meeting = pairs.filter(|((a, _), (b, _))| a.used.conflicts(graph, &b.used));
            meeting.map(|((_, a), (_, b))| (a[1] - b[0]).max(b[1] - a[0])).max()
        };
        let mut lags: Vec<i64> = Vec::new();
        for later in 0..nests.len() {
            lags.push(
                (0..later).filter_map(|earlier| Some(lags[earlier] + distance(earlier, later)?)).fold(0, i64::max),
            );
        }
        let pairs = (0..nests.len()).cartesian_product(0..nests.len());
        let lag_per_trip = pairs.filter_map(|(a, b)| Some(lags[a] + distance(a, b)? - lags[b])).fold(0, i64::max);

        let laid = |(nest, loose, lag): (Nest, &Loose, i64)| {
            let first = loose.first? - start;
            Some(Laid { nest, is_cut: loose.along.is_some(), positions: first..first + loose.extent(), lag })
        };
        Some(Self {
            nests: itertools::izip!(nests, &loose, lags).map(laid).collect::<Option<_>>()?,
            count,
            lag_per_trip,
        })
    }

    /// The longest lag in the first trip.
    pub fn longest_lag(&self) -> i64 {
        self.nests.iter().map(|laid| laid.lag).fold(0, i64::max)
    }
}

/// Gives each nest its first position and each array its grid. Larger nests go first, and each is laid beside the
/// arrays that already have a grid.
fn lay(graph: &Graph, nests: &mut [Loose]) -> Option<FxHashMap<ArrayId, Grid>> {
    let mut grids: FxHashMap<ArrayId, Grid> = FxHashMap::default();
    loop {
        let has_grid = |access: &&Access| grids.contains_key(&access.used.array);
        let rank = |at: &usize| (nests[*at].accesses.iter().any(|it| has_grid(&it)), nests[*at].points, Reverse(*at));
        let Some(next) = (0..nests.len()).filter(|at| nests[*at].first.is_none()).max_by_key(rank) else {
            return Some(grids);
        };
        let nest = &mut nests[next];
        let known =
            nest.accesses.iter().filter(has_grid).map(|access| (access, grids[&access.used.array])).collect_vec();
        if let Some(middle) = nest.middle()
            && !known.iter().all(|(access, grid)| access.stride(graph, middle) == Some(grid.stride))
        {
            nest.along = None;
        }
        // A nest belongs where it stores. Its loads may come from the far side of a periodic boundary.
        let anchor = known.iter().find(|(access, _)| access.used.load.is_none()).map(std::slice::from_ref);
        let here = centre(graph, nest.middle(), anchor.unwrap_or(&known))?.unwrap_or(nest.extent() / 2);
        nest.first = Some(here - nest.extent() / 2);

        let nest = &nests[next];
        for access in &nest.accesses {
            let array = access.used.array;
            if grids.contains_key(&array) {
                continue;
            }
            let stride = nest.middle().and_then(|middle| access.stride(graph, middle)).filter(|stride| *stride > 0);
            let grid = aligned(graph, nests, array, stride.unwrap_or(UNCUT))?;
            let own = nest.accesses.iter().filter(|access| access.used.array == array).map(|access| (access, grid));
            let shift = centre(graph, nest.middle(), &own.collect_vec())?? - here;
            grids.insert(array, Grid { origin: grid.origin.checked_add(shift.checked_mul(grid.stride)?)?, ..grid });
        }
    }
}

/// The position midway between the planes that the accesses touch at `point`, if there are any accesses.
fn centre(graph: &Graph, point: Option<(Var, i64)>, accesses: &[(&Access, Grid)]) -> Option<Option<i64>> {
    let ends = |(access, grid): &(&Access, Grid)| Some(access.units(graph, point)?.map(|unit| grid.position(unit)));
    let ends: Vec<[i64; 2]> = accesses.iter().map(ends).collect::<Option<_>>()?;
    Some(ends.into_iter().flatten().minmax().into_option().map(|(low, high)| (low + high).div_euclid(2)))
}

/// The grid with this stride that cuts through the fewest of an array's accesses.
fn aligned(graph: &Graph, nests: &[Loose], array: ArrayId, stride: i64) -> Option<Grid> {
    let units = nests.iter().flat_map(|nest| {
        let accesses = nest.accesses.iter().filter(|access| access.used.array == array);
        accesses.flat_map(|access| [nest.middle(), None].map(|point| access.units(graph, point)))
    });
    let units = units.flatten().filter(|[low, high]| high - low < stride).collect_vec();
    let grids = units.iter().map(|[low, _]| low.rem_euclid(stride)).chain([0]).map(|origin| Grid { origin, stride });
    grids.min_by_key(|grid| units.iter().filter(|[low, high]| grid.position(*low) != grid.position(*high)).count())
}
