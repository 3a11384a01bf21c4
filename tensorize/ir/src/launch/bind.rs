//! Evaluates a template's extents and subscripts for one call, and decides where each stage ends.

use itertools::Itertools;

use super::before::Before;
use super::bounds::Stray;
use super::form::Irregular;
use super::template::{Access, Outline, Step};
use super::{BindError, Host, Stage, Template};
use crate::analysis::{Interval, Intervals};
use crate::evaluate::{Evaluator, Source};
use crate::repeats::Repeats;
use crate::{Action, ArrayId, Footprint, Storage, Store, Type, Value, View};

/// Keeps the time to compile a long region, and to bind it, in proportion to its length.
const MAX_STATEMENTS: usize = 32;

/// Temporaries and tables get made-up addresses from here on, far enough apart that they never meet.
const INTERNAL: i64 = 1 << 62;
const INTERNAL_SPACING: i64 = 1 << 44;

/// What launching each trip of a repeat takes from the gain.
const WORK_PER_TRIP: f64 = 1e6;

fn internal_address(array: ArrayId) -> i64 {
    INTERNAL + i64::from(array.0) * INTERNAL_SPACING
}

pub(super) fn is_internal(address: i64) -> bool {
    address >= INTERNAL
}

/// One call of a kernel.
pub struct Launch<'a> {
    pub(super) template: &'a Template,
    pub(super) views: Vec<Option<View>>,
    pub(super) next: usize,
    repeats: Repeats,
    /// For each open array, how much of its last dimension the program is known to use.
    used: Vec<i64>,
    /// The bounds checks of the last stage that have waited, each with the load of its outcome.
    waiting: Vec<(usize, Value)>,
}

/// A statement with its numbers known.
pub(super) struct Bound {
    pub position: usize,
    pub extents: Vec<i64>,
    pub facts: Vec<i64>,
    /// For each access of the outline, if the device makes it.
    pub touches: Vec<Option<Touch>>,
}

/// An access with its numbers known, in bytes.
pub(super) struct Touch {
    pub array: ArrayId,
    pub is_store: bool,
    /// Whether it certainly touches all of its footprint.
    pub is_exact: bool,
    /// Where the range variables and the irregular subscripts are zero.
    pub origin: i64,
    pub strides: Vec<i64>,
    pub irregular: Vec<Irregular<i64>>,
    pub footprint: Footprint,
}

impl<'a> Launch<'a> {
    pub fn new(template: &'a Template, variables: impl IntoIterator<Item = Option<View>>) -> Self {
        let kernel = &template.kernel;
        let mut views = kernel.views(variables);
        for (id, array) in (0..).map(ArrayId).zip(&kernel.arrays) {
            if matches!(array.storage, Storage::Table(_)) {
                let extents = array.extents.iter().filter_map(|extent| kernel.graph.as_int(*extent));
                views[id.0 as usize] = Some(View::packed(internal_address(id), array.element.bytes(), extents));
            }
        }
        Self { template, used: vec![0; views.len()], views, next: 0, repeats: Repeats::default(), waiting: Vec::new() }
    }

