//! The executables that a thread has chosen for a segment, and how general the next one should be.

use std::any::Any;
use std::sync::{Arc, Weak};

use fxla_bind::{Form, Numbers, Pattern, Stage};
use fxla_pjrt::Handle;
use rustc_hash::FxHashMap;

/// Shapes that get an executable of their own before one is made to serve them all.
const EXACT_SHAPES: usize = 2;
/// A segment whose work has changed this often while it waited for a compile gets no more exact shapes.
const RESTLESS_CHANGES: u32 = 8;
/// Past this many executables, the least recently used is forgotten.
pub(crate) const MAX_VARIANTS: usize = 256;

/// One thread's executables for one segment, by the form of their stage.
#[derive(Default)]
pub(crate) struct Variants {
    by_form: FxHashMap<Form, Vec<Variant>>,
    calls: u64,
    last_work: f64,
    changes_of_work: u32,
}

pub(crate) struct Variant {
    pub pattern: Pattern,
    pub executable: Weak<dyn Any + Send + Sync>,
    last_call: u64,
}

impl Variants {
    pub fn find(&mut self, stage: &Stage) -> Option<&mut Variant> {
        let variant =
            self.by_form.get_mut(&stage.form)?.iter_mut().find(|variant| variant.pattern.accepts(&stage.numbers))?;
        self.calls += 1;
        variant.last_call = self.calls;
        Some(variant)
    }

    pub fn note_work(&mut self, work: f64) {
        self.changes_of_work = self.changes_of_work.saturating_add((work != self.last_work).into());
        self.last_work = work;
    }

    pub fn is_empty(&self) -> bool {
        self.by_form.is_empty()
    }

    pub fn count(&self, form: &Form) -> usize {
        self.by_form.get(form).map_or(0, Vec::len)
    }

    /// The pattern to compile for, and the reason for the profile. An offset that has changed becomes an operand, and
    /// with `sizes_may_vary` so does a size that keeps changing.
    pub fn pattern_for(&self, form: &Form, numbers: &Numbers, sizes_may_vary: bool) -> (Pattern, &'static str) {
        const CHANGING_EXTENTS: &str = "extents that keep changing, and may now change freely";
        let earlier = self.by_form.get(form).map_or(&[][..], Vec::as_slice);
        let is_restless = sizes_may_vary && self.changes_of_work >= RESTLESS_CHANGES;
        if is_restless && earlier.is_empty() {
            return (Pattern::general(numbers, true), CHANGING_EXTENTS);
        }
        let joins = |variant: &&Variant| {
            variant.pattern.accepts_sizes(numbers) || is_restless || sizes_may_vary && earlier.len() >= EXACT_SHAPES
        };
        let reason = match earlier {
            [] if self.by_form.keys().all(|other| !other.starts_like(form)) => "its first call",
            [] => "arrays that are strided, absent or overlapping in a new way",
            _ if earlier.iter().any(|variant| variant.pattern.accepts_sizes(numbers)) => {
                "a section that has moved, and may now move freely"
            }
            _ if earlier.iter().any(|variant| joins(&variant)) => CHANGING_EXTENTS,
            _ => "new extents",
        };
        (
            earlier
                .iter()
                .filter(joins)
                .fold(Pattern::exact(numbers), |pattern, variant| pattern.join(&variant.pattern)),
            reason,
        )
    }

    pub fn insert(&mut self, form: Form, pattern: Pattern, executable: &Handle) {
        let executable = Arc::downgrade(executable);
        self.calls += 1;
        self.by_form.entry(form).or_default().push(Variant { pattern, executable, last_call: self.calls });
        let last_calls = || self.by_form.values().flatten().map(|variant| variant.last_call);
        if let Some(oldest) = last_calls().min().filter(|_| last_calls().count() > MAX_VARIANTS) {
            self.by_form.retain(|_, variants| {
                variants.retain(|variant| variant.last_call != oldest);
                !variants.is_empty()
            });
        }
    }
}
