//! Puts the operands and the result of each routine in memory that a library can use.

use itertools::Itertools;

use crate::matrix::Matrix;
use crate::simplify::simplify;
use fxla_ir::{Apply, Binary, FlatKernel, Graph, Op, Range, Routine, Store, Type, Value};

/// Where a routine's operands and result may lie.
#[derive(Clone, Copy, PartialEq)]
pub enum Operands {
    /// Also in the program's arrays, wherever the access is regular. The CPU's library takes any strides.
    InPlace,
    /// Each fills a temporary of its own, as StableHLO's operations need.
    Copied,
}

/// The passes `isolate` and `isolate_in_place`. Afterwards a routine's operands are loads, and its result is stored
/// over the result's own ranges.
pub fn isolate_routines(kernel: &mut FlatKernel, operands: Operands) {
    let may_share = operands == Operands::InPlace;
    let mut has_routine = false;
    kernel.rewrite_stores(|kernel, line, store| match store.routine(&kernel.graph) {
        Some((apply, at)) => {
            has_routine = true;
            let apply = apply.clone();
            let at = at.to_vec();
            isolate(kernel, line, store, (apply, at), may_share);
        }
        None => kernel.push(line, store),
    });
    if has_routine {
        simplify(kernel);
    }
}

fn isolate(kernel: &mut FlatKernel, line: u32, store: Store, (mut apply, at): (Apply, Vec<Value>), may_share: bool) {
    let ty = kernel.graph.ty(store.value);
    let direct = address_in(kernel, &store, &apply.result, &at).map(|address| Op::Load(store.array, ty, vec![address]));
    let direct = direct
        .map(|load| kernel.graph.insert(load))
        .filter(|load| may_share && layout(kernel, *load, &apply.result).is_some());
    let result = direct.unwrap_or_else(|| kernel.temporary_over(apply.result.clone(), store.value).1);
    let place = layout(kernel, result, &apply.result).expect("a temporary is regular");

    for (over, element) in &mut apply.operands {
        let is_apart = |own: Matrix| {
            let is_same = (&own.offset, &own.strides) == (&place.offset, &place.strides);
            own.array != place.array || is_same && matches!(apply.routine, Routine::Fft | Routine::InverseFft)
        };
        if !(may_share && layout(kernel, *element, over).is_some_and(is_apart)) {
            let (copy, load) = kernel.temporary_over(over.clone(), *element);
            kernel.push(line, copy.clone());
            *element = load;
            if may_share && apply.routine == Routine::InverseRealFft && apply.rank > 1 {
                let rank = std::mem::replace(&mut apply.rank, 1);
                invert_later_dimensions(kernel, line, (copy, load), rank);
            }
        }
    }
    let graph = &mut kernel.graph;
    let Op::Load(array, _, address) = graph.op(result).clone() else { return };
    let over = apply.result.clone();
    let value = graph.element_over(apply, &over);
    let subscript = |(range, at): (&Range, Value)| {
        if spanned(graph, &store, at, range).is_some() {
            return (range.var, at);
        }
        // An array of another shape than the result must not read beyond it.
        let last = graph.with(range.extent, Binary::Sub, 1);
        let at = graph.min(at, last);
        (range.var, graph.with(at, Binary::Max, 0))
    };
    let subscripts = over.iter().zip(at).map(subscript).collect_vec();
    let copy = graph.substitute(result, &subscripts);
    kernel.push(line, Store::new(over, array, address, value));
    if direct.is_none() {
        kernel.push(line, Store { value: copy, ..store });
    }
}

/// Appends an inverse transform of `copy` in place, along dimensions `1..rank`. The CPU's library may not overwrite its
/// operand, so it would need a second array for this, which doubles the cache lines that pass between threads.
fn invert_later_dimensions(kernel: &mut FlatKernel, line: u32, (mut copy, load): (Store, Value), rank: u8) {
    copy.over[..rank.into()].rotate_left(1);
    let graph = &mut kernel.graph;
    let own = copy.over.iter().map(|range| graph.range(range.extent)).collect_vec();
    let renamed = copy.over.iter().zip(&own).map(|(old, new)| (old.var, graph.index(new.var))).collect_vec();
    let operands = vec![(own, graph.substitute(load, &renamed))];
    let result = copy.over.clone();
    let apply = Apply { routine: Routine::InverseFft, rank: rank - 1, operands, result };
    copy.value = kernel.graph.element_over(apply, &copy.over);
    kernel.push(line, copy);
}

/// The range of `store` whose variable `subscript` is, if that range is as long as `range`.
fn spanned(graph: &Graph, store: &Store, subscript: Value, range: &Range) -> Option<Range> {
    let is_it =
        |own: &Range| own.extent == range.extent && matches!(*graph.op(subscript), Op::Var(var, _) if var == own.var);
    store.over.iter().copied().find(is_it)
}

/// The address that each point of `result` is stored at, if the store takes every point exactly once.
fn address_in(kernel: &mut FlatKernel, store: &Store, result: &[Range], at: &[Value]) -> Option<Value> {
    let graph = &mut kernel.graph;
    let own: Vec<Range> =
        result.iter().zip(at).map(|(range, at)| spanned(graph, store, *at, range)).collect::<Option<_>>()?;
    let bindings = own.iter().zip(result).map(|(own, range)| (own.var, graph.index(range.var))).collect_vec();
    (own.len() == store.over.len() && own.iter().all_unique()).then(|| graph.substitute(store.subscripts[0], &bindings))
}

fn layout(kernel: &FlatKernel, element: Value, over: &[Range]) -> Option<Matrix> {
    let Op::Load(array, ty, ref address) = *kernel.graph.op(element) else { return None };
    Matrix::at(&kernel.graph, array, ty, address[0], over).filter(|_| kernel.array(array).element == ty.part())
}

/// An isolated routine, as a library takes it.
pub struct Isolated {
    pub routine: Routine,
    pub rank: u8,
    /// The operands and then the result, each with its element type, ranges and place in memory.
    pub tensors: Vec<(Type, Vec<Range>, Matrix)>,
}

impl Isolated {
    /// The routine whose result `store` stores, if any. [`isolate_routines`] must have run.
    pub fn of(kernel: &mut FlatKernel, store: &Store) -> Option<Self> {
        let Apply { routine, rank, operands, result } = store.routine(&kernel.graph)?.0.clone();
        let stored = kernel.graph.insert(Op::Load(store.array, kernel.graph.ty(store.value), store.subscripts.clone()));
        let tensor = |(over, load): (Vec<Range>, Value)| {
            let layout = layout(kernel, load, &over).expect("routines are isolated before they are scheduled");
            (kernel.graph.ty(load), over, layout)
        };
        Some(Self { routine, rank, tensors: operands.into_iter().chain([(result, stored)]).map(tensor).collect() })
    }
}
