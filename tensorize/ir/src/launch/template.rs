//! What can be worked out about a kernel before any call: its accesses, and the values that the host must know.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::bounds::BoundsCheck;
use crate::analysis::Polynomial;
use crate::{
    Action, Apply, ArrayId, Binary, Graph, Invalid, Kernel, Op, Range, Routine, Statement, Storage, Store, Type, Value,
    Var,
};

pub struct Template {
    pub(super) kernel: Kernel,
    /// One for each statement.
    pub(super) outlines: Vec<Outline>,
    /// For each array, the last statement that uses it.
    pub(super) last_use: Vec<usize>,
    /// Each with the positions of its statements.
    pub(super) bounds_checks: Vec<(BoundsCheck, std::ops::Range<usize>)>,
    work_per_point: f64,
}

pub(super) struct Outline {
    /// The store's ranges, then those of the reductions in it.
    pub ranges: Vec<Range>,
    /// Loads, inputs first, and then the store.
    pub accesses: Vec<Access>,
    /// Values without variables that decide shapes or where a loop splits, and so are worth compiling in.
    pub facts: Vec<Value>,
    /// The temporaries that this statement is the first to use.
    pub makes: Vec<ArrayId>,
    pub work: Value,
    /// The number of the bounds check that takes a step here.
    pub bounds_check: Option<(usize, Step)>,
}

pub(super) struct Access {
    pub array: ArrayId,
    /// `None` for the store.
    pub load: Option<Value>,
    pub subscripts: Vec<Subscript>,
    /// Whether the program may skip it.
    pub is_guarded: bool,
    /// Whether the statement certainly depends on it. Any other access may be out of range.
    pub is_needed: bool,
    pub host_needs: bool,
    pub device_needs: bool,
}

pub(super) struct Subscript {
    pub value: Value,
    pub affine: Option<Affine>,
}

/// `offset + Σ step · var`, with each variable given by its position in the outline's ranges.
pub(super) struct Affine {
    pub offset: Value,
    pub steps: Vec<(usize, Value)>,
}

/// A statement's part in a bounds check, which has these in order: statements that find whether anything strays, a
/// check, statements that measure the farthest stray, and another check.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Begin,
    Found(Value),
    Measured(Value),
}

/// A template's statements, while they are being added.
struct Builder {
    kernel: Kernel,
    outlines: Vec<Outline>,
    last_use: Vec<Option<usize>>,
}

impl Builder {
    /// The program never sees the accesses of a bounds check, so those count as skipped.
    fn add(&mut self, mut statement: Statement, is_bounds_check: bool) {
        let Self { kernel, outlines, last_use } = self;
        give_own_variables(&mut kernel.graph, &mut statement.action);
        let is_new = |array: &ArrayId| last_use.get(array.0 as usize).is_none_or(Option::is_none);
        let new = kernel.arrays_used(&statement.action).into_iter().filter(is_new).collect_vec();
        let (first, dense_work) = (outlines.len(), kernel.graph.dense_work(statement.action.values()));
        for may_be_skipped in push_with_reductions_first(kernel, statement, &new) {
            let (position, action) = (outlines.len(), kernel.statements[outlines.len()].action.clone());
            last_use.resize(kernel.arrays.len(), None);
            let mut makes = kernel.arrays_used(&action);
            makes.retain(|array| last_use[array.0 as usize].replace(position).is_none());
            makes.retain(|array| kernel.array(*array).storage == Storage::Temporary);
            let outline = outline(kernel, &action, makes, may_be_skipped || is_bounds_check);
            outline.accesses.iter().for_each(|access| last_use[access.array.0 as usize] = Some(position));
            outlines.push(outline);
        }
        outlines.last_mut().into_iter().for_each(|last| last.work = kernel.graph.add(last.work, dense_work));
        if is_bounds_check {
            outlines[first..].iter_mut().for_each(|outline| outline.work = kernel.graph.real(Type::F64, 0.0));
        }
    }

