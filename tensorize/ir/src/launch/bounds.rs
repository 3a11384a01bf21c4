//! Checks the subscripts that binding cannot judge from their ranges: those that the program may skip, and those that
//! are not affine. Such a store comes after statements that look for [strays](crate::analysis::Strays), which a launch
//! leaves out if it can prove that there are none.

use std::sync::{Mutex, PoisonError};

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::before::{Before, FIRST_LIMIT};
use super::template::{affine, needed_values};
use crate::analysis::{Interval, Strays, interval, never_holds};
use crate::evaluate::{Evaluator, Source};
use crate::{Action, ArrayId, Binary, Compare, Graph, Kernel, Op, Range, Storage, Store, Type, Value, Var};

/// The trace that measures a stray has its dimension's position in this many low bits, and above them one more than its
/// subscript or, for one below zero, its magnitude plus `2 * FARTHEST`.
const DIMENSION_BITS: i64 = 20;
const FARTHEST: i64 = 1 << 40;

/// A subscript whose interval reaches this far is bounded only by its type.
const UNBOUNDED: i128 = 1 << 30;

/// The values that a proof went by, in order, and whether it succeeded.
type Proof = (Vec<(Value, Option<i64>)>, bool);

pub(super) struct BoundsCheck {
    /// Whether the store depends on a stray.
    pub strays: Value,
    /// Which stray goes farthest.
    pub farthest: Value,
    carriers: Vec<Var>,
    dimensions: Vec<(ArrayId, usize)>,
    /// Whether some subscript comes from an array, and no loop could go on for ever because of a stray.
    is_plain_gather: bool,
    ranges: Vec<Range>,
    /// Of each access, inputs first.
    last_subscripts: Vec<LastSubscript>,
    last_proof: Mutex<Option<Proof>>,
}

struct LastSubscript {
    array: ArrayId,
    value: Value,
    /// Whether the program certainly reaches both ends of its interval.
    is_exact: bool,
}

/// A subscript out of range, counted from zero.
pub(super) struct Stray {
    pub array: ArrayId,
    pub dim: usize,
    pub subscript: i64,
}

impl BoundsCheck {
    /// `None` if binding judges every access of the action.
    pub fn new(kernel: &mut Kernel, action: &Action) -> Option<Self> {
        let Action::Store(store) = action else { return None };
        let Kernel { graph, arrays, .. } = kernel;
        let (ranges, needed) = (graph.ranges_in(&store.over, store.values()), needed_values(graph, action));
        let (vars, values) = (ranges.iter().map(|range| range.var).collect_vec(), graph.reachable(store.values()));
        let loads = values.iter().filter_map(|&value| match graph.op(value) {
            Op::Load(array, _, subscripts) => Some((Some(value), *array, subscripts.clone())),
            _ => None,
        });
        let stored = store.reallocate.is_none().then(|| (None, store.array, store.subscripts.clone()));
        let (mut suspects, mut last_subscripts, mut gathers) = (FxHashSet::default(), Vec::new(), false);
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
        let (is_plain_gather, last_proof) = (gathers && !has_loop, Mutex::default());
        Some(Self { strays, farthest, carriers, dimensions, is_plain_gather, ranges, last_subscripts, last_proof })
    }

    /// Whether the store may run, on clamped subscripts, before the outcome is known. It can then share a stage with
    /// the statements around it.
    pub fn may_wait(&self, memory: &Before) -> bool {
        self.is_plain_gather && !self.dimensions.iter().any(|(array, _)| memory.is_open(*array))
    }

    /// For a check that has waited, and so cannot measure its stray.
    pub fn message(&self, kernel: &Kernel) -> String {
        let names = self.dimensions.iter().map(|(array, _)| format!("`{}`", kernel.array(*array).name));
        format!("a subscript of {} is out of range", names.unique().join(" or "))
    }

    /// What a value of `farthest` stands for.
    pub fn stray(&self, farthest: i64) -> Option<Stray> {
        let &(array, dim) = self.dimensions.get((farthest & ((1 << DIMENSION_BITS) - 1)) as usize)?;
        let distance = farthest >> DIMENSION_BITS;
        let subscript = if distance > 2 * FARTHEST { 2 * FARTHEST - distance } else { distance - 1 };
        (farthest > 0).then_some(Stray { array, dim, subscript })
    }

