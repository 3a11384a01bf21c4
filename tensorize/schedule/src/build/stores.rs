//! Stores of one tile. A store touches only its own elements, and never writes others back with their old values.

use itertools::Itertools;

use super::builder::Builder;
use crate::schedule::{Lanes, STRIDE_MULTIPLE, Step};
use fxla_ir::analysis::Polynomial;
use fxla_ir::{ArrayId, Binary, Op, Store, Value, Var};
use fxla_passes::units_of;

/// From this cost on, a value is computed into a local first, because LLVM may not vectorise a loop of strided stores.
const WORTH_A_VECTOR: f64 = 12.0;
/// Stores in each trip of a loop over single elements, whose own cost is that of several stores.
const UNROLL: i64 = 8;

/// What a store writes in one tile.
#[derive(Clone)]
pub(super) struct TileStore {
    pub array: ArrayId,
    pub address: Value,
    /// One unit of the array for each lane and each of `element`.
    pub value: Value,
    /// A lane for the units of an element, unless it has only one.
    pub element: Lanes,
    pub layout: Layout,
}

/// Where a tile's lanes are in memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    /// Side by side, from this address on.
    Run(Value),
    /// From this address on, with a stride that one step can write.
    Apart(Value, i64),
    /// With other strides.
    Regular,
    /// At addresses that must be computed for each lane.
    Scattered,
}

/// Whether one step can write single units that are `stride` apart.
pub(super) fn is_writable(stride: i64) -> bool {
    stride > 0 && STRIDE_MULTIPLE % stride == 0
}

impl Builder<'_> {
    /// Writes a store that has no mask, and whose values are straight-line code.
    pub(super) fn store(&mut self, lanes: &Lanes, store: &Store) {
        let store = self.tile_store(lanes, store);
        self.write_all(lanes, store);
    }

    pub(super) fn tile_store(&mut self, lanes: &Lanes, store: &Store) -> TileStore {
        let unit = self.kernel.array(store.array).element;
        let graph = &mut self.kernel.graph;
        let units = units_of(graph, store.value, unit);
        let element: Lanes = (units.len() > 1).then(|| (graph.fresh_var(), units.len() as i64)).into_iter().collect();
        let value = element.first().map_or(units[0], |(var, _)| graph.choose(*var, &units));
        let packed =
            lanes.iter().scan(units.len() as i64, |next, (_, extent)| Some(std::mem::replace(next, *next * extent)));
        let vars = lanes.iter().map(|(var, _)| *var).collect_vec();
        let address = store.subscripts[0];
        let layout = match Polynomial::of(graph, address).strides(graph, &vars) {
            Some((strides, start)) if packed.eq(strides.iter().copied()) => Layout::Run(start.to_value(graph)),
            Some((strides, start)) if element.is_empty() && strides.len() == 1 && is_writable(strides[0]) => {
                Layout::Apart(start.to_value(graph), strides[0])
            }
            Some(_) => Layout::Regular,
            None => Layout::Scattered,
        };
        TileStore { array: store.array, address, value, element, layout }
    }

    /// `store` with its value in a local, and its address too if that is scattered.
    pub(super) fn in_locals(&mut self, lanes: &Lanes, mut store: TileStore) -> TileStore {
        store.value = self.local(&[&store.element[..], lanes].concat(), store.value);
        if store.layout == Layout::Scattered {
            store.address = self.local(lanes, store.address);
        }
        store
    }

    /// Stores every lane.
    pub(super) fn write_all(&mut self, lanes: &Lanes, store: TileStore) {
        let TileStore { array, mut value, .. } = store;
        match store.layout {
            Layout::Run(start) => self.write_run(lanes, &store.element, array, start, value),
            Layout::Apart(mut start, stride) => {
                if !self.kernel.graph.loads([start]).is_empty() {
                    start = self.local(&Vec::new(), start);
                }
                let reads_itself = self.kernel.graph.loads([value]).iter().any(|(_, loaded, _)| *loaded == array);
                if reads_itself || self.cost(lanes, [value]) >= WORTH_A_VECTOR {
                    value = self.local(lanes, value);
                }
                self.steps.push(Step::WriteApart { lanes: lanes.clone(), array, start, stride, value });
            }
            Layout::Regular | Layout::Scattered => {
                let store = self.in_locals(lanes, store);
                self.write_each(lanes, &store, &[]);
            }
        }
    }

    /// Stores the lane that `position` names.
    pub(super) fn write_lane(&mut self, store: &TileStore, position: &[(Var, Value)]) {
        let [start, value] = [store.address, store.value].map(|value| self.kernel.graph.substitute(value, position));
        self.steps.push(Step::Write { lanes: store.element.clone(), array: store.array, start, value });
    }

    /// Stores lanes that are contiguous in memory. A tile with several lanes goes through a local, since flattening it
    /// on the way would cost a division at each element. The units of a wide element do too, since each may depend on
    /// the old value of another.
    fn write_run(&mut self, lanes: &Lanes, element: &Lanes, array: ArrayId, start: Value, value: Value) {
        if lanes.len() < 2 && element.is_empty() {
            return self.steps.push(Step::Write { lanes: lanes.clone(), array, start, value });
        }
        let lanes = &[&element[..], lanes].concat();
        let local = self.local(lanes, value);
        let source = self.array_of(local);
        let graph = &mut self.kernel.graph;
        let flat = (graph.fresh_var(), lanes.iter().map(|(_, extent)| extent).product());
        let index = graph.index(flat.0);
        let value = graph.insert(Op::Load(source, graph.ty(value), vec![index]));
        self.steps.push(Step::Write { lanes: vec![flat], array, start, value });
    }

    /// Stores one element at a time. `position` names a point of the lanes that are slower than `lanes`.
    fn write_each(&mut self, lanes: &[(Var, i64)], store: &TileStore, position: &[(Var, Value)]) {
        let Some((&(var, extent), rest)) = lanes.split_last() else { return self.write_lane(store, position) };
        let unroll = if rest.is_empty() && extent >= 4 * UNROLL { UNROLL } else { 1 };
        let unrolled = extent - extent % unroll;
        for (from, to, step) in [(0, unrolled / unroll, unroll), (unrolled, extent, 1)] {
            let span = (self.kernel.graph.int(from), self.kernel.graph.int(to));
            self.repeat(span, |this, trip| {
                for offset in 0..step {
                    let graph = &mut this.kernel.graph;
                    let first = graph.with(trip, Binary::Mul, step);
                    let lane = graph.with(first, Binary::Add, offset);
                    this.write_each(rest, store, &[position, &[(var, lane)]].concat());
                }
            });
        }
    }
}