    /// Returns the positions of the check's statements.
    fn add_bounds_check(&mut self, line: u32, check: &BoundsCheck, number: usize) -> std::ops::Range<usize> {
        let (first, flag) = (self.outlines.len(), self.kernel.graph.convert(Type::I8, check.strays));
        for (value, step) in [(flag, Step::Found as fn(Value) -> Step), (check.farthest, Step::Measured)] {
            let array =
                self.kernel.add_array("a temporary", self.kernel.graph.ty(value), Vec::new(), Storage::Temporary);
            let store = Store::new(Vec::new(), array, Vec::new(), value);
            self.add(Statement { line, action: Action::Store(store) }, true);
            let (kept, position) = (self.kernel.load(array, Vec::new()), self.outlines.len());
            let fault = self.kernel.graph.bool(false);
            self.add(Statement { line, action: Action::Check { fault, message: String::new() } }, true);
            self.outlines[position].bounds_check = Some((number, step(kept)));
            // The outcome may be read after the last statement.
            self.last_use[array.0 as usize] = Some(usize::MAX);
        }
        self.outlines[first].bounds_check = Some((number, Step::Begin));
        first..self.outlines.len()
    }
}

impl Template {
    pub fn new(kernel: Kernel) -> Result<Self, Invalid> {
        Self::build(kernel, true)
    }

    /// For a module that has no way to stop the program.
    pub(crate) fn without_bounds_checks(kernel: Kernel) -> Result<Self, Invalid> {
        Self::build(kernel, false)
    }

    fn build(mut kernel: Kernel, checks_bounds: bool) -> Result<Self, Invalid> {
        kernel.verify()?;
        let per_point = |statement: &Statement| kernel.graph.native_work_per_point(statement.action.values());
        let work_per_point = kernel.statements.iter().map(per_point).fold(2.0, f64::max);
        let (statements, mut bounds_checks) = (std::mem::take(&mut kernel.statements), Vec::new());
        let mut builder = Builder { kernel, outlines: Vec::new(), last_use: Vec::new() };
        for mut statement in statements {
            give_own_variables(&mut builder.kernel.graph, &mut statement.action);
            if checks_bounds && let Some(check) = BoundsCheck::new(&mut builder.kernel, &statement.action) {
                let positions = builder.add_bounds_check(statement.line, &check, bounds_checks.len());
                bounds_checks.push((check, positions));
            }
            builder.add(statement, false);
        }
        let Builder { kernel, outlines, last_use } = builder;
        let mut last_use = last_use.into_iter().map(Option::unwrap_or_default).collect_vec();
        // What is made before a repeat and used in it is needed on every trip.
        for start in kernel.statements.iter().positions(|statement| matches!(statement.action, Action::Repeat { .. })) {
            let end = kernel.end_of_repeat(start).unwrap_or(start);
            for array in outlines[..start].iter().flat_map(|outline| &outline.makes) {
                let last = &mut last_use[array.0 as usize];
                *last = if (start..end).contains(last) { end } else { *last };
            }
        }
        Ok(Self { kernel, outlines, last_use, bounds_checks, work_per_point })
    }

    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// Whether only the data says how far along its last dimension an array is used.
    pub fn has_unknown_reach(&self, array: ArrayId) -> bool {
        let mut accesses = self.outlines.iter().flat_map(|outline| &outline.accesses);
        accesses
            .any(|access| access.array == array && access.subscripts.last().is_some_and(|last| last.affine.is_none()))
    }

    /// The most native work that one point of a statement takes.
    pub fn work_per_point(&self) -> f64 {
        self.work_per_point
    }
}

