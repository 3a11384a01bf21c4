//! Makes an untrusted flat kernel safe to launch: whatever its data, the kernel touches only its own arrays.

use itertools::Itertools;

use fxla_ir::analysis::{Interval, Intervals, Polynomial};
use fxla_ir::evaluate::{Evaluator, Inputs};
use fxla_ir::{
    Action, Apply, Array, Binary, FlatKernel, Graph, Input, Invalid, Op, Range, Storage, Store, Type, Value, Var,
};

const MOST_ARRAYS: usize = 4096;
const MOST_OPERANDS: u32 = 1 << 16;
/// Leaves room for the variables that compiling adds.
const MOST_VARIABLES: u32 = 1 << 24;
const MOST_ELEMENTS: i64 = 1 << 40;
/// The most points that one expression may have. The size of any temporary then fits an `i64`.
const MOST_POINTS: i64 = 1 << 56;

/// What a launch of a confined kernel must provide, and which operands are safe.
pub struct Contract {
    /// The type and length of each variable.
    pub variables: Vec<(Type, usize)>,
    pub temporary_bytes: usize,
    operands: usize,
    graph: Graph,
    /// The terms of addresses that come from operands, each with the interval that keeps its access inside the array.
    offsets: Vec<(Value, Interval)>,
}

impl Contract {
    /// Whether there are enough operands, and they keep every access inside its array.
    pub fn accepts(&self, operands: &[i64]) -> bool {
        let mut values = Evaluator::new(&self.graph, Inputs(|input: Input| input.given(operands)));
        let is_inside = |&(offset, allowed): &(Value, Interval)| {
            let offset = values.int(offset);
            Interval::new(offset, offset).within(allowed)
        };
        operands.len() >= self.operands && self.offsets.iter().all(is_inside)
    }
}

/// Verifies the kernel, and clamps each address that may leave its array.
pub fn confine(kernel: &mut FlatKernel) -> Result<Contract, Invalid> {
    kernel.verify()?;
    let operands = check_limits(kernel).map_err(unfit)?;
    let mut statements = std::mem::take(&mut kernel.statements);
    let mut offsets = Vec::new();
    let FlatKernel { graph, arrays, .. } = kernel;
    for statement in &mut statements {
        statement.action.give_own_variables(graph);
        if let Action::Store(store) = &mut statement.action {
            confine_store(graph, arrays, store, &mut offsets)?;
        }
    }
    kernel.statements = statements;
    kernel.verify()?;
    let size = |array: &Array| (array.element, length(&kernel.graph, array) as usize);
    let temporaries = kernel.arrays.iter().filter(|array| array.storage == Storage::Temporary).map(size);
    let applied = kernel.statements.iter().filter_map(|statement| match &statement.action {
        Action::Store(store) => Some(working_bytes(&kernel.graph, store.routine(&kernel.graph)?.0)),
        _ => None,
    });
    Ok(Contract {
        variables: kernel.variables().map(|id| size(kernel.array(id))).collect(),
        temporary_bytes: temporaries.map(|(unit, count)| unit.bytes() * count).chain(applied.max()).sum(),
        operands,
        graph: kernel.graph.clone(),
        offsets,
    })
}

/// Clamps the addresses of one store, or adds to `offsets` what a launch must check instead.
fn confine_store(
    graph: &mut Graph,
    arrays: &[Array],
    store: &mut Store,
    offsets: &mut Vec<(Value, Interval)>,
) -> Result<(), Invalid> {
    let ranges = graph.ranges_in(&store.over, store.values());
    let extents = ranges.iter().map(|range| Some((range.var, graph.as_int(range.extent).filter(|n| *n >= 0)?)));
    let extents: Vec<_> = extents.collect::<Option<_>>().ok_or(unfit("extents are constants"))?;
    let points = |vars: &[Var]| {
        let used = extents.iter().filter(|(var, _)| vars.contains(var));
        used.fold(1, |points: i64, (_, extent)| points.saturating_mul(*extent.max(&1)))
    };
    let stored = store.over.iter().map(|range| range.var).collect_vec();
    let largest = graph.reachable(store.values()).into_iter().map(|value| points(graph.free(value))).max();
    if largest.max(Some(points(&stored))) > Some(MOST_POINTS) {
        return Err(unfit("an expression has at most 2^56 points"));
    }
    let vars = extents.iter().map(|&(var, extent)| (var, Interval::new(0, (extent - 1).max(0)))).collect_vec();
    let mut fence = Fence { vars, offsets, fits: true };
    graph.rewrite_all(&mut store.values_mut(), |graph, _, mut op| {
        if let Op::Load(array, ty, address) = &mut op {
            address[0] = fence.address(graph, &arrays[array.0 as usize], *ty, address[0]);
        }
        graph.insert(op)
    });
    let array = &arrays[store.array.0 as usize];
    let ty = graph.ty(store.value);
    store.subscripts[0] = fence.address(graph, array, ty, store.subscripts[0]);
    if !fence.fits {
        return Err(unfit("an array has room for one access"));
    }
    Ok(())
}

