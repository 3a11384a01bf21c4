//! Which variable an address lies in, and whether Fortran's rules let two addresses overlap.

use std::iter::successors;

use fxla_fir::names::designator;
use fxla_fir::operands::{may_have_copies, reduced_variables};
use fxla_fir::origin::{self, Base, is_declaration};
use itertools::Itertools;

use super::Ssa;

/// The variable that a construct reduces, if `copy` is the argument that stands for it in the construct's region.
fn reduced_variable(copy: Ssa) -> Option<Ssa> {
    let construct = Some(copy.owner()).filter(|&owner| may_have_copies(owner) && copy.definition().is_none())?;
    reduced_variables(construct).into_iter().find(|(_, argument)| *argument == copy).map(|(variable, _)| variable)
}

/// `address`, and then each larger whole or other name that it comes from. A reduction's copy leads on to the variable.
pub fn wholes(address: Ssa) -> impl Iterator<Item = Ssa> {
    successors(Some(address), |&address| origin::views(address).nth(1).or_else(|| reduced_variable(address)))
}

/// The variable that was mapped, if `value` is an argument of a `target` region. Otherwise `value`.
pub fn before_mapping(value: Ssa) -> Ssa {
    let mapped = || {
        let target = Some(value.owner()).filter(|owner| owner.is("omp.target") && value.definition().is_none())?;
        // The region's arguments are, in order: has_device_addr, host_eval, in_reduction, map.
        let entries: Vec<Ssa> =
            target.operands().into_iter().filter(|v| v.defined_by("omp.map.info").is_some()).collect();
        let entry = entries.get(value.position()).filter(|_| entries.len() == target.arguments(0).len())?;
        Some(entry.definition()?.operand(0))
    };
    let Some(address) = mapped() else { return value };
    let constant = address.defined_by("hlfir.declare").filter(|node| node.declares("parameter"));
    constant.map_or(address, |node| node.operand(0))
}

/// The memory that an address may reach.
#[derive(Clone)]
pub struct Provenance {
    base: Base,
    /// Whether a pointer may reach the memory, or the address comes from a pointer.
    pub is_exposed: bool,
    /// Whether the address may be anywhere.
    is_unknown: bool,
    /// The designator, as in `t%u`. `None` if the memory has other names too.
    path: Option<String>,
}

impl Provenance {
    pub fn of(address: Ssa) -> Self {
        let mut origin = origin::trace(address);
        let mut pointers_may_reach = origin.pointers_may_reach;
        while let Base::Value(copy) = origin.base
            && let Some(variable) = reduced_variable(copy)
        {
            origin = origin::trace(variable);
            pointers_may_reach |= origin.pointers_may_reach;
        }
        let is_base = |value: &Ssa| value.definition().is_some_and(|node| origin.base == Base::Value(node.result()));
        let holds_pointer =
            wholes(address).take_while_inclusive(|value| !is_base(value)).any(|value| value.ty().contains("!fir.ptr<"));
        // Only the run decides whether a repacked dummy is its actual argument or a copy.
        let is_repacked = wholes(address).any(|value| value.defined_by("fir.pack_array").is_some());
        let is_renamed = wholes(address).filter_map(Ssa::definition).filter(|node| is_declaration(*node)).count() > 1;
        // A common block or a `bind(c)` variable has a symbol that flang did not mangle.
        let has_other_names = is_renamed || matches!(origin.base, Base::Global(symbol) if !symbol.starts_with("_Q"));
        Self {
            base: origin.base,
            is_exposed: pointers_may_reach || holds_pointer || is_repacked,
            is_unknown: false,
            path: designator(address).filter(|_| !has_other_names),
        }
    }

    /// An address that is computed in an inlined procedure may be anywhere, since a dummy may stand for anything.
    pub fn unless_inlined(self, is_inlined: bool) -> Self {
        Self { is_unknown: is_inlined, ..self }
    }

    pub fn may_overlap(&self, other: &Self) -> bool {
        let is_same = self.base == other.base;
        let holds = |whole: &str, part: &str| {
            part.strip_prefix(whole).is_some_and(|rest| rest.is_empty() || rest.starts_with('%'))
        };
        let paths_meet = || self.path.as_ref().zip(other.path.as_ref()).is_none_or(|(a, b)| holds(a, b) || holds(b, a));
        self.is_unknown || other.is_unknown || self.is_exposed && other.is_exposed || is_same && paths_meet()
    }
}