/// Renames every range's variable, so that a variable stands for one extent and a load for one access.
pub(crate) fn give_own_variables(graph: &mut Graph, action: &mut Action) {
    fn rename(graph: &mut Graph, over: &mut [Range]) -> Vec<(Var, Value)> {
        let rename = |range: &mut Range| {
            let old = std::mem::replace(&mut range.var, graph.fresh_var());
            (old, graph.index(range.var))
        };
        over.iter_mut().map(rename).collect()
    }
    let renamed = if let Action::Store(store) = action { rename(graph, &mut store.over) } else { Vec::new() };
    let mut roots = action.values_mut();
    graph.rewrite_all(&mut roots, |graph, _, mut op| {
        let bound = match &mut op {
            Op::Reduce(_, over, body) => vec![(&mut over[..], body)],
            Op::Prefix { over, body, .. } => vec![(std::slice::from_mut(over), body)],
            Op::Apply(apply) => {
                rename(graph, &mut apply.result);
                apply.operands.iter_mut().map(|(over, element)| (&mut over[..], element)).collect()
            }
            _ => Vec::new(),
        };
        for (over, body) in bound {
            let renamed = rename(graph, over);
            *body = graph.substitute(*body, &renamed);
        }
        graph.insert(op)
    });
    roots.into_iter().for_each(|root| *root = graph.substitute(*root, &renamed));
}

/// Appends `statement` after one statement for each of its routines and whole-array reductions, since the host may need
/// their results. Says of each appended statement whether the program may skip it.
fn push_with_reductions_first(kernel: &mut Kernel, mut statement: Statement, new: &[ArrayId]) -> Vec<bool> {
    let certain = needed_values(&kernel.graph, &statement.action);
    let mut extents = new.iter().map(|array| kernel.array(*array).extents.clone()).collect_vec();
    let mut rest = statement.action.clone();
    let direct = match &mut rest {
        Action::Store(store) if Apply::of(&kernel.graph, store).is_some() => {
            let inputs = kernel.graph.op(store.value).inputs();
            store.value = kernel.graph.int(0);
            let others = kernel.graph.reachable(store.values().into_iter().chain(inputs[1..].to_vec()));
            Some(inputs[0]).filter(|apply| !others.contains(apply))
        }
        _ => None,
    };
    let mut roots = statement.action.values_mut();
    roots.extend(extents.iter_mut().flatten());
    let (mut may_be_skipped, usual) = (Vec::new(), kernel.graph.usual(roots.iter().map(|root| **root)));
    kernel.rewrite_all(&mut roots, |kernel, old, op| {
        match (op.clone(), kernel.graph.op(old)) {
            (Op::Apply(apply), _) if direct != Some(old) => {
                may_be_skipped.push(!certain.contains(&old));
                return push_routine(kernel, statement.line, *apply);
            }
            (Op::Element(load, at), &Op::Element(of, _)) if direct != Some(of) => {
                let result = kernel.graph.op(of).binds();
                let bindings = result[result.len() - at.len()..].iter().copied().zip(at).collect_vec();
                return kernel.graph.substitute(load, &bindings);
            }
            _ => {}
        }
        let value = kernel.graph.insert(op);
        let is_whole = matches!(kernel.graph.op(value), Op::Reduce(..) | Op::Prefix { .. });
        if !is_whole || !usual.contains(&old) || !kernel.graph.free(value).is_empty() {
            return value;
        }
        may_be_skipped.push(!certain.contains(&old));
        kernel.materialise(statement.line, &[], value)
    });
    new.iter().zip(extents).for_each(|(array, extents)| kernel.arrays[array.0 as usize].extents = extents);
    kernel.statements.push(statement);
    may_be_skipped.push(false);
    may_be_skipped
}

/// Appends a statement that keeps a routine's result, and returns the load of its element at the result's variables.
fn push_routine(kernel: &mut Kernel, line: u32, apply: Apply) -> Value {
    let (graph, result) = (&mut kernel.graph, apply.result.clone());
    let (over, value) = match apply.routine {
        Routine::Reshape => apply.operands[0].clone(),
        _ => {
            let over = result.iter().map(|range| graph.range(range.extent)).collect_vec();
            let value = apply.element_over(graph, &over);
            (over, value)
        }
    };
    let mut position = |over: &[Range]| {
        over.iter().rfold(graph.int(0), |outer, range| {
            let (start, index) = (graph.mul(outer, range.extent), graph.index(range.var));
            graph.add(start, index)
        })
    };
    let (stored, loaded) = (position(&over), position(&result));
    let (ty, size) = (graph.ty(value), graph.volume(&over));
    let array = kernel.add_array("a temporary", ty, vec![size], Storage::Temporary);
    kernel.statements.push(Statement { line, action: Action::Store(Store::new(over, array, vec![stored], value)) });
    kernel.load(array, vec![loaded])
}

