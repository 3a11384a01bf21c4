//! flang assumes that a function's arguments overlap neither each other nor globals, and leaves out temporaries
//! accordingly. This finds the arguments of a target region's function for which the assumption is false.

use fxla_fir::Op;
use fxla_fir::origin::{self, Base};
use fxla_fir::types::is_intrinsic_scalar;
use itertools::Itertools;

use crate::captures::Capture;

/// Returns whether each captured argument may overlap another or a global. Gives the `target` attribute to the arrays
/// and globals concerned. `inside` has the construct's operations.
pub fn mark(inside: &[Op], captures: &[Capture]) -> Vec<bool> {
    let mut origins = captures.iter().map(|capture| origin::trace(capture.actual)).collect_vec();
    for declaration in inside.iter().copied().filter(|op| origin::is_declaration(*op)) {
        let base @ Base::Global(_) = origin::trace(declaration.operand(0)).base else { continue };
        for origin in origins.iter_mut().filter(|origin| origin.base == base) {
            origin.pointers_may_reach = true;
            mark_as_target(declaration);
        }
    }
    let is_shared = |base: &Base| origins.iter().filter(|origin| origin.base == *base).count() > 1;
    let may_overlap = |(capture, origin): (&Capture, &origin::Origin)| {
        let is_address = !is_intrinsic_scalar(&capture.actual.ty());
        let may_overlap = is_address && (origin.may_alias() || is_shared(&origin.base));
        // The lifter reads the attribute from the declaration, not from the function's signature.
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
    if !declaration.declares("target") && !declaration.declares("pointer") {
        let flags = declaration.attribute("fortran_attrs").map(|flags| flags.replacen('<', "<target, ", 1));
        declaration.set_attribute("fortran_attrs", flags.as_deref().unwrap_or("#fir.var_attrs<target>"));
    }
}
