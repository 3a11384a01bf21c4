//! A kernel that has been verified and studied once, so that binding each call is cheap.

use fxla_ir::{Action, Apply, ArrayId, Invalid, Kernel, Op, Range, Routine, Statement, Storage, Store, Type, Value};
use itertools::Itertools;

use crate::bounds_check::BoundsCheck;
use crate::outline::{CheckStep, Outline, needed_values, outline};

/// A kernel prepared for binding. It has more statements than the original: those of bounds checks, and one for each
/// routine and each reduction to a scalar.
pub struct Template {
    pub(crate) kernel: Kernel,
    /// One for each statement.
    pub(crate) outlines: Vec<Outline>,
    /// For each array, the last statement that uses it.
    pub(crate) last_use: Vec<usize>,
    /// Each bounds check, with the positions of its statements.
    pub(crate) bounds_checks: Vec<(BoundsCheck, std::ops::Range<usize>)>,
    work_per_point: f64,
}

/// A template's statements, while they are being added.
struct Builder {
    kernel: Kernel,
    outlines: Vec<Outline>,
    last_use: Vec<Option<usize>>,
}

impl Builder {
    /// Appends and outlines a statement. The program itself never makes the accesses of a bounds check, so those count
    /// as ones that it may skip.
    fn add(&mut self, mut statement: Statement, is_bounds_check: bool) {
        let Self { kernel, outlines, last_use } = self;
        statement.action.give_own_variables(&mut kernel.graph);
        let is_new = |array: &ArrayId| last_use.get(array.0 as usize).is_none_or(Option::is_none);
        let new = kernel.arrays_used(&statement.action).into_iter().filter(is_new).collect_vec();
        let first = outlines.len();
        let dense_work = kernel.graph.dense_work(statement.action.values());
        for may_be_skipped in push_with_reductions_first(kernel, statement, &new) {
            let position = outlines.len();
            let action = kernel.statements[outlines.len()].action.clone();
            last_use.resize(kernel.arrays.len(), None);
            let mut new_temporaries = kernel.arrays_used(&action);
            new_temporaries.retain(|array| last_use[array.0 as usize].replace(position).is_none());
            new_temporaries.retain(|array| kernel.array(*array).storage == Storage::Temporary);
            let outline = outline(kernel, &action, new_temporaries, may_be_skipped || is_bounds_check);
            outline.accesses.iter().for_each(|access| last_use[access.array.0 as usize] = Some(position));
            outlines.push(outline);
        }
        if let Some(last) = outlines.last_mut() {
            last.work = kernel.graph.add(last.work, dense_work);
            last.dense_work = Some(dense_work);
        }
        if is_bounds_check {
            outlines[first..].iter_mut().for_each(|outline| outline.work = kernel.graph.real(Type::F64, 0.0));
        }
    }

    /// Appends the statements of a bounds check, and returns their positions.
    fn add_bounds_check(&mut self, line: u32, check: &BoundsCheck, number: usize) -> std::ops::Range<usize> {
        let first = self.outlines.len();
        let flag = self.kernel.graph.convert(Type::I8, check.strays);
        for (value, step) in [(flag, CheckStep::Found as fn(Value) -> CheckStep), (check.farthest, CheckStep::Measured)]
        {
            let array =
                self.kernel.add_array("a temporary", self.kernel.graph.ty(value), Vec::new(), Storage::Temporary);
            let store = Store::new(Vec::new(), array, Vec::new(), value);
            self.add(Statement { line, action: Action::Store(store) }, true);
            let kept = self.kernel.load(array, Vec::new());
            let position = self.outlines.len();
            let fault = self.kernel.graph.bool(false);
            self.add(Statement { line, action: Action::Check { fault, message: String::new() } }, true);
            self.outlines[position].bounds_check = Some((number, step(kept)));
            // The outcome may be read after the last statement.
            self.last_use[array.0 as usize] = Some(usize::MAX);
        }
        self.outlines[first].bounds_check = Some((number, CheckStep::Begin));
        first..self.outlines.len()
    }
}

impl Template {
    /// Verifies `kernel` and prepares it.
    pub fn new(kernel: Kernel) -> Result<Self, Invalid> {
        Self::build(kernel, true)
    }

    /// For a module that has no way to stop the program.
    pub fn without_bounds_checks(kernel: Kernel) -> Result<Self, Invalid> {
        Self::build(kernel, false)
    }