/// Checks the kernel against the limits above, and returns how many operands a launch needs.
fn check_limits(kernel: &FlatKernel) -> Result<usize, &'static str> {
    let is_sized = |array: &Array| (0..=MOST_ELEMENTS).contains(&length(&kernel.graph, array));
    if kernel.arrays.len() > MOST_ARRAYS || !kernel.arrays.iter().all(is_sized) {
        return Err("there are at most 4096 arrays, each a vector of at most 2^40 numbers");
    } else if kernel.graph.variable_count() > MOST_VARIABLES {
        return Err("there are at most 2^24 range variables");
    }
    for statement in &kernel.statements {
        if let Action::Store(store) = &statement.action {
            check_routine(&kernel.graph, store)?;
        }
    }
    let values = kernel.statements.iter().flat_map(|statement| statement.action.values());
    kernel.graph.inputs(values).into_iter().try_fold(0, |count, input| match input {
        Input::Operand(MOST_OPERANDS..) => Err("there are at most 65536 operands"),
        Input::Operand(position) => Ok(count.max(position as usize + 1)),
        _ => Ok(count),
    })
}

fn unfit(rule: &'static str) -> Invalid {
    Invalid::new("for a device", rule)
}

fn check_routine(graph: &Graph, store: &Store) -> Result<(), &'static str> {
    let reads = |roots: Vec<Value>| {
        graph.reachable(roots).into_iter().filter(|part| matches!(graph.op(*part), Op::Element(..))).count()
    };
    let apply = store.routine(graph).map(|(apply, _)| apply);
    let place = store.subscripts.iter().copied().chain(store.over.iter().map(|range| range.extent)).collect();
    if reads(store.values()) != usize::from(apply.is_some()) || reads(place) > 0 {
        return Err("a routine has a statement to itself");
    }
    let size = |over: &[Range]| {
        over.iter().try_fold(1_i64, |size, range| size.checked_mul(graph.as_int(range.extent).filter(|n| *n > 0)?))
    };
    if !apply.into_iter().flat_map(Apply::shapes).all(|over| size(over).is_some_and(|size| size <= MOST_ELEMENTS)) {
        return Err("a routine's arrays have from 1 to 2^40 numbers");
    }
    Ok(())
}

/// Room for a copy of each of a routine's arrays, and for the tables and buffers of its longest line.
fn working_bytes(graph: &Graph, apply: &Apply) -> usize {
    const BYTES_PER_POINT_OF_LINE: i64 = 128;
    let extent = |range: &Range| graph.as_int(range.extent).unwrap_or(0);
    let element = graph.ty(apply.operands[0].1).bytes() as i64;
    let copies: i64 = apply.shapes().map(|over| element * over.iter().map(extent).product::<i64>()).sum();
    (copies + BYTES_PER_POINT_OF_LINE * apply.result.iter().take(apply.rank.into()).map(extent).sum::<i64>()) as usize
}

/// An array's length, or -1 if the length is not a constant.
fn length(graph: &Graph, array: &Array) -> i64 {
    graph.as_int(array.extents[0]).unwrap_or(-1)
}

/// Keeps the addresses of one statement inside their arrays.
struct Fence<'a> {
    vars: Vec<(Var, Interval)>,
    offsets: &'a mut Vec<(Value, Interval)>,
    /// False once an array turns out too short for even one access.
    fits: bool,
}

impl Fence<'_> {
    /// A safe replacement for `address`. A regular address is not clamped if checking its offset at each launch will
    /// do. Every address is rebuilt from its polynomial, because that is the form that the schedules use.
    fn address(&mut self, graph: &mut Graph, array: &Array, ty: Type, address: Value) -> Value {
        let last = length(graph, array) - (ty.bytes() / array.element.bytes()) as i64;
        self.fits &= last >= 0;
        let whole = Polynomial::of(graph, address);
        let offset = whole.terms_of(|factor| matches!(graph.op(factor), Op::Input(_)));
        let [moving, offset, whole] = [whole.clone().minus(&offset), offset, whole].map(|part| part.to_value(graph));
        let reach = Intervals::of(graph, &self.vars, &[], moving);
        let allowed = Interval { low: -reach.low, high: i128::from(last) - reach.high };
        match graph.as_int(offset) {
            Some(offset) if Interval::new(offset, offset).within(allowed) => whole,
            None if allowed.low <= allowed.high => {
                self.offsets.push((offset, allowed));
                whole
            }
            _ => {
                let above_zero = graph.with(whole, Binary::Max, 0);
                graph.with(above_zero, Binary::Min, last)
            }
        }
    }
}