    fn before<'b>(&'b mut self, host: &'b mut dyn Host, earlier: &'b [Bound]) -> Before<'b> {
        let Self { template, views, used, repeats, .. } = self;
        let trips = &repeats.done;
        Before { template, views, used, host, earlier, trips, is_stale: false, is_estimate: false, failure: None }
    }

    /// Gives a variable the view that it has after a reallocation under another name.
    pub fn set_view(&mut self, array: ArrayId, view: Option<View>) {
        self.views[array.0 as usize] = view;
    }

    /// The work of the whole call in native code, in vectorised operations on one element, going by memory as it is now.
    pub fn work(&mut self, host: &mut dyn Host) -> f64 {
        let template = self.template;
        let before = Before { is_estimate: true, ..self.before(host, &[]) };
        let mut values = Evaluator::new(&template.kernel.graph, before);
        let (mut work, mut outer) = (0.0, Vec::new());
        for (statement, outline) in template.kernel.statements.iter().zip(&template.outlines) {
            work = match statement.action {
                Action::Repeat { trips } => {
                    outer.push((work, values.int(trips).max(0) as f64));
                    -WORK_PER_TRIP
                }
                Action::Again => outer.pop().map_or(work, |(before, trips)| before + trips * work),
                _ => work + values.eval(outline.work).as_f64(),
            };
        }
        work
    }

    /// The stage that comes next. The caller must have run the one before it.
    pub fn next_stage(&mut self, host: &mut dyn Host) -> Result<Stage, BindError> {
        let kernel = &self.template.kernel;
        self.finish_bounds_checks(host)?;
        let line = kernel.statements.get(self.next).map_or(0, |statement| statement.line);
        let mut stage = Binder { launch: self, host, bound: Vec::new(), reallocation: None };
        while stage.launch.next < kernel.statements.len() && stage.bound.len() < MAX_STATEMENTS && stage.take_next()? {
            if stage.reallocation.is_some() {
                break;
            }
        }
        let Binder { bound, reallocation, .. } = stage;
        let line = bound.first().map_or(line, |first| kernel.statements[first.position].line);
        if let Some((array, view)) = &reallocation {
            self.views[array.0 as usize] = Some(view.clone());
        }
        let (form, numbers, blocks) =
            self.group(bound, host).map_err(|cause| BindError { line, cause, exit_status: None })?;
        let is_last = self.next == kernel.statements.len() && self.waiting.is_empty();
        Ok(Stage { form, numbers, blocks, reallocation, line, is_last })
    }

    fn finish_bounds_checks(&mut self, host: &mut dyn Host) -> Result<(), BindError> {
        let Template { kernel, bounds_checks, .. } = self.template;
        for (number, outcome) in std::mem::take(&mut self.waiting) {
            let (check, positions) = &bounds_checks[number];
            let mut values = Evaluator::new(&kernel.graph, self.before(host, &[]));
            let stray = (values.int(outcome) != 0).then(|| check.message(kernel));
            if let Some(cause) = values.source.failure.or(stray) {
                return Err(BindError { line: kernel.statements[positions.start].line, cause, exit_status: Some(1) });
            }
        }
        Ok(())
    }
}

/// What follows a step of a bounds check.
enum Turn {
    /// It needs something that this stage stores.
    Wait,
    Proceed,
    GoTo(usize),
}

struct Binder<'a, 'b> {
    launch: &'b mut Launch<'a>,
    host: &'b mut dyn Host,
    bound: Vec<Bound>,
    reallocation: Option<(ArrayId, View)>,
}

impl Binder<'_, '_> {
    fn take_step(&mut self, number: usize, step: Step) -> Result<Turn, String> {
        let template = self.launch.template;
        let (graph, (check, positions)) = (&template.kernel.graph, &template.bounds_checks[number]);
        let mut values = Evaluator::new(graph, self.launch.before(self.host, &self.bound));
        let turn = match step {
            Step::Begin if check.is_needless(graph, &mut values) => Ok(Turn::GoTo(positions.end)),
            Step::Begin => Ok(Turn::Proceed),
            Step::Found(outcome) if check.may_wait(&values.source) => {
                self.launch.waiting.push((number, outcome));
                return Ok(Turn::GoTo(positions.end));
            }
            Step::Found(outcome) => {
                Ok(if values.int(outcome) == 0 { Turn::GoTo(positions.end) } else { Turn::Proceed })
            }
            Step::Measured(farthest) => match check.stray(values.int(farthest)) {
                // What the newly found elements hold may lead to others.
                Some(Stray { array, dim, subscript })
                    if dim + 1 == template.kernel.array(array).extents.len()
                        && subscript >= values.source.limit(array)
                        && values.source.extend(array, subscript + 1) =>
                {
                    Ok(Turn::GoTo(positions.start))
                }
                Some(stray) => Err(values.source.describe(stray)),
                None => Err(check.message(&template.kernel)),
            },
        };
        if values.source.is_stale { Ok(Turn::Wait) } else { values.source.failure.map_or(turn, Err) }
    }