/// The values that are evaluated at every point, whatever the data.
fn certain_values(graph: &Graph, action: &Action) -> FxHashSet<Value> {
    unconditional_values(graph, action, true)
}

/// Those of them that are not only in operands of a logical `and` or `or`, each of which the other may overrule.
pub(super) fn needed_values(graph: &Graph, action: &Action) -> FxHashSet<Value> {
    unconditional_values(graph, action, false)
}

fn unconditional_values(graph: &Graph, action: &Action, enters_logic: bool) -> FxHashSet<Value> {
    let mut pending = match action {
        Action::Store(Store { mask: Some(mask), over, .. }) => over.iter().map(|r| r.extent).chain([*mask]).collect(),
        other => other.values(),
    };
    let mut certain = FxHashSet::default();
    while let Some(value) = pending.pop() {
        if certain.insert(value) {
            match graph.op(value) {
                Op::Select(condition, ..) | Op::Rarely(condition, ..) => pending.push(*condition),
                Op::Loop(l) => pending.extend(&l.first),
                Op::Binary(Binary::And | Binary::Or, ..) if !enters_logic && graph.ty(value) == Type::Bool => {}
                op => pending.extend(op.inputs()),
            }
        }
    }
    certain
}

fn outline(kernel: &mut Kernel, action: &Action, makes: Vec<ArrayId>, may_be_skipped: bool) -> Outline {
    let mut host_roots = makes.iter().flat_map(|array| kernel.array(*array).extents.clone()).collect_vec();
    let graph = &mut kernel.graph;
    let store = if let Action::Store(store) = action { Some(store) } else { None };
    let over = store.map_or(&[][..], |store| &store.over);
    let ranges = graph.ranges_in(over, action.values());
    let vars = ranges.iter().map(|range| range.var).collect_vec();
    let (certain, needed) = (certain_values(graph, action), needed_values(graph, action));

    let mut accesses = Vec::new();
    let everything = graph.reachable(action.values().into_iter().chain(host_roots.clone()));
    let loads = everything.iter().filter_map(|&value| match graph.op(value) {
        Op::Load(array, _, subscripts) => Some((*array, Some(value), subscripts.clone(), !certain.contains(&value))),
        _ => None,
    });
    let stored = store.map(|store| (store.array, None, store.subscripts.clone(), store.mask.is_some()));
    for (array, load, subscripts, is_guarded) in loads.chain(stored).collect_vec() {
        let subscripts = subscripts.into_iter().map(|value| Subscript { value, affine: affine(graph, value, &vars) });
        let (subscripts, is_guarded) = (subscripts.collect(), is_guarded || may_be_skipped);
        let is_needed = !is_guarded && load.is_none_or(|load| needed.contains(&load));
        accesses.push(Access {
            array,
            load,
            subscripts,
            is_guarded,
            is_needed,
            host_needs: false,
            device_needs: load.is_none(),
        });
    }

    let subscripts = || accesses.iter().flat_map(|access| &access.subscripts);
    let irregular = subscripts().filter(|subscript| subscript.affine.is_none()).map(|subscript| subscript.value);
    let mut facts = facts(graph, &everything, &vars, irregular.collect());
    facts.retain(|fact| ranges.iter().all(|range| range.extent != *fact));
    let host_values: FxHashSet<Value> = facts.iter().copied().chain(ranges.iter().map(|range| range.extent)).collect();
    host_roots.extend(&host_values);
    for affine in subscripts().filter_map(|subscript| subscript.affine.as_ref()) {
        host_roots.extend(affine.steps.iter().map(|(_, step)| *step).chain([affine.offset]));
    }
    match action {
        Action::Store(store) => host_roots.extend(store.reallocate.iter().flatten()),
        other => host_roots.extend(other.values()),
    }

    let on_host: FxHashSet<Value> = graph.reachable(host_roots).into_iter().collect();
    let on_device = device_values(graph, store, &accesses, &host_values);
    for access in &mut accesses {
        if let Some(load) = access.load {
            (access.host_needs, access.device_needs) = (on_host.contains(&load), on_device.contains(&load));
        }
    }
    facts.retain(|fact| on_device.contains(fact));
    accesses.iter_mut().for_each(|access| access.device_needs &= access.load.is_none_or(|l| !host_values.contains(&l)));
    Outline { work: graph.native_work(over, &action.values()), ranges, accesses, facts, makes, bounds_check: None }
}