    /// Whether the numbers of this call show that nothing strays.
    pub fn is_needless(&self, graph: &Graph, values: &mut Evaluator<Before>) -> bool {
        self.extend_open_arrays(graph, values);
        let mut last = self.last_proof.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((numbers, is_proved)) = &*last
            && numbers.iter().all(|&(value, number)| number.is_none_or(|number| values.int(value) == number))
        {
            return *is_proved;
        }
        let (mut numbers, mut seen) = (Vec::new(), FxHashMap::default());
        let is_proved = never_holds(graph, self.strays, &self.carriers, &mut |value| {
            *seen.entry(value).or_insert_with(|| numbers.push_mut((value, cheap(graph, values, value))).1)
        });
        *last = Some((numbers, is_proved));
        is_proved
    }

    /// Saves measuring how far an open array is used, where the ranges tell.
    fn extend_open_arrays(&self, graph: &Graph, values: &mut Evaluator<Before>) {
        for &LastSubscript { array, value, is_exact } in &self.last_subscripts {
            let is_assumed = values.source.view(array).is_some_and(|view| view.elements() < 0);
            if !(is_assumed || is_exact && values.source.is_open(array)) {
                continue;
            }
            let mut known = |value| cheap(graph, values, value);
            let used = self.ranges.iter().filter(|range| graph.uses(value, range.var));
            let vars = used.filter_map(|range| Some((range.var, Interval::new(0, known(range.extent)? - 1))));
            let vars = vars.collect_vec();
            let last = interval(graph, &vars, value, &mut known).high;
            if last < UNBOUNDED && vars.iter().all(|(_, taken)| taken.high >= 0) {
                values.source.extend(array, last as i64 + 1);
            }
        }
    }
}

/// A value without variables, unless it takes a pass over an array or a loop.
fn cheap(graph: &Graph, values: &mut Evaluator<Before>, value: Value) -> Option<i64> {
    let is_dear = |part: Value| graph.is_control(part) || graph.op(part).is_aggregate();
    let parts = graph.reachable_through([value], |part| !is_dear(part));
    (!parts.into_iter().any(is_dear)).then(|| values.int(value))
}

/// `strays`, `carriers`, `farthest` and `dimensions`.
fn traces(
    kernel: &mut Kernel,
    store: &Store,
    suspects: &FxHashSet<Option<Value>>,
) -> (Value, Vec<Var>, Value, Vec<(ArrayId, usize)>) {
    let Kernel { graph, arrays, .. } = kernel;
    let mut is_outside = |graph: &mut Graph, array: ArrayId, dim: usize, subscript: Value| {
        let is_last = dim + 1 == arrays[array.0 as usize].extents.len();
        let limit =
            graph.insert(if is_last { Op::Operand(FIRST_LIMIT + array.0) } else { Op::Extent(array, dim as u8) });
        let zero = graph.int(0);
        let (below, above) =
            (graph.compare(Compare::Lt, subscript, zero), graph.compare(Compare::Ge, subscript, limit));
        graph.or(below, above)
    };
    let (strays, carriers) = Strays::trace(graph, store, suspects, Type::Bool, &mut is_outside);

    let mut dimensions = Vec::new();
    let mut measure = |graph: &mut Graph, array, dim, subscript| {
        let position = dimensions.iter().position(|known| *known == (array, dim)).unwrap_or_else(|| {
            dimensions.push((array, dim));
            dimensions.len() - 1
        });
        let (zero, base) = (graph.int(0), graph.int(2 * FARTHEST));
        let (low, high) = (graph.with(subscript, Binary::Max, -FARTHEST), graph.with(subscript, Binary::Min, FARTHEST));
        let (below, above) = (graph.sub(base, low), graph.with(high, Binary::Add, 1));
        let is_below = graph.compare(Compare::Lt, subscript, zero);
        let distance = graph.select(is_below, below, above);
        let shifted = graph.with(distance, Binary::Mul, 1 << DIMENSION_BITS);
        let code = graph.with(shifted, Binary::Add, position as i64);
        let outside = is_outside(graph, array, dim, subscript);
        graph.select(outside, code, zero)
    };
    let (farthest, _) = Strays::trace(graph, store, suspects, Type::I64, &mut measure);
    (strays, carriers, farthest, dimensions)
}
