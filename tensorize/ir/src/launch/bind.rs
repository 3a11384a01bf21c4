//! Evaluates a template's extents and subscripts for one call, and decides where each stage ends.

use itertools::Itertools;

use super::form::Irregular;
use super::template::{Access, Outline};
use super::{BindError, Host, Stage, Template};
use crate::analysis::{Interval, Intervals};
use crate::evaluate::{Evaluator, Source};
use crate::repeats::Repeats;
use crate::{Action, ArrayId, Dim, Footprint, Scalar, Storage, Store, Type, Value, View};

/// Keeps the time to compile a long region, and to bind it, in proportion to its length.
const MAX_STATEMENTS: usize = 32;

/// Temporaries and tables get made-up addresses from here on, far enough apart that they never meet.
const INTERNAL: i64 = 1 << 62;
const INTERNAL_SPACING: i64 = 1 << 44;

/// What launching each trip of a repeat takes from the gain.
const WORK_PER_TRIP: f64 = 1e6;

/// Stands for the last extent of an assumed-size array.
const LONGEST_ASSUMED: i64 = 1 << 36;

pub(super) fn is_internal(address: i64) -> bool {
    address >= INTERNAL
}

/// One call of a kernel.
pub struct Launch<'a> {
    pub(super) template: &'a Template,
    pub(super) views: Vec<Option<View>>,
    pub(super) next: usize,
    repeats: Repeats,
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
        Self { template, views: template.kernel.views(variables), next: 0, repeats: Repeats::default() }
    }

    /// Gives a variable the view that it has after a reallocation under another name.
    pub fn set_view(&mut self, array: ArrayId, view: Option<View>) {
        self.views[array.0 as usize] = view;
    }

    /// The work of the whole call in native code, in vectorised operations on one element, going by memory as it is now.
    pub fn work(&mut self, host: &mut dyn Host) -> f64 {
        let Self { template, views, .. } = self;
        let before = Before {
            template,
            views,
            host,
            earlier: &[],
            trips: &[],
            is_stale: false,
            is_estimate: true,
            failure: None,
        };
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
        let line = kernel.statements.get(self.next).map_or(0, |statement| statement.line);
        let mut stage = Binder { launch: self, host, bound: Vec::new(), reallocation: None };
        while stage.launch.next < kernel.statements.len() && stage.bound.len() < MAX_STATEMENTS && stage.take_next()? {
            stage.launch.next += 1;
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
            self.group(bound, host).map_err(|cause| BindError { line, cause, is_fatal: false })?;
        Ok(Stage { form, numbers, blocks, reallocation, line, is_last: self.next == kernel.statements.len() })
    }
}

struct Binder<'a, 'b> {
    launch: &'b mut Launch<'a>,
    host: &'b mut dyn Host,
    bound: Vec<Bound>,
    reallocation: Option<(ArrayId, View)>,
}

/// Memory as it is before the stage.
struct Before<'b> {
    template: &'b Template,
    views: &'b mut [Option<View>],
    host: &'b mut dyn Host,
    earlier: &'b [Bound],
    /// Those that each enclosing repeat has finished.
    trips: &'b [i64],
    /// Whether something was read that the stage has yet to store.
    is_stale: bool,
    /// Whether later statements are being sized too, from memory that earlier ones will change.
    is_estimate: bool,
    failure: Option<String>,
}

impl Source for Before<'_> {
    fn view(&self, array: ArrayId) -> Option<&View> {
        self.views[array.0 as usize].as_ref()
    }

    /// Out of range it gives zero: the same load is checked as an access.
    fn load(&mut self, array: ArrayId, ty: Type, subscripts: &[i64]) -> Scalar {
        let mut bytes = [0; 16];
        if let Some((view, address)) = self.view(array).and_then(|view| Some((view, view.address_of(subscripts)?))) {
            if let Storage::Table(values) = &self.template.kernel.array(array).storage {
                return values[(address - view.address) as usize / ty.bytes()];
            }
            let element = Footprint::new(address, ty.bytes() as i64, []);
            let touches = self.earlier.iter().flat_map(|statement| statement.touches.iter().flatten());
            self.is_stale |= touches.filter(|touch| touch.is_store).any(|store| store.footprint.may_meet(&element));
            if !self.is_stale && !is_internal(address) {
                self.failure = self.failure.take().or(self
                    .host
                    .read(address, &self.template.kernel.array(array).name, &mut bytes[..ty.bytes()])
                    .err());
            }
        }
        Scalar::from_bytes(ty, &bytes)
    }

    fn operand(&self, position: u32) -> i64 {
        self.trips.get(position as usize).copied().unwrap_or(0)
    }

    fn is_exact(&self) -> bool {
        !self.is_stale && !self.is_estimate
    }
}

