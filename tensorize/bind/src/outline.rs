//! What is known of one statement before any call: its accesses, and the values that the host must compute.

use fxla_ir::analysis::Polynomial;
use fxla_ir::{Action, ArrayId, Binary, Graph, Kernel, Op, Range, Store, Type, Value, Var};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

/// The call-independent facts about one statement, which binding fills in with a call's numbers.
pub(crate) struct Outline {
    /// The store's ranges, then those of the reductions in it.
    pub ranges: Vec<Range>,
    /// Loads, inputs first, and then the store.
    pub accesses: Vec<Access>,
    /// Expressions without variables that the host evaluates. They decide shapes or where a loop splits, so they are
    /// worth compiling in as constants.
    pub facts: Vec<Value>,
    /// The temporaries that this statement is the first to use.
    pub new_temporaries: Vec<ArrayId>,
    /// An `f64` expression for the statement's cost in native code.
    pub work: Value,
    /// The part of `work` that goes on dense matrices, which a kernel never builds.
    pub dense_work: Option<Value>,
    /// The bounds check that takes a step at this statement, by its number, and the step.
    pub bounds_check: Option<(usize, CheckStep)>,
}

/// A load or the store of a statement.
pub(crate) struct Access {
    pub array: ArrayId,
    /// `None` for the store.
    pub load: Option<Value>,
    pub subscripts: Vec<Subscript>,
    /// Whether a mask or a branch may skip the access.
    pub is_guarded: bool,
    /// Whether the statement's result certainly depends on the access. Any other access may harmlessly be out of range.
    pub is_needed: bool,
    /// Whether the host makes the load, to evaluate an extent, a fact or a subscript.
    pub host_needs: bool,
    /// Whether the flat kernel makes the access.
    pub device_needs: bool,
}

/// A subscript, with its affine form if it has one.
pub(crate) struct Subscript {
    pub value: Value,
    pub affine: Option<Affine>,
}

/// `offset + Σ step · var`, with each variable given by its position in the outline's ranges.
pub(crate) struct Affine {
    pub offset: Value,
    pub steps: Vec<(usize, Value)>,
}

/// A statement's part in a bounds check. A bounds check is, in order: statements that find whether anything strays, a
/// check, statements that measure the farthest stray, and another check.
#[derive(Clone, Copy)]
pub(crate) enum CheckStep {
    /// The first statement, where a proof may skip the rest.
    Begin,
    /// The first check, with the load that says whether anything strays.
    Found(Value),
    /// The second check, with the load of the farthest stray.
    Measured(Value),
}

/// The values that are evaluated at every point, whatever the data.
fn certain_values(graph: &Graph, action: &Action) -> FxHashSet<Value> {
    unconditional_values(graph, action, true)
}

/// As [`certain_values`], but without the operands of a logical `and` or `or`, where one operand may overrule the
/// other.
pub(crate) fn needed_values(graph: &Graph, action: &Action) -> FxHashSet<Value> {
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
                Op::Loop(while_loop) => pending.extend(&while_loop.first),
                Op::Binary(Binary::And | Binary::Or, ..) if !enters_logic && graph.ty(value) == Type::Bool => {}
                op => pending.extend(op.inputs()),
            }
        }
    }
    certain
}

/// Outlines `action`. `new_temporaries` has the temporaries that no earlier statement uses.
pub(crate) fn outline(
    kernel: &mut Kernel,
    action: &Action,
    new_temporaries: Vec<ArrayId>,
    may_be_skipped: bool,
) -> Outline {
    let mut host_roots = new_temporaries.iter().flat_map(|array| kernel.array(*array).extents.clone()).collect_vec();
    let graph = &mut kernel.graph;
    let store = if let Action::Store(store) = action { Some(store) } else { None };
    let over = store.map_or(&[][..], |store| &store.over);
    let ranges = graph.ranges_in(over, action.values());
    let vars = ranges.iter().map(|range| range.var).collect_vec();
    let everything = graph.reachable(action.values().into_iter().chain(host_roots.clone()));
    let mut accesses = accesses(graph, action, &everything, &vars, may_be_skipped);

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
    accesses
        .iter_mut()
        .for_each(|access| access.device_needs &= access.load.is_none_or(|load| !host_values.contains(&load)));
    Outline {
        work: graph.native_work(over, &action.values()),
        dense_work: None,
        ranges,
        accesses,
        facts,
        new_temporaries,
        bounds_check: None,
    }
}

/// The loads among `everything`, and then the action's store. Who needs each load is left for the caller to fill in.
fn accesses(
    graph: &mut Graph,
    action: &Action,
    everything: &[Value],
    vars: &[Var],
    may_be_skipped: bool,
) -> Vec<Access> {
    let store = if let Action::Store(store) = action { Some(store) } else { None };
    let certain = certain_values(graph, action);
    let needed = needed_values(graph, action);

    let mut accesses = Vec::new();
    let loads = everything.iter().filter_map(|&value| match graph.op(value) {
        Op::Load(array, _, subscripts) => Some((*array, Some(value), subscripts.clone(), !certain.contains(&value))),
        _ => None,
    });
    let stored = store.map(|store| (store.array, None, store.subscripts.clone(), store.mask.is_some()));
    for (array, load, subscripts, is_guarded) in loads.chain(stored).collect_vec() {
        let subscripts = subscripts.into_iter().map(|value| Subscript { value, affine: affine(graph, value, vars) });
        let subscripts = subscripts.collect();
        let is_guarded = is_guarded || may_be_skipped;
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
    accesses
}

/// `subscript` as an affine function of `vars`, if it is one and uses no other variable.
pub(crate) fn affine(graph: &mut Graph, subscript: Value, vars: &[Var]) -> Option<Affine> {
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

/// Finds [`Outline::facts`]: descriptor fields, counts of trips, and the integers that comparisons and irregular
/// subscripts combine with range variables. `roots` has the irregular subscripts.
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
        facts.extend(
            matches!(op, Op::Extent(..) | Op::Lower(..) | Op::Present(_) | Op::Trip(_) | Op::Input(_)).then_some(value),
        );
    }
    let leaves = graph.reachable_through(roots, |value| positional.contains(&value));
    facts.extend(leaves.into_iter().filter(|&leaf| graph.free(leaf).is_empty() && graph.as_const(leaf).is_none()));
    facts.into_iter().unique().collect()
}

/// The values that the device still needs, once the `known` values and the affine subscripts have become numbers.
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