    fn build(mut kernel: Kernel, checks_bounds: bool) -> Result<Self, Invalid> {
        kernel.verify()?;
        let work_per_point = kernel.native_work_per_point();
        let statements = std::mem::take(&mut kernel.statements);
        let mut bounds_checks = Vec::new();
        let mut builder = Builder { kernel, outlines: Vec::new(), last_use: Vec::new() };
        for mut statement in statements {
            statement.action.give_own_variables(&mut builder.kernel.graph);
            let check = checks_bounds.then(|| BoundsCheck::new(&mut builder.kernel, &statement.action)).flatten();
            let positions = check.as_ref().map(|it| builder.add_bounds_check(statement.line, it, bounds_checks.len()));
            builder.add(statement, false);
            if let Some((mut check, positions)) = check.zip(positions) {
                check.is_repeatable &= builder.outlines.len() == positions.end + 1;
                bounds_checks.push((check, positions));
            }
        }
        let Builder { kernel, outlines, last_use } = builder;
        let mut last_use = last_use.into_iter().map(Option::unwrap_or_default).collect_vec();
        // A temporary that is made before a repeat and used inside it must last until the repeat ends.
        for start in kernel.statements.iter().positions(|statement| matches!(statement.action, Action::Repeat { .. })) {
            let end = kernel.end_of_repeat(start).unwrap_or(start);
            for array in outlines[..start].iter().flat_map(|outline| &outline.new_temporaries) {
                let last = &mut last_use[array.0 as usize];
                *last = if (start..end).contains(last) { end } else { *last };
            }
        }
        Ok(Self { kernel, outlines, last_use, bounds_checks, work_per_point })
    }

    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// Whether some last subscript of `array` is not affine, so that only the data says how much of the array is used.
    pub fn has_unknown_reach(&self, array: ArrayId) -> bool {
        let mut accesses = self.outlines.iter().flat_map(|outline| &outline.accesses);
        accesses
            .any(|access| access.array == array && access.subscripts.last().is_some_and(|last| last.affine.is_none()))
    }

    /// Whether the statement at this position belongs to a bounds check, and not to the program.
    pub fn is_bounds_check(&self, position: usize) -> bool {
        self.bounds_checks.iter().any(|(_, positions)| positions.contains(&position))
    }

    /// The most native work that one point of a statement takes.
    pub fn work_per_point(&self) -> f64 {
        self.work_per_point
    }
}

/// Appends one statement for each routine and each reduction to a scalar in `statement`, since the host may need their
/// results, and then `statement` itself. `new` has the arrays that no earlier statement uses. Returns, for each
/// appended statement, whether the program may skip it.
fn push_with_reductions_first(kernel: &mut Kernel, mut statement: Statement, new: &[ArrayId]) -> Vec<bool> {
    let certain = needed_values(&kernel.graph, &statement.action);
    let mut extents = new.iter().map(|array| kernel.array(*array).extents.clone()).collect_vec();
    let mut rest = statement.action.clone();
    let direct = match &mut rest {
        Action::Store(store) if store.routine(&kernel.graph).is_some() => {
            let inputs = kernel.graph.op(store.value).inputs();
            store.value = kernel.graph.int(0);
            let others = kernel.graph.reachable(store.values().into_iter().chain(inputs[1..].to_vec()));
            Some(inputs[0]).filter(|apply| !others.contains(apply))
        }
        _ => None,
    };
    let mut roots = statement.action.values_mut();
    roots.extend(extents.iter_mut().flatten());
    let mut may_be_skipped = Vec::new();
    let usual = kernel.graph.usual(roots.iter().map(|root| **root));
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
    let graph = &mut kernel.graph;
    let result = apply.result.clone();
    let (over, value) = match apply.routine {
        Routine::Reshape => apply.operands[0].clone(),
        _ => {
            let over = result.iter().map(|range| graph.range(range.extent)).collect_vec();
            let value = graph.element_over(apply, &over);
            (over, value)
        }
    };
    let mut position = |over: &[Range]| {
        over.iter().rfold(graph.int(0), |outer, range| {
            let start = graph.mul(outer, range.extent);
            let index = graph.index(range.var);
            graph.add(start, index)
        })
    };
    let stored = position(&over);
    let loaded = position(&result);
    let ty = graph.ty(value);
    let size = graph.volume(&over);
    let array = kernel.add_array("a temporary", ty, vec![size], Storage::Temporary);
    kernel.statements.push(Statement { line, action: Action::Store(Store::new(over, array, vec![stored], value)) });
    kernel.load(array, vec![loaded])
}
