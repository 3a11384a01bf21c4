//! A *sweep* runs several trips of a flat kernel in one pass over memory. Its nests follow each other through the planes
//! of their arrays, each a few planes behind the one before, so that only the first finds its data out of cache.

mod planes;
mod results;
mod trips;
mod wavefront;

use fxla_ir::{FlatKernel, Type, Value};

use self::planes::Planes;
use self::results::Results;
pub use self::trips::Trips;
use super::phases::{Phases, tasks};
use super::tasks::{Task, Workload};
use crate::schedule::Schedule;

/// The bytes that one thread keeps in use: first those of a core's own cache, then its share of the last level.
const WINDOWS: [i64; 2] = [1 << 19, 6 << 20];
/// With this many trips in a core's own cache, memory is no longer the limit.
const ENOUGH_TRIPS: i64 = 4;

/// A flat kernel that is known to run as a sweep.
pub struct Sweep {
    /// Holds the arrays and the expressions. Its statements have become nests.
    kernel: FlatKernel,
    line: u32,
    trips: Trips,
    planes: Planes,
    results: Results,
    /// The estimated operations of one trip.
    work: Value,
}

impl Sweep {
    /// Calls that use fewer bytes find most of them in cache anyway.
    pub const LEAST_BYTES: i64 = 24 << 20;
    /// The share of the traffic that a sweep must avoid.
    pub const LEAST_SHARE_SAVED: f64 = 0.2;

    /// `None` if some statement needs planes that are far from its own, or needs a result of the trip before. The
    /// kernel's extents must be constants, and it must have had the passes that [`schedule`](crate::schedule) needs.
    pub fn new(mut kernel: FlatKernel, trips: Trips) -> Option<Self> {
        let line = kernel.line();
        let (tasks, work) = tasks(&mut kernel);
        let nests = tasks.into_iter().map(|task| if let Task::Nest(nest) = task { Some(nest) } else { None });
        let mut nests = nests.collect::<Option<Vec<_>>>()?;
        let results = Results::take(&kernel, &mut nests)?;
        if trips.most > 1 && results.carry_over(&kernel) {
            return None;
        }
        let planes = Planes::new(&kernel, nests)?;
        Some(Self { kernel, line, trips, planes, results, work })
    }

    /// How many trips a launch should make, over arrays of this size. Zero if even one trip would not stay in cache,
    /// or would leave threads idle.
    pub fn depth(&self, bytes: i64, threads: usize) -> usize {
        let Planes { count, lag_per_trip, .. } = self.planes;
        let within = |planes: i64| match planes - self.planes.longest_lag() {
            ..0 => 0,
            room => room.checked_div(lag_per_trip).map_or(i64::MAX, |later| later + 1),
        };
        // The first nest also reads the planes on either side of its own.
        let [near, far] = WINDOWS.map(|window| within(window / (bytes / count).max(1) - 3));
        let in_cache = if near >= ENOUGH_TRIPS { near } else { far };
        in_cache.min(within(count / (2 * threads as i64))).min(self.trips.most as i64) as usize
    }

    /// The launch's operands are those of [`Trips::operands`].
    pub fn schedule(self, threads: i64) -> Schedule {
        let Self { mut kernel, line, trips, planes, results, work } = self;
        let count = trips.count(&mut kernel.graph);
        let factor = kernel.graph.convert(Type::F64, count);
        let work = kernel.graph.mul(work, factor);
        let mut phases = Phases::new(kernel, threads);
        phases.add(line, Workload::Shared, |builder| builder.trapezoid(&planes, &trips));
        phases.add(line, Workload::Shared, |builder| builder.seam(&planes, &trips));
        // The kernel's own operands are the last trip's.
        results.nests.into_iter().for_each(|nest| phases.add_nest(nest));
        phases.finish(work)
    }
}
