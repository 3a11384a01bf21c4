//! Masked stores. A tile is cut into *strips* whose mask fits the bits of one integer. A strip with no bit set costs
//! only its mask, one with all of them is stored whole, and any other takes one store for each bit.

use itertools::Itertools;

use super::builder::Builder;
use super::stores::{Layout, TileStore};
use crate::schedule::Lanes;
use fxla_ir::{Binary, Compare, Graph, Reducer, Store, Type, Unary, Value, Var};

/// Values of this cost get short strips, of which a sparse mask skips more.
pub(super) const COSTLY: f64 = 30.0;
const SHORT_STRIP: i64 = 32;
/// Stores in each trip of the loop over the bits, whose own cost is that of several stores.
const UNROLL: i64 = 4;

impl Builder<'_> {
    /// Makes `stores` in the lanes that pass `mask`. Only the last store may change the mask.
    pub(super) fn masked_stores(&mut self, lanes: &Lanes, mask: Value, mut stores: Vec<Store>) {
        let mask = self.straight_line(lanes, mask);
        if !self.varies(lanes, mask) {
            return self
                .when(mask, |this| this.each_store(lanes, &mut stores, |this, store| this.write_all(lanes, store)));
        }
        let graph = &self.kernel.graph;
        // The bits are gathered in lanes as wide as the mask's own, which saves packing them.
        let is_wide = |(load, ..): &(Value, _, _)| graph.ty(*load).bytes() > 4 && self.varies(lanes, *load);
        let word = if graph.loads([mask]).iter().any(is_wide) { Type::I64 } else { Type::I32 };
        let values = || stores.iter().map(|store| store.value);
        let is_costly = graph.has_control(values()) || self.cost(lanes, values()) >= COSTLY;
        let longest = if is_costly { SHORT_STRIP } else { word.bits().into() };
        self.strips(lanes, longest, |this, lanes, position| {
            let graph = &mut this.kernel.graph;
            let mask = graph.substitute(mask, &[position]);
            let mut stores = stores.clone();
            stores
                .iter_mut()
                .flat_map(Store::values_mut)
                .for_each(|value| *value = graph.substitute(*value, &[position]));
            let bits = this.bits(lanes, word, mask);
            let none = this.kernel.graph.number(word, 0);
            let any = this.kernel.graph.compare(Compare::Ne, bits, none);
            this.when(any, |this| {
                this.each_store(lanes, &mut stores, |this, store| this.write_strip(lanes, bits, store, is_costly))
            });
        });
    }

    /// Calls `body` with the lanes of each strip, and with what replaces the slowest of the tile's lanes.
    fn strips(&mut self, lanes: &Lanes, longest: i64, mut body: impl FnMut(&mut Self, &Lanes, (Var, Value))) {
        let (&(var, extent), whole) = lanes.split_last().expect("a mask that varies has lanes");
        let size = longest / whole.iter().map(|(_, extent)| extent).product::<i64>();
        let left = extent % size;
        for (first, size, count) in [(0, size, extent / size), (extent - left, left, left.min(1))] {
            let span = (self.kernel.graph.int(0), self.kernel.graph.int(count));
            self.repeat(span, |this, strip| {
                let graph = &mut this.kernel.graph;
                let lane = graph.fresh_var();
                let skipped = graph.with(strip, Binary::Mul, size);
                let start = graph.with(skipped, Binary::Add, first);
                let index = graph.index(lane);
                let position = graph.add(index, start);
                body(this, &[whole, &[(lane, size)]].concat(), (var, position));
            });
        }
    }

    /// Computes each store's values, and hands the store to `write`.
    fn each_store(&mut self, lanes: &Lanes, stores: &mut [Store], mut write: impl FnMut(&mut Self, TileStore)) {
        let changing = stores.iter().map(|store| store.array).collect_vec();
        self.compute_common_values(lanes, stores.iter_mut().map(|store| vec![&mut store.value]).collect(), &changing);
        for store in stores {
            self.straight_line_all(lanes, store.values_mut());
            let store = self.tile_store(lanes, store);
            write(self, store);
        }
    }

    /// A local with a bit for each lane that passes, in the order of memory.
    fn bits(&mut self, lanes: &Lanes, word: Type, mask: Value) -> Value {
        let over = self.ranges(lanes);
        let (position, _) = self.kernel.packed_address(&over, word);
        let graph = &mut self.kernel.graph;
        let position = graph.convert(word, position);
        let passes = graph.convert(word, mask);
        let bit = graph.binary(Binary::ShiftLeft, passes, position);
        self.fold(lanes, Reducer::Or, bit)
    }

    /// Stores the lanes that have a bit. A costly value is written down once, for both ways of storing it.
    fn write_strip(&mut self, lanes: &Lanes, bits: Value, mut store: TileStore, is_costly: bool) {
        if is_costly {
            store = self.in_locals(lanes, store);
        }
        let graph = &mut self.kernel.graph;
        let count = graph.unary(Unary::PopCount, bits);
        let mut count = graph.convert(Type::I64, count);
        let zero = graph.int(0);
        let mut is_partial = graph.bool(true);
        if let Layout::Run(_) = store.layout {
            let points = graph.int(lanes.iter().map(|(_, extent)| extent).product());
            let is_whole = graph.compare(Compare::Eq, count, points);
            is_partial = graph.unary(Unary::Not, is_whole);
            self.when(is_whole, |this| this.write_all(lanes, store.clone()));
        }
        if is_costly {
            count = self.kernel.graph.select(is_partial, count, zero);
            return self.write_bits(lanes, bits, count, &store);
        }
        self.when(is_partial, |this| {
            let store = this.in_locals(lanes, store);
            this.write_bits(lanes, bits, count, &store);
        });
    }

    /// Stores the lanes of the `count` bits that are set. The last trip may store the highest one again.
    fn write_bits(&mut self, lanes: &Lanes, bits: Value, count: Value, store: &TileStore) {
        let over = self.ranges(lanes);
        let graph = &mut self.kernel.graph;
        let word = graph.ty(bits);
        let top = graph.number(word, 1 << (word.bits() - 1));
        let above = graph.unary(Unary::LeadingZeros, bits);
        let highest = graph.binary(Binary::ShiftRightLogical, top, above);
        let rounded = graph.with(count, Binary::Add, UNROLL - 1);
        let span = (graph.int(0), graph.with(rounded, Binary::Div, UNROLL));
        let highest = self.local(&Vec::new(), highest);
        let state = self.local(&Vec::new(), bits);
        self.repeat(span, |this, _| {
            let mut left = state;
            for _ in 0..UNROLL {
                let graph = &mut this.kernel.graph;
                let some = graph.or(left, highest);
                let lowest = trailing_zeros(graph, some);
                let borrowed = graph.with(left, Binary::Sub, 1);
                left = graph.and(left, borrowed);
                let position = this.point(&over, lowest);
                this.write_lane(store, &position);
            }
            this.assign(&Vec::new(), state, left);
        });
    }
}

/// As an `i64`. LLVM makes one instruction of this.
fn trailing_zeros(graph: &mut Graph, bits: Value) -> Value {
    let borrowed = graph.with(bits, Binary::Sub, 1);
    let clear = graph.with(bits, Binary::Xor, -1);
    let below_lowest = graph.and(borrowed, clear);
    let count = graph.unary(Unary::PopCount, below_lowest);
    graph.convert(Type::I64, count)
}