    /// Adds the next statement, unless the host would need something that this stage stores.
    fn take_next(&mut self) -> Result<bool, BindError> {
        let (template, position) = (self.launch.template, self.launch.next);
        let (statement, outline) = (&template.kernel.statements[position], &template.outlines[position]);
        let error = |exit_status| move |cause| BindError { line: statement.line, cause, exit_status };
        let stop = error(Some(1));
        // Each trip is a stage of its own, so that all have one form.
        if matches!(statement.action, Action::Repeat { .. } | Action::Again) && !self.bound.is_empty() {
            return Ok(false);
        }
        if let Some((check, step)) = outline.bounds_check {
            match self.take_step(check, step).map_err(stop)? {
                Turn::Wait => return Ok(false),
                Turn::GoTo(position) => {
                    self.launch.next = position;
                    return Ok(true);
                }
                Turn::Proceed => {}
            }
        }
        let graph = &template.kernel.graph;
        let mut values = Evaluator::new(graph, self.launch.before(self.host, &self.bound));
        // Loads come first, so that no loop runs on a stale value.
        for access in outline.accesses.iter().filter(|access| access.host_needs) {
            let Some(load) = access.load.filter(|load| graph.free(*load).is_empty() && !values.source.is_stale) else {
                continue;
            };
            // A check or a repeat has no bounds check to find how far it reads.
            let is_read = access.is_needed || !matches!(statement.action, Action::Store(_));
            if let Some(last) = access.subscripts.last().filter(|_| is_read && values.source.is_open(access.array)) {
                let extent = values.int(last.value).saturating_add(1);
                values.source.extend(access.array, extent);
            }
            values.eval(load);
        }
        if values.source.is_stale {
            return Ok(false);
        }
        let action = &statement.action;
        let mut statement_binder =
            StatementBinder { template, action, outline, values, extents: Vec::new(), facts: Vec::new() };
        let mut trips = 0;
        let outcome = match action {
            Action::Check { fault, message } => match statement_binder.values.int(*fault) {
                0 => Ok(None),
                _ if graph.ty(*fault) == Type::Bool => Err(stop(message.clone())),
                code => Err(error(Some(code as i32 & 0xFF))(message.clone())),
            },
            Action::Repeat { trips: value } => {
                trips = statement_binder.values.int(*value);
                Ok(None)
            }
            Action::Again => Ok(None),
            Action::Store(store) => statement_binder.bind(store).map(Some).map_err(error(None)),
        };
        let StatementBinder { values, extents, facts, .. } = statement_binder;
        if values.source.is_stale {
            return Ok(false);
        }
        values.source.failure.map_or(Ok(()), |cause| Err(stop(cause)))?;
        if let Some((touches, reallocation)) = outcome? {
            self.reallocation = reallocation;
            if touches.last().is_some_and(Option::is_some) {
                self.bound.push(Bound {
                    position,
                    extents,
                    facts: facts.into_iter().map(|(_, n)| n).collect(),
                    touches,
                });
            }
        }
        self.launch.next = 1 + match action {
            Action::Repeat { .. } => self.launch.repeats.begin(&template.kernel, position, trips),
            Action::Again => self.launch.repeats.end(position),
            _ => position,
        };
        Ok(true)
    }
}

struct StatementBinder<'b> {
    template: &'b Template,
    action: &'b Action,
    outline: &'b Outline,
    values: Evaluator<'b, Before<'b>>,
    extents: Vec<i64>,
    facts: Vec<(Value, i64)>,
}

