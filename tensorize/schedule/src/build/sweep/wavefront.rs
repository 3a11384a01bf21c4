//! The two phases of a sweep.
//!
//! Each thread has an arc of the circle. In the first phase it runs each nest on its arc, less the nest's lag at either
//! end: a *trapezoid* that needs nothing from another thread. In the second phase it fills the *seam* between its
//! trapezoid and the one before. Everything is in place, since a nest that lags overwrites nothing that is still needed.

use fxla_ir::{ArrayId, Binary, Compare, Graph, Input, Op, Reducer, Store, Unary, Value};
use fxla_passes::combine;
use fxla_passes::nests::{Item, ItemKind, values_mut};

use super::planes::{Laid, Planes};
use super::results::is_fold;
use super::trips::Trips;
use crate::build::builder::Builder;

/// A thread's running total for one fold.
struct Total {
    /// The fold's own array, with an element for each part.
    array: ArrayId,
    reducer: Reducer,
    local: Value,
}

/// What the steps of one trip need.
struct Trip<'a> {
    trips: &'a Trips,
    totals: &'a [Total],
    number: Value,
    scalars: Vec<Value>,
}

impl Builder<'_> {
    /// Writes the first phase.
    pub(super) fn trapezoid(&mut self, planes: &Planes, trips: &Trips) {
        let totals = self.start_totals(planes, false);
        let (from, to) = self.arc(planes, trips);
        self.repeat((from, to), |this, front| {
            this.each_nest(planes, trips, &totals, |this, laid, lag, trip| {
                let graph = &mut this.kernel.graph;
                let position = graph.sub(front, lag);
                let start = graph.add(from, lag);
                let has_begun = graph.compare(Compare::Ge, position, start);
                this.plane(laid, position, has_begun, trip);
            });
        });
        self.store_totals(&totals);
    }

    /// Writes the second phase.
    pub(super) fn seam(&mut self, planes: &Planes, trips: &Trips) {
        let totals = self.start_totals(planes, true);
        let (from, to) = self.arc(planes, trips);
        let has_arc = self.kernel.graph.compare(Compare::Lt, from, to);
        self.each_nest(planes, trips, &totals, |this, laid, lag, trip| {
            let graph = &mut this.kernel.graph;
            // A lone thread's trapezoid may have shrunk to nothing, which leaves the whole circle.
            let width = graph.with(lag, Binary::Mul, 2);
            let width = graph.with(width, Binary::Min, planes.count);
            let half = graph.with(width, Binary::Div, 2);
            let start = graph.sub(from, half);
            let start = graph.with(start, Binary::Add, planes.count);
            let zero = graph.int(0);
            this.repeat((zero, width), |this, step| {
                let position = this.kernel.graph.add(start, step);
                let position = this.kernel.graph.with(position, Binary::Rem, planes.count);
                this.plane(laid, position, has_arc, trip);
            });
        });
        self.store_totals(&totals);
    }

    /// This thread's positions. Two seams must not meet, so some threads may get none.
    fn arc(&mut self, planes: &Planes, trips: &Trips) -> (Value, Value) {
        let graph = &mut self.kernel.graph;
        let last = trips.last(graph);
        let longest = lag(graph, planes, last, planes.longest_lag());
        let seam = graph.with(longest, Binary::Mul, 2);
        let seam = graph.with(seam, Binary::Max, 1);
        let count = graph.int(planes.count);
        let room = graph.div(count, seam);
        let room = graph.with(room, Binary::Max, 1);
        let [part, parts] = [Input::Part, Input::Parts].map(|input| graph.input(input));
        let arcs = graph.min(parts, room);
        let end = |next| {
            let arc = graph.with(part, Binary::Add, next);
            let arc = graph.min(arc, arcs);
            let scaled = graph.mul(arc, count);
            graph.div(scaled, arcs)
        };
        let ends = [0, 1].map(end);
        ends.map(|end| self.local(&Vec::new(), end)).into()
    }

    /// Runs `body` for each nest of each trip, with the nest's lag in that trip.
    fn each_nest(
        &mut self,
        planes: &Planes,
        trips: &Trips,
        totals: &[Total],
        mut body: impl FnMut(&mut Self, &Laid, Value, &Trip),
    ) {
        let span = (self.kernel.graph.int(0), trips.count(&mut self.kernel.graph));
        self.repeat(span, |this, number| {
            let scalars = trips.scalars(&mut this.kernel.graph, number);
            let scalars = scalars.into_iter().map(|scalar| this.local(&Vec::new(), scalar)).collect();
            let trip = Trip { trips, totals, number, scalars };
            for laid in &planes.nests {
                let lag = lag(&mut this.kernel.graph, planes, number, laid.lag);
                body(this, laid, lag, &trip);
            }
        });
    }

    /// Runs a nest's points at one position, if `is_due` holds and the nest has any there.
    fn plane(&mut self, laid: &Laid, position: Value, is_due: Value, trip: &Trip) {
        let graph = &mut self.kernel.graph;
        let [start, end] = [laid.positions.start, laid.positions.end].map(|end| graph.int(end));
        let tests = [(Compare::Ge, start), (Compare::Lt, end)].map(|(op, end)| graph.compare(op, position, end));
        let is_due = tests.into_iter().fold(is_due, |all, test| graph.and(all, test));
        let index = graph.sub(position, start);
        let mut nest = if laid.is_cut { self.slab(&laid.nest, index, 1) } else { laid.nest.clone() };
        let graph = &mut self.kernel.graph;
        trip.trips.replace_scalars(graph, &mut values_mut(&mut nest.items), &trip.scalars);
        if !nest.items.iter().any(is_fold) {
            return self.when(is_due, |this| this.nest(nest, false));
        }

        // Only the last trip's totals are ever seen.
        let last = trip.trips.last(graph);
        let is_last = graph.compare(Compare::Eq, trip.number, last);
        let is_earlier = graph.unary(Unary::Not, is_last);
        let [folds, only_stores] = [is_last, is_earlier].map(|test| graph.and(is_due, test));
        let mut stores = nest.clone();
        stores.items.retain(|item| !is_fold(item));
        if trip.trips.most > 1 && !stores.items.is_empty() {
            self.when(only_stores, |this| this.nest(stores, false));
        }
        self.when(folds, |this| {
            let mut shares = Vec::new();
            for store in nest.items.iter_mut().filter(|item| is_fold(item)).map(|item| &mut item.store) {
                let total = trip.totals.iter().find(|total| total.array == store.array).expect("each fold has a total");
                let ty = this.kernel.graph.ty(store.value);
                let (array, address) = this.local_array(&[], ty);
                *store = Store::new(store.over.clone(), array, vec![address], store.value);
                shares.push((total, this.kernel.graph.insert(Op::Load(array, ty, vec![address]))));
            }
            this.nest(nest, false);
            for (total, share) in shares {
                let combined = combine(&mut this.kernel.graph, total.reducer, total.local, share);
                this.assign(&Vec::new(), total.local, combined);
            }
        });
    }

    /// A local for each fold. With `resumes`, it starts with what the previous phase stored.
    fn start_totals(&mut self, planes: &Planes, resumes: bool) -> Vec<Total> {
        let total = |item: &Item| {
            let ItemKind::Fold(reducer) = item.kind else { return None };
            let array = item.store.array;
            let graph = &mut self.kernel.graph;
            let ty = graph.ty(item.store.value);
            let first = match resumes {
                true => graph.insert(Op::Load(array, ty, item.store.subscripts.clone())),
                false => graph.constant(reducer.identity(ty)),
            };
            Some(Total { array, reducer, local: self.local(&Vec::new(), first) })
        };
        planes.nests.iter().flat_map(|laid| &laid.nest.items).filter_map(total).collect()
    }

    fn store_totals(&mut self, totals: &[Total]) {
        let part = self.kernel.graph.input(Input::Part);
        for total in totals {
            self.store(&Vec::new(), &Store::new(Vec::new(), total.array, vec![part], total.local));
        }
    }
}

/// The lag in trip `number` of a nest that has `first_lag` in the first trip.
fn lag(graph: &mut Graph, planes: &Planes, number: Value, first_lag: i64) -> Value {
    let earlier = graph.with(number, Binary::Mul, planes.lag_per_trip);
    graph.with(earlier, Binary::Add, first_lag)
}