pub(super) fn affine(graph: &mut Graph, subscript: Value, vars: &[Var]) -> Option<Affine> {
    if graph.free(subscript).is_empty() {
        return Some(Affine { offset: subscript, steps: Vec::new() });
    }
    let (steps, offset) = Polynomial::of(graph, subscript).affine(graph, vars)?;
    if steps.iter().chain([&offset]).flat_map(Polynomial::factors).any(|factor| !graph.free(factor).is_empty()) {
        return None;
    }
    let steps = steps.iter().enumerate().filter(|(_, step)| step.as_constant() != Some(0));
    Some(Affine { steps: steps.map(|(at, step)| (at, step.to_value(graph))).collect(), offset: offset.to_value(graph) })
}

/// Descriptor fields, counts of trips, and the integers that comparisons and irregular subscripts combine with positions.
fn facts(graph: &Graph, everything: &[Value], vars: &[Var], mut roots: Vec<Value>) -> Vec<Value> {
    let mut positional = FxHashSet::default();
    let mut facts = Vec::new();
    for &value in everything {
        let op = graph.op(value);
        let is_positional = match op {
            Op::Var(var, _) => vars.contains(var),
            Op::Unary(..) | Op::Binary(..) | Op::Compare(..) | Op::Select(..) | Op::Convert(..) => {
                let is_exact = graph.ty(value).is_integer() || graph.ty(value) == Type::Bool;
                let from_positions = |input: &Value| positional.contains(input) || graph.free(*input).is_empty();
                is_exact && !graph.free(value).is_empty() && op.inputs().iter().all(from_positions)
            }
            _ => false,
        };
        if is_positional {
            positional.insert(value);
            roots.extend(matches!(op, Op::Compare(..) | Op::Binary(Binary::Min | Binary::Max, ..)).then_some(value));
        }
        facts.extend(matches!(op, Op::Extent(..) | Op::Lower(..) | Op::Present(_) | Op::Operand(_)).then_some(value));
    }
    let leaves = graph.reachable_through(roots, |value| positional.contains(&value));
    facts.extend(leaves.into_iter().filter(|&leaf| graph.free(leaf).is_empty() && graph.as_const(leaf).is_none()));
    facts.into_iter().unique().collect()
}

/// What is left for the device once the host's values and the affine subscripts are numbers.
fn device_values(
    graph: &Graph,
    store: Option<&Store>,
    accesses: &[Access],
    known: &FxHashSet<Value>,
) -> FxHashSet<Value> {
    let irregular =
        |access: &Access| access.subscripts.iter().filter(|s| s.affine.is_none()).map(|s| s.value).collect_vec();
    let by_load: FxHashMap<Option<Value>, &Access> = accesses.iter().map(|access| (access.load, access)).collect();
    let mut pending = store.iter().flat_map(|store| store.mask.into_iter().chain([store.value])).collect_vec();
    pending.extend(by_load.get(&None).into_iter().flat_map(|access| irregular(access)));
    let mut needed = FxHashSet::default();
    while let Some(value) = pending.pop() {
        if needed.insert(value) && !known.contains(&value) {
            pending
                .extend(by_load.get(&Some(value)).map_or_else(|| graph.op(value).inputs(), |access| irregular(access)));
        }
    }
    needed
}