type Reallocation = Option<(ArrayId, View)>;

impl StatementBinder<'_> {
    fn bind(&mut self, store: &Store) -> Result<(Vec<Option<Touch>>, Reallocation), String> {
        let (kernel, outline) = (&self.template.kernel, self.outline);
        for &id in &outline.makes {
            let array = kernel.array(id);
            let extents = array.extents.iter().map(|extent| self.values.int(*extent));
            let view = View::packed(internal_address(id), array.element.bytes(), extents);
            if view.elements() >= INTERNAL_SPACING / 16 {
                return Err(format!("there is no memory for a temporary of {} elements", view.elements()));
            }
            // An earlier trip may have given it real memory.
            let old = &mut self.values.source.views[id.0 as usize];
            if old.as_ref().is_none_or(|old| old.dims != view.dims) {
                *old = Some(view);
            }
        }
        self.extents = outline.ranges.iter().map(|range| self.values.int(range.extent).max(0)).collect();
        self.facts = outline.facts.iter().map(|fact| (*fact, self.values.int(*fact))).collect();
        let reallocation = self.reallocate(store)?;
        if self.extents[..store.over.len()].contains(&0) {
            return Ok((Vec::new(), reallocation));
        }
        let mut touches = Vec::with_capacity(outline.accesses.len());
        for access in &outline.accesses {
            let fresh = reallocation.as_ref().filter(|_| access.load.is_none()).map(|(_, view)| view);
            let view = fresh.or(self.values.source.view(access.array)).cloned();
            touches.push(self.touch(access, view)?.filter(|_| access.device_needs));
        }
        Ok((touches, reallocation))
    }

    fn reallocate(&mut self, store: &Store) -> Result<Reallocation, String> {
        let extents = &self.extents[..store.over.len()];
        let fits = self.values.source.view(store.array).is_some_and(|view| view.has_extents(extents));
        let Some(lower) = store.reallocate.as_ref().filter(|_| !fits) else { return Ok(None) };
        let array = self.template.kernel.array(store.array);
        let mut view = View::packed(0, array.element.bytes(), extents.iter().copied());
        let bytes = (view.elements() as usize).saturating_mul(array.element.bytes());
        view.address = self
            .values
            .source
            .host
            .allocate(bytes)
            .ok_or_else(|| format!("there is no memory to allocate {}", array.name))?;
        view.dims.iter_mut().zip(lower).for_each(|(dim, lower)| dim.lower = self.values.int(*lower));
        Ok(Some((store.array, view)))
    }

    /// `None` if the access is never made.
    fn touch(&mut self, access: &Access, view: Option<View>) -> Result<Option<Touch>, String> {
        let (kernel, ranges) = (&self.template.kernel, &self.outline.ranges);
        let array = kernel.array(access.array);
        let uses = |var| access.subscripts.iter().any(|subscript| kernel.graph.uses(subscript.value, var));
        if ranges.iter().zip(&self.extents).any(|(range, extent)| *extent == 0 && uses(range.var)) {
            return Ok(None);
        }
        let is_needed = access.is_needed && !self.is_in_empty_reduction(access);
        let Some(view) = view else {
            return if is_needed { Err(format!("{} is absent or not allocated", array.name)) } else { Ok(None) };
        };
        let (mut origin, mut strides, mut irregular) = (view.address, vec![0i64; ranges.len()], Vec::new());
        let (mut first_irregular, mut irregular_dims) = (0i64, Vec::new());
        for (position, (subscript, dim)) in access.subscripts.iter().zip(&view.dims).enumerate() {
            let mut numbers = Vec::new();
            let taken = if let Some(affine) = &subscript.affine {
                let offset = self.values.int(affine.offset);
                let mut taken = Interval::new(offset, offset);
                numbers.push(offset);
                for &(range, step) in &affine.steps {
                    numbers.push(self.values.int(step));
                    let reach = i128::from(numbers[numbers.len() - 1]) * i128::from(self.extents[range] - 1);
                    taken = Interval {
                        low: taken.low.saturating_add(reach.min(0)),
                        high: taken.high.saturating_add(reach.max(0)),
                    };
                }
                taken
            } else {
                self.interval(subscript.value)
            };
            let is_open = position + 1 == view.dims.len() && self.values.source.is_open(access.array);
            let mut extent = if is_open { self.values.source.limit(access.array) } else { dim.extent };
            if is_open && taken.high >= extent.into() && subscript.affine.is_some() && is_needed {
                self.values.source.extend(access.array, taken.high.min(i128::from(i64::MAX - 1)) as i64 + 1);
                extent = self.values.source.limit(access.array);
            }
            let allowed = Interval::new(0, extent - 1);
            if let Some(affine) = subscript.affine.as_ref().filter(|_| taken.within(allowed)) {
                origin = origin.wrapping_add(numbers[0].wrapping_mul(dim.stride));
                for (&(range, _), step) in
                    affine.steps.iter().zip(&numbers[1..]).filter(|((range, _), _)| self.extents[*range] > 1)
                {
                    strides[range] = strides[range].wrapping_add(step.wrapping_mul(dim.stride));
                }
                continue;
            }
            let (low, high) = (taken.low.max(0), taken.high.min(allowed.high));
            if is_needed && (subscript.affine.is_some() || low > high) {
                let reached = if taken.low < 0 { taken.low } else { taken.high };
                let subscript = reached.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
                let cause = self.values.source.describe(Stray { array: access.array, dim: position, subscript });
                // The bounds of a loop under a mask are evaluated even if no point passes it.
                if access.host_needs && matches!(self.action, Action::Store(Store { mask: Some(_), .. })) {
                    return Err(cause);
                }
                self.values.source.failure.get_or_insert(cause);
                return Ok(None);
            } else if low > high {
                return Ok(None);
            }
            first_irregular = first_irregular.wrapping_add((low as i64).wrapping_mul(dim.stride));
            irregular_dims.push((dim.stride, (high - low) as i64 + 1));
            let clamp = (!taken.within(allowed)).then_some(high as i64 + 1);
            irregular.push(Irregular { dim: position, stride: dim.stride, clamp, affine: numbers });
        }
        let dims = strides.iter().copied().zip(self.extents.iter().copied()).chain(irregular_dims);
        let footprint = Footprint::new(origin.wrapping_add(first_irregular), array.element.bytes() as i64, dims);
        let is_exact = irregular.is_empty() && !access.is_guarded;
        Ok(Some(Touch {
            array: access.array,
            is_store: access.load.is_none(),
            is_exact,
            origin,
            strides,
            irregular,
            footprint,
        }))
    }

    /// Whether a load is part of a reduction over no points.
    fn is_in_empty_reduction(&self, access: &Access) -> bool {
        let graph = &self.template.kernel.graph;
        let empty = self.outline.ranges.iter().zip(&self.extents).filter(|(_, extent)| **extent == 0).collect_vec();
        let Some(load) = access.load.filter(|_| !empty.is_empty()) else { return false };
        let is_empty = |part: Value| empty.iter().any(|(range, _)| graph.op(part).binds().contains(&range.var));
        !graph.reachable_through(self.action.values(), |part| !is_empty(part)).contains(&load)
    }

    fn interval(&self, subscript: Value) -> Interval {
        let ranges = || self.outline.ranges.iter().zip(&self.extents);
        let vars = ranges().map(|(range, extent)| (range.var, Interval::new(0, (extent - 1).max(0)))).collect_vec();
        let extents = ranges().filter(|(_, extent)| **extent > 0).map(|(range, extent)| (range.extent, *extent));
        let known = extents.chain(self.facts.iter().copied()).collect_vec();
        Intervals::of(&self.template.kernel.graph, &vars, &known, subscript)
    }
}
