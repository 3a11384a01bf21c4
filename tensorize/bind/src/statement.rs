//! Evaluates one store's extents and subscripts for one call, and checks its accesses against their arrays.

use fxla_ir::analysis::{Interval, Intervals};
use fxla_ir::evaluate::{Evaluator, Source};
use fxla_ir::{Action, ArrayId, Dim, Footprint, Store, Value, View};
use itertools::Itertools;

use crate::before::MemoryBefore;
use crate::bound::{INTERNAL_SPACING, Touch, internal_address};
use crate::bounds_check::Stray;
use crate::form::{Few, Irregular};
use crate::outline::{Access, Outline, Subscript};
use crate::template::Template;

/// Binds one statement. `extents` and `facts` are filled in by [`Self::bind`].
pub(crate) struct StatementBinder<'b> {
    pub template: &'b Template,
    pub action: &'b Action,
    pub outline: &'b Outline,
    pub values: Evaluator<'b, MemoryBefore<'b>>,
    pub extents: Few<i64>,
    pub facts: Vec<(Value, i64)>,
}

/// The array that a store allocates, if any, with its new view.
pub(crate) type Reallocation = Option<(ArrayId, View)>;

impl StatementBinder<'_> {
    /// Returns what each access touches, and the new memory of an array that the store allocates.
    pub fn bind(&mut self, store: &Store) -> Result<(Vec<Option<Touch>>, Reallocation), String> {
        let kernel = &self.template.kernel;
        let outline = self.outline;
        for &id in &outline.new_temporaries {
            let array = kernel.array(id);
            let extents = array.extents.iter().map(|extent| self.values.int(*extent));
            let view = View::packed(internal_address(id), array.element.bytes(), extents);
            if view.elements() >= INTERNAL_SPACING / 16 {
                return Err(format!("there is no memory for a temporary of {} elements", view.elements()));
            }
            // An earlier trip of a repeat may have given the temporary real memory, which it keeps.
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
            let view =
                fresh.or(self.values.source.view(access.array)).map(|view| (view.address, Few::from_slice(&view.dims)));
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

    /// The memory that `access` touches in an array with this address and these dimensions, or `None` if the access is never made.
    fn touch(&mut self, access: &Access, view: Option<(i64, Few<Dim>)>) -> Result<Option<Touch>, String> {
        let kernel = &self.template.kernel;
        let ranges = &self.outline.ranges;
        let array = kernel.array(access.array);
        let uses = |var| access.subscripts.iter().any(|subscript| kernel.graph.uses(subscript.value, var));
        if ranges.iter().zip(&self.extents).any(|(range, extent)| *extent == 0 && uses(range.var)) {
            return Ok(None);
        }
        let is_needed = access.is_needed && !self.is_in_empty_reduction(access);
        let Some((mut origin, dims)) = view else {
            return if is_needed { Err(format!("{} is absent or not allocated", array.name)) } else { Ok(None) };
        };
        let mut strides = Few::from_elem(0i64, ranges.len());
        let mut irregular = Vec::new();
        let mut first_irregular = 0i64;
        let mut irregular_dims = Vec::new();
        for (position, (subscript, dim)) in access.subscripts.iter().zip(&dims).enumerate() {
            let (taken, numbers) = self.evaluate_subscript(subscript);
            let is_open = position + 1 == dims.len() && self.values.source.is_open(access.array);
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
            irregular.push(Irregular { dim: position, stride: dim.stride, clamp, affine: numbers.to_vec() });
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

    /// The interval that a subscript runs through and, if it is affine, its offset followed by its steps.
    fn evaluate_subscript(&mut self, subscript: &Subscript) -> (Interval, Few<i64>) {
        let Some(affine) = &subscript.affine else { return (self.interval(subscript.value), Few::new()) };
        let offset = self.values.int(affine.offset);
        let mut taken = Interval::new(offset, offset);
        let mut numbers = Few::from_slice(&[offset]);
        for &(range, step) in &affine.steps {
            numbers.push(self.values.int(step));
            let reach = i128::from(numbers[numbers.len() - 1]) * i128::from(self.extents[range] - 1);
            taken =
                Interval { low: taken.low.saturating_add(reach.min(0)), high: taken.high.saturating_add(reach.max(0)) };
        }
        (taken, numbers)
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
