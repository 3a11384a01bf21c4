//! flang takes a function's arguments to be distinct from each other and from globals, which saves it temporaries.
//! This finds the arguments of a target region's function for which that is untrue.

use itertools::Itertools;

use crate::captures::Capture;
use crate::fir::origin::{self, Base};
use crate::fir::types::is_intrinsic_scalar;
use crate::mlir::Op;

/// Whether each argument may overlap something. Declares those, and the globals that they overlap, `target`.
pub fn mark(inside: &[Op], captures: &[Capture]) -> Vec<bool> {
    let mut origins = captures.iter().map(|capture| origin::trace(capture.actual)).collect_vec();
    for declaration in inside.iter().copied().filter(|op| origin::is_declaration(*op)) {
        let base @ Base::Global(_) = origin::trace(declaration.operand(0)).base else { continue };
        for origin in origins.iter_mut().filter(|origin| origin.base == base) {
            origin.may_alias = true;
            mark_as_target(declaration);
        }
    }
    let is_shared = |base: &Base| origins.iter().filter(|origin| origin.base == *base).count() > 1;
    let may_overlap = |(capture, origin): (&Capture, &origin::Origin)| {
        let is_address = !is_intrinsic_scalar(&capture.actual.ty());
        let may_overlap = is_address && (origin.may_alias || is_shared(&origin.base));
        // The lifter goes by declarations.
        if let Some((_, inner)) = capture.declarations
            && may_overlap
            && capture.actual.ty().contains("!fir.array<")
        {
            mark_as_target(inner);
        }
        may_overlap
    };
    captures.iter().zip(&origins).map(may_overlap).collect()
}

fn mark_as_target(declaration: Op) {
    if !origin::has_attribute(declaration, "target") && !origin::has_attribute(declaration, "pointer") {
        let flags = declaration.attribute("fortran_attrs").map(|flags| flags.replacen('<', "<target, ", 1));
        declaration.set_attribute("fortran_attrs", flags.as_deref().unwrap_or("#fir.var_attrs<target>"));
    }
}
