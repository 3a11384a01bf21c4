//! Gathers a stage's accesses into blocks by address, and writes down its form and numbers.

use itertools::Itertools;
use num_integer::Integer;

use crate::bound::{BoundStatement, Touch, is_internal};
use crate::form::{AccessForm, BlockForm, Form, Irregular, Slot, StatementForm};
use crate::host::{Host, Resident};
use crate::pattern::{Numbers, Role};
use crate::stage::Block;
use crate::template::Template;
use fxla_ir::{Array, Footprint, Scalar, Storage, Type, View};

/// Turns the bound statements of one stage into its form, numbers and blocks.
pub(crate) struct Grouper<'a> {
    pub template: &'a Template,
    /// One for each of the template's arrays.
    pub views: &'a mut [Option<View>],
    /// The position of the first statement after the stage.
    pub next: usize,
}

impl Grouper<'_> {
    pub(crate) fn group(
        &mut self,
        mut bound: Vec<BoundStatement>,
        host: &mut dyn Host,
    ) -> Result<(Form, Numbers, Vec<Block>), String> {
        self.spill_temporaries(&mut bound, host)?;
        let touches = bound.iter().flat_map(|statement| statement.touches.iter().flatten()).collect_vec();
        let residents = touches.iter().map(|touch| host.resident(touch.footprint.span())).collect_vec();
        let classes = classes(&touches, &residents, host.is_separate());

        let mut form = Form::default();
        let mut numbers = Numbers::new();
        let mut blocks = Vec::new();
        // For each class's first member: its block, and the address of the block's first unit.
        let mut placed: Vec<Option<(usize, i64)>> = vec![None; touches.len()];
        for first in (0..touches.len()).filter(|&touch| classes[touch] == touch) {
            let members = (first..touches.len()).filter(|&touch| classes[touch] == first).map(|touch| touches[touch]);
            let members = members.collect_vec();
            if residents[first].is_none() && members.iter().all(|touch| touch.is_scalar_load()) {
                continue;
            }
            let block = self.block(&members, residents[first].clone())?;
            let is_internal = is_internal(block.span.start);
            let length = (block.span.end - block.span.start) / block.unit.bytes() as i64;
            let length = (is_internal || host.is_separate()).then(|| numbers.push(Role::Size, length));
            placed[first] = Some((form.blocks.len(), block.span.start));
            let is_shared =
                !block.stores.is_empty() && residents[first].as_ref().is_some_and(|resident| resident.is_exposed);
            form.blocks.push(BlockForm { array: block.array, unit: block.unit, is_internal, is_shared, length });
            blocks.extend((!is_internal).then_some(block));
        }

        let places = classes.iter().map(|class| placed[*class]);
        form.statements = self.statement_forms(&bound, places, &form.blocks, host, &mut numbers)?;
        Ok((form, numbers, blocks))
    }

    /// `places` has an entry for each touch: its block and the address of the block's first unit, or `None` for a
    /// scalar that the host reads.
    fn statement_forms(
        &self,
        bound: &[BoundStatement],
        mut places: impl Iterator<Item = Option<(usize, i64)>>,
        blocks: &[BlockForm],
        host: &mut dyn Host,
        numbers: &mut Numbers,
    ) -> Result<Vec<StatementForm>, String> {
        let mut forms = Vec::new();
        let mut scalars = Vec::new();
        for statement in bound {
            let mut accesses = Vec::with_capacity(statement.touches.len());
            for touch in &statement.touches {
                accesses.push(match touch.as_ref().map(|touch| (touch, places.next().flatten())) {
                    None => AccessForm::Idle,
                    Some((touch, None)) => self.scalar_form(touch, &mut scalars, host, numbers)?,
                    Some((touch, Some((block, start)))) => {
                        let element = self.template.kernel.array(touch.array).element;
                        touch.form(block, start, [element, blocks[block].unit], numbers)
                    }
                });
            }
            let extents = statement.extents.iter().map(|extent| numbers.push(Role::Size, *extent)).collect();
            let facts = statement.facts.iter().map(|fact| numbers.push(Role::Offset, *fact)).collect();
            let is_pointwise = host.is_separate() && statement.is_pointwise();
            forms.push(StatementForm { position: statement.position, extents, facts, accesses, is_pointwise });
        }
        Ok(forms)
    }

    /// Reads each scalar variable only once, so that it is one operand and statements can share what they compute
    /// from it. `scalars` has those read so far, by address and type.
    fn scalar_form(
        &self,
        touch: &Touch,
        scalars: &mut Vec<((i64, Type), AccessForm)>,
        host: &mut dyn Host,
        numbers: &mut Numbers,
    ) -> Result<AccessForm, String> {
        let scalar = (touch.origin, self.template.kernel.array(touch.array).element);
        let is_variable = self.template.kernel.array(touch.array).extents.is_empty();
        if let Some((_, form)) = scalars.iter().find(|(known, _)| is_variable && *known == scalar) {
            return Ok(form.clone());
        }
        let form = self.read_scalar(touch, host, numbers)?;
        scalars.extend(is_variable.then(|| (scalar, form.clone())));
        Ok(form)
    }

    /// Gives real memory to the temporaries that later stages use.
    fn spill_temporaries(&mut self, bound: &mut [BoundStatement], host: &mut dyn Host) -> Result<(), String> {
        let arrays = self.template.kernel.arrays.iter().zip(&self.template.last_use);
        for ((array, last_use), view) in arrays.zip(&mut *self.views) {
            let outlives = array.storage == Storage::Temporary && *last_use >= self.next;
            let Some(view) = view.as_mut().filter(|view| outlives && is_internal(view.address)) else { continue };
            let bytes = view.elements() as usize * array.element.bytes();
            let address =
                host.allocate(bytes).ok_or_else(|| format!("there is no memory for a temporary of {bytes} bytes"))?;
            let whole = Footprint::new(view.address, bytes as i64, []);
            for touch in bound.iter_mut().flat_map(|statement| statement.touches.iter_mut().flatten()) {
                if whole.covers(&touch.footprint) {
                    touch.origin += address - view.address;
                    touch.footprint.shift(address - view.address);
                }
            }
            view.address = address;
        }
        Ok(())
    }

    /// The block that holds the accesses of one class. Its unit is a type whose size divides all their addresses.
    fn block(&self, members: &[&Touch], resident: Option<Resident>) -> Result<Block, String> {
        let kernel = &self.template.kernel;
        let array = members[0].array;
        let spans = members.iter().map(|touch| touch.footprint.span());
        let mut span = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
        if let Some(view) = self.views[array.0 as usize].as_ref().filter(|_| is_internal(span.start)) {
            span = view.address..view.address + view.elements() * kernel.array(array).element.bytes() as i64;
        }
        if let Some(resident) = &resident {
            let whole = Footprint::new(resident.span.start, resident.span.end - resident.span.start, []);
            if let Some(outside) = members.iter().find(|touch| touch.is_exact && !whole.covers(&touch.footprint)) {
                return Err(format!("only part of the section of {} is mapped", kernel.array(outside.array).name));
            }
            span = resident.span.clone();
        }

        let parts = || members.iter().map(|touch| kernel.array(touch.array).element.part());
        let steps =
            members.iter().flat_map(|t| t.irregular.iter().map(|i| &i.stride).chain(&t.strides).chain([&t.origin]));
        let sizes = parts().map(|part| part.bytes() as i64);
        let divisor =
            steps.copied().chain(sizes).chain([span.start, span.end]).fold(0, |all: i64, one| all.gcd(&one)) as usize;
        let preferred = resident.as_ref().and_then(|resident| resident.unit).into_iter().chain(parts());
        let unit =
            preferred.take(2).find(|unit| divisor.is_multiple_of(unit.bytes())).unwrap_or(Type::integer(divisor));

        let mut stores: Vec<&Touch> = Vec::new();
        let mut is_read = false;
        for touch in members {
            let is_overwritten = stores.iter().any(|store| store.is_exact && store.footprint.covers(&touch.footprint));
            is_read |= !(is_overwritten || touch.is_store && touch.is_exact);
            stores.extend(touch.is_store.then_some(touch));
        }
        let may_skip = stores.iter().any(|store| !store.is_exact);
        let stores = stores.into_iter().map(|store| store.footprint.clone()).dedup().collect();
        let bytes = members.iter().map(|touch| touch.footprint.size()).fold(0, i64::max);
        Ok(Block { array, span, bytes, unit, is_resident: resident.is_some(), is_read, stores, may_skip })
    }

    fn read_scalar(&self, touch: &Touch, host: &mut dyn Host, numbers: &mut Numbers) -> Result<AccessForm, String> {
        let Array { name, element: ty, .. } = self.template.kernel.array(touch.array);
        let ty = *ty;
        let mut bytes = [0; 16];
        host.read(touch.origin, name, &mut bytes[..ty.bytes()])?;
        let bits = Scalar::from_bytes(ty, &bytes).bits();
        if matches!(ty, Type::F32 | Type::F64) || ty.is_integer() {
            numbers.scalars.push((numbers.values().len(), touch.origin..touch.origin + ty.bytes() as i64));
        }
        let low = numbers.push(Role::Data, bits as i64);
        let high = if ty.bytes() > 8 { numbers.push(Role::Data, (bits >> 64) as i64) } else { Slot::Fixed(0) };
        Ok(AccessForm::Scalar([low, high]))
    }
}

