//! Which of the kernel's arrays a store may change.

use fxla_fir::types::Form;
use fxla_ir::{ArrayId, Storage, Type};

use super::Memory;
use crate::fir::{Provenance, Ssa};
use crate::host::Part;

impl Memory<'_> {
    /// Whether a store to `array` may change another variable of this type.
    pub(super) fn may_hold(&self, array: ArrayId, ty: Type) -> bool {
        self.roots.by_array.get(&array).is_some_and(|root| {
            matches!(root.path.last(), Some(Part::Words(_)))
                || self.builder.kernel.array(array).element.part() == ty.part()
        })
    }

    /// Whether the kernel's stores so far may have changed a loaded number or descriptor.
    pub(super) fn may_have_changed(&self, loaded: Ssa) -> bool {
        let ty = self.module.type_of(loaded);
        self.builder.written().iter().any(|written| {
            let overlaps = ty.element.stored().is_ok_and(|element| self.may_hold(written.array, element));
            overlaps && (ty.form == Form::Value || written.reallocates)
        })
    }

    /// Whether the current operation is in a loop nest, and no store of the nest can change `array`.
    pub fn is_steady(&self, array: ArrayId) -> bool {
        self.around.nest.as_ref().is_some_and(|nest| match self.provenance(array) {
            Some(own) => nest.targets.iter().all(|target| !target.may_overlap(&own)),
            None => {
                array.0 as usize >= nest.first_array || self.builder.kernel.array(array).storage != Storage::Temporary
            }
        })
    }

    /// The memory that an array may reach. `None` unless the array is a root.
    pub fn provenance(&self, array: ArrayId) -> Option<Provenance> {
        let mut known = self.roots.provenances.borrow_mut();
        let root = self.roots.by_array.get(&array)?;
        Some(
            known
                .entry(array)
                .or_insert_with(|| Provenance::of(root.value).unless_inlined(!root.actuals.is_empty()))
                .clone(),
        )
    }
}