impl Binder<'_, '_> {
    /// Adds the next statement, unless the host would need something that this stage stores.
    fn take_next(&mut self) -> Result<bool, BindError> {
        let (template, position) = (self.launch.template, self.launch.next);
        let (statement, outline) = (&template.kernel.statements[position], &template.outlines[position]);
        let error = |is_fatal| move |cause| BindError { line: statement.line, cause, is_fatal };
        // Each trip is a stage of its own, so that all have one form.
        if matches!(statement.action, Action::Repeat { .. } | Action::Again) && !self.bound.is_empty() {
            return Ok(false);
        }
        let (views, trips) = (&mut self.launch.views, &self.launch.repeats.done.clone());
        let before = Before {
            template,
            views,
            host: self.host,
            earlier: &self.bound,
            trips,
            is_stale: false,
            is_estimate: false,
            failure: None,
        };
        let mut values = Evaluator::new(&template.kernel.graph, before);
        // Loads come first, so that no loop runs on a stale value.
        for load in outline.accesses.iter().filter(|access| access.host_needs).filter_map(|access| access.load) {
            if template.kernel.graph.free(load).is_empty() && !values.source.is_stale {
                values.eval(load);
            }
        }
        if values.source.is_stale {
            return Ok(false);
        }
        let mut statement_binder =
            StatementBinder { template, outline, values, extents: Vec::new(), facts: Vec::new() };
        let outcome = match &statement.action {
            Action::Check { fault, message } if statement_binder.values.eval(*fault).is_true() => {
                Err(error(true)(message.clone()))
            }
            Action::Check { .. } => Ok(None),
            Action::Repeat { trips } => {
                let trips = statement_binder.values.int(*trips);
                self.launch.next = self.launch.repeats.begin(&template.kernel, position, trips);
                Ok(None)
            }
            Action::Again => {
                self.launch.next = self.launch.repeats.end(position);
                Ok(None)
            }
            Action::Store(store) => statement_binder.bind(store).map(Some).map_err(error(false)),
        };
        let StatementBinder { values, extents, facts, .. } = statement_binder;
        if values.source.is_stale {
            return Ok(false);
        }
        values.source.failure.map_or(Ok(()), |cause| Err(error(true)(cause)))?;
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
        Ok(true)
    }
}

struct StatementBinder<'b> {
    template: &'b Template,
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
            let view = View::packed(INTERNAL + i64::from(id.0) * INTERNAL_SPACING, array.element.bytes(), extents);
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
        // A load that an empty reduction never makes is as good as guarded.
        let is_guarded = access.is_guarded || self.extents.contains(&0);
        let Some(view) = view else {
            return if is_guarded { Ok(None) } else { Err(format!("{} is absent or not allocated", array.name)) };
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
            let extent = if dim.extent < 0 { self.assumed_extent(&view, dim) } else { dim.extent };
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
            if !is_guarded && (subscript.affine.is_some() || low > high) {
                return Err(out_of_range(&array.name, position, taken, dim));
            } else if low > high {
                return Ok(None);
            } else if high + 1 == LONGEST_ASSUMED.into() && self.values.source.host.is_separate() {
                return Err(format!(
                    "the assumed size of {} leaves its subscript {} unbounded",
                    array.name,
                    position + 1
                ));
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

    /// On a device an assumed size ends with its mapping.
    fn assumed_extent(&self, view: &View, last: &Dim) -> i64 {
        let mapped = self.values.source.host.resident(view.address..view.address + 1).filter(|_| last.stride > 0);
        mapped.map_or(LONGEST_ASSUMED, |mapped| (mapped.span.end - view.address + last.stride - 1) / last.stride)
    }

    fn interval(&self, subscript: Value) -> Interval {
        let ranges = || self.outline.ranges.iter().zip(&self.extents);
        let vars = ranges().map(|(range, extent)| (range.var, Interval::new(0, (extent - 1).max(0)))).collect_vec();
        let extents = ranges().filter(|(_, extent)| **extent > 0).map(|(range, extent)| (range.extent, *extent));
        let known = extents.chain(self.facts.iter().copied()).collect_vec();
        Intervals::of(&self.template.kernel.graph, &vars, &known, subscript)
    }
}

fn out_of_range(name: &str, position: usize, taken: Interval, dim: &Dim) -> String {
    let reached = if taken.low < 0 { taken.low } else { taken.high }.saturating_add(dim.lower.into());
    let upper = if dim.extent < 0 { "*".to_owned() } else { (dim.lower + dim.extent - 1).to_string() };
    format!("subscript {} of {name} reaches {reached}, outside its bounds {}:{upper}", position + 1, dim.lower)
}