impl Touch {
    fn is_scalar_load(&self) -> bool {
        let moves = !self.irregular.is_empty() || self.strides.iter().any(|stride| *stride != 0);
        !self.is_store && !moves && !is_internal(self.origin)
    }

    /// This access as part of `block`, whose first unit is at the address `start`.
    fn form(&self, block: usize, start: i64, [element, unit]: [Type; 2], numbers: &mut Numbers) -> AccessForm {
        let units = |bytes: i64| bytes / unit.bytes() as i64;
        let is_whole = self.strides.iter().all(|stride| stride % element.bytes() as i64 == 0);
        let width = if is_whole { units(element.bytes() as i64) } else { 1 };
        let irregular = |irregular: &Irregular<i64>| Irregular {
            dim: irregular.dim,
            stride: numbers.push(Role::Size, units(irregular.stride)),
            clamp: irregular.clamp.map(|extent| numbers.push(Role::Size, extent)),
            affine: (0..)
                .zip(&irregular.affine)
                .map(|(at, n)| numbers.push(if at == 0 { Role::Offset } else { Role::Size }, *n))
                .collect(),
        };
        AccessForm::Block {
            block,
            irregular: self.irregular.iter().map(irregular).collect(),
            offset: numbers.push(Role::Offset, units(self.origin - start)),
            width,
            strides: self.strides.iter().map(|stride| numbers.push(Role::Size, units(*stride) / width)).collect(),
        }
    }
}

