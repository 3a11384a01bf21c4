//! Bounds checks, for the subscripts that binding cannot judge from their ranges: those that the program may skip, and
//! those that are not affine.
//!
//! A store with such a subscript is preceded by statements that look for [strays](crate::strays). A launch leaves those
//! statements out if it can prove that nothing strays.

use std::sync::Mutex;

use fxla_ir::{Action, ArrayId, Binary, Compare, Graph, Input, Kernel, Op, Range, Storage, Store, Type, Value, Var};
use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::outline::{affine, needed_values};
use crate::strays::Tracer;

/// [`BoundsCheck::farthest`] packs a stray into one integer. This many low bits hold a position in `dimensions`. The
/// bits above hold the subscript plus one or, for a negative subscript, its magnitude plus `2 * FARTHEST`.
const DIMENSION_BITS: i64 = 20;
/// Subscripts are clamped to this magnitude before they are packed.
const FARTHEST: i64 = 1 << 40;

/// The values that a proof asked for, in order, with their numbers; and whether the proof succeeded.
type Proof = (Vec<(Value, Option<i64>)>, bool);

/// The expressions that find and describe the strays of one store.
pub(crate) struct BoundsCheck {
    /// Whether the store depends on a stray.
    pub strays: Value,
    /// The stray that goes farthest, packed as [`Self::stray`] reads it.
    pub farthest: Value,
    /// The variables that `strays` adds to loops, to carry traces from trip to trip.
    pub carriers: Vec<Var>,
    /// The dimensions, each with its array, in which a subscript may stray.
    pub dimensions: Vec<(ArrayId, usize)>,
    /// Whether some subscript is loaded from an array, and the store has no loop that a stray could keep from ending.
    pub is_plain_gather: bool,
    /// Whether a plain gather is one statement that stores the same elements whatever it loads. Making the store again
    /// then undoes any effect of its strays, unless it overwrites what it loads.
    pub is_repeatable: bool,
    pub ranges: Vec<Range>,
    /// The last subscript of each access, inputs first.
    pub last_subscripts: Vec<LastSubscript>,
    /// The latest proof, which holds for any call with the same numbers.
    pub last_proof: Mutex<Option<Proof>>,
}

/// The subscript of an access in its array's last dimension, which tells how far an open array is used.
pub(crate) struct LastSubscript {
    pub array: ArrayId,
    pub value: Value,
    /// Whether the program certainly reaches both ends of the subscript's interval.
    pub is_exact: bool,
}

/// A subscript out of range, counted from zero.
pub(crate) struct Stray {
    pub array: ArrayId,
    pub dim: usize,
    pub subscript: i64,
}

impl BoundsCheck {
    /// `None` if the action needs no check, because binding can judge each access from its ranges.
    pub fn new(kernel: &mut Kernel, action: &Action) -> Option<Self> {
        let Action::Store(store) = action else { return None };
        let Kernel { graph, arrays, .. } = kernel;
        let ranges = graph.ranges_in(&store.over, store.values());
        let needed = needed_values(graph, action);
        let vars = ranges.iter().map(|range| range.var).collect_vec();
        let values = graph.reachable(store.values());
        let loads = values.iter().filter_map(|&value| match graph.op(value) {
            Op::Load(array, _, subscripts) => Some((Some(value), *array, subscripts.clone())),
            _ => None,
        });
        let stored = store.reallocate.is_none().then(|| (None, store.array, store.subscripts.clone()));
        let mut suspects = FxHashSet::default();
        let mut last_subscripts = Vec::new();
        let mut gathers = false;
        for (load, array, subscripts) in loads.chain(stored).collect_vec() {
            let Some(&last) = subscripts.last().filter(|_| arrays[array.0 as usize].storage != Storage::Temporary)
            else {
                continue;
            };
            let forms = subscripts.iter().map(|subscript| affine(graph, *subscript, &vars)).collect_vec();
            let is_needed = load.map_or(store.mask.is_none(), |load| needed.contains(&load));
            if !is_needed || forms.iter().any(Option::is_none) {
                suspects.insert(load);
                let varies = |part: Value| !graph.free(part).is_empty();
                let mut parts = graph.reachable_through(subscripts, varies).into_iter();
                gathers |= parts.any(|part| varies(part) && matches!(graph.op(part), Op::Load(..)));
            }
            let form = forms.last().and_then(Option::as_ref);
            // With each variable in one term, the interval is exact.
            let value = form.map_or(last, |form| {
                form.steps.iter().fold(form.offset, |sum, &(range, step)| {
                    let index = graph.index(vars[range]);
                    let term = graph.mul(index, step);
                    graph.add(sum, term)
                })
            });
            last_subscripts.push(LastSubscript { array, value, is_exact: is_needed && form.is_some() });
        }
        if suspects.is_empty() {
            return None;
        }
        let has_loop = values.iter().any(|value| matches!(graph.op(*value), Op::Loop(_)));
        let (strays, carriers, farthest, dimensions) = traces(kernel, store, &suspects);
        let is_plain_gather = gathers && !has_loop;
        let is_repeatable = is_plain_gather && store.reallocate.is_none() && !suspects.contains(&None);
        let last_proof = Mutex::default();
        Some(Self {
            strays,
            farthest,
            carriers,
            dimensions,
            is_plain_gather,
            is_repeatable,
            ranges,
            last_subscripts,
            last_proof,
        })
    }