/// Sorts the touches into classes, each of which must be one block. Returns the first member of each touch's class.
fn classes(touches: &[&Touch], residents: &[Option<Resident>], is_separate: bool) -> Vec<usize> {
    let mut classes = (0..touches.len()).collect_vec();
    let merge = |classes: &mut [usize], a: usize, b: usize| {
        let (kept, gone) = (classes[a].min(classes[b]), classes[a].max(classes[b]));
        classes.iter_mut().filter(|class| **class == gone).for_each(|class| *class = kept);
    };
    let pairs = || (0..touches.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
    for (a, b) in pairs() {
        let (x, y) = (touches[a], touches[b]);
        let together = || match (&residents[a], &residents[b]) {
            (None, None) if is_internal(x.origin) || is_internal(y.origin) => x.array == y.array,
            (None, None)
                if is_separate
                    && x.footprint.spans_overlap(&y.footprint)
                    && !x.is_scalar_load()
                    && !y.is_scalar_load() =>
            {
                true
            }
            (None, None) => (x.is_store || y.is_store) && x.footprint.may_meet(&y.footprint),
            (ours, theirs) => ours == theirs,
        };
        if classes[a] != classes[b] && together() {
            merge(&mut classes, a, b);
        }
    }
    // Loads of one array that nothing stores may as well share a parameter.
    let mut is_stored = vec![false; touches.len()];
    touches.iter().zip(&classes).for_each(|(touch, class)| is_stored[*class] |= touch.is_store);
    let is_free =
        |touch: usize| !is_stored[classes[touch]] && residents[touch].is_none() && !touches[touch].is_scalar_load();
    let is_free = (0..touches.len()).map(is_free).collect_vec();
    for (a, b) in pairs().filter(|&(a, b)| is_free[a] && is_free[b] && touches[a].array == touches[b].array) {
        if classes[a] != classes[b] && touches[a].footprint.spans_overlap(&touches[b].footprint) {
            merge(&mut classes, a, b);
        }
    }
    classes
}