    /// The message for a stray that has not been measured, as when the check waited until after its store.
    pub fn message(&self, kernel: &Kernel) -> String {
        let names = self.dimensions.iter().map(|(array, _)| format!("`{}`", kernel.array(*array).name));
        format!("a subscript of {} is out of range", names.unique().join(" or "))
    }

    /// Unpacks a value of the `farthest` expression. `None` if nothing strays.
    pub fn stray(&self, farthest: i64) -> Option<Stray> {
        let &(array, dim) = self.dimensions.get((farthest & ((1 << DIMENSION_BITS) - 1)) as usize)?;
        let distance = farthest >> DIMENSION_BITS;
        let subscript = if distance > 2 * FARTHEST { 2 * FARTHEST - distance } else { distance - 1 };
        (farthest > 0).then_some(Stray { array, dim, subscript })
    }
}

/// Builds the fields `strays`, `carriers`, `farthest` and `dimensions` of a [`BoundsCheck`].
fn traces(
    kernel: &mut Kernel,
    store: &Store,
    suspects: &FxHashSet<Option<Value>>,
) -> (Value, Vec<Var>, Value, Vec<(ArrayId, usize)>) {
    let Kernel { graph, arrays, .. } = kernel;
    let mut is_outside = |graph: &mut Graph, array: ArrayId, dim: usize, subscript: Value| {
        let is_last = dim + 1 == arrays[array.0 as usize].extents.len();
        let limit = graph.insert(if is_last { Op::Input(Input::Limit(array)) } else { Op::Extent(array, dim as u8) });
        let zero = graph.int(0);
        let (below, above) =
            (graph.compare(Compare::Lt, subscript, zero), graph.compare(Compare::Ge, subscript, limit));
        graph.or(below, above)
    };
    let (strays, carriers) = Tracer::trace(graph, store, suspects, Type::Bool, &mut is_outside);

    let mut dimensions = Vec::new();
    let mut measure = |graph: &mut Graph, array, dim, subscript| {
        let position = dimensions.iter().position(|known| *known == (array, dim)).unwrap_or_else(|| {
            dimensions.push((array, dim));
            dimensions.len() - 1
        });
        let zero = graph.int(0);
        let base = graph.int(2 * FARTHEST);
        let (low, high) = (graph.with(subscript, Binary::Max, -FARTHEST), graph.with(subscript, Binary::Min, FARTHEST));
        let (below, above) = (graph.sub(base, low), graph.with(high, Binary::Add, 1));
        let is_below = graph.compare(Compare::Lt, subscript, zero);
        let distance = graph.select(is_below, below, above);
        let shifted = graph.with(distance, Binary::Mul, 1 << DIMENSION_BITS);
        let code = graph.with(shifted, Binary::Add, position as i64);
        let outside = is_outside(graph, array, dim, subscript);
        graph.select(outside, code, zero)
    };
    let (farthest, _) = Tracer::trace(graph, store, suspects, Type::I64, &mut measure);
    (strays, carriers, farthest, dimensions)
}
