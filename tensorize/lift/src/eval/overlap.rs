//! Which variable an address lies in, and what Fortran's rules then say of two addresses.

use std::iter::successors;

use crate::mlir::{Node, Ssa};
use crate::names::designator;

/// The operands that a construct privatises and those that it reduces, each with its region's argument.
pub fn clauses<'m>(node: Node<'m>) -> [Vec<(Ssa<'m>, Ssa<'m>)>; 2] {
    let (private, reduced) = match node.name() {
        "omp.simd" => (node.group(5), node.group(6)),
        "omp.parallel" | "omp.wsloop" => (node.group(4), node.group(5)),
        "fir.do_concurrent.loop" => (node.group(3), node.group(4)),
        _ => Default::default(),
    };
    let arguments = node.arguments(0);
    let mut arguments = arguments[arguments.len() - private.len() - reduced.len()..].iter().copied();
    [private, reduced].map(|operands| operands.into_iter().zip(&mut arguments).collect())
}

/// `address`, and then each larger whole or other name that it comes from. A reduction's copy counts as the variable.
pub fn wholes(address: Ssa<'_>) -> impl Iterator<Item = Ssa<'_>> {
    successors(Some(address), |&value| match value.definition() {
        Some(node) => {
            let views = ["hlfir.declare", "fir.declare", "hlfir.designate", "fir.array_coor", "fir.coordinate_of"];
            let casts = ["fir.load", "fir.convert", "fir.embox", "fir.rebox", "fir.box_addr"];
            (views.contains(&node.name()) || casts.contains(&node.name())).then(|| node.operand(0))
        }
        None => {
            let [_, reduced] = clauses(value.owner()?);
            reduced.into_iter().find(|(_, argument)| *argument == value).map(|(operand, _)| operand)
        }
    })
}

#[derive(Clone)]
pub struct Provenance<'m> {
    base: Ssa<'m>,
    global: Option<&'m str>,
    /// Whether a pointer may reach it, or it is one.
    pub is_exposed: bool,
    is_unknown: bool,
    /// As in `t%u`, unless it is reached through another name.
    path: Option<String>,
}

impl<'m> Provenance<'m> {
    pub fn of(address: Ssa<'m>) -> Self {
        let chain: Vec<Ssa> = wholes(address).collect();
        let nodes = || chain.iter().filter_map(|value| value.definition());
        // All of a host's variables arrive in one tuple, yet are distinct.
        let hosted = nodes().find(|node| node.has_flag("fortran_attrs", "host_assoc"));
        let chain = &chain[..hosted
            .and_then(|node| chain.iter().position(|value| value.definition() == Some(node)))
            .map_or(chain.len(), |at| at + 1)];
        let base = hosted.map_or(chain[chain.len() - 1], |node| node.result(0));
        let is_exposed = nodes().any(|node| node.has_flag("fortran_attrs", "target"))
            || chain.iter().any(|value| value.ty().to_string().contains("!fir.ptr<"))
            || base.definition().is_some_and(|node| {
                !["fir.alloca", "fir.allocmem", "fir.address_of", "hlfir.declare"].contains(&node.name())
            });
        let is_renamed = nodes().filter(|node| node.name().ends_with("fir.declare")).count() > 1;
        let global = base.defined_by("fir.address_of").and_then(|node| node.text("symbol"));
        Self {
            base,
            global,
            is_exposed,
            is_unknown: false,
            path: designator(address).filter(|_| !is_renamed && global.is_none_or(|name| name.starts_with("_Q"))),
        }
    }

    /// A procedure's dummy argument may stand for anything.
    pub fn unless_inlined(self, is_inlined: bool) -> Self {
        Self { is_unknown: is_inlined, ..self }
    }

    pub fn may_overlap(&self, other: &Self) -> bool {
        let is_same = self.base == other.base || self.global.is_some() && self.global == other.global;
        let holds = |whole: &str, part: &str| {
            part.strip_prefix(whole).is_some_and(|rest| rest.is_empty() || rest.starts_with('%'))
        };
        let paths_meet = || self.path.as_ref().zip(other.path.as_ref()).is_none_or(|(a, b)| holds(a, b) || holds(b, a));
        self.is_unknown || other.is_unknown || self.is_exposed && other.is_exposed || is_same && paths_meet()
    }
}

/// Whether the value that `statement` leaves in a declared scalar may ever be read.
pub fn is_live_after<'m>(declaration: Node<'m>, statement: Node<'m>) -> bool {
    let is_shared =
        ["target", "internal_assoc", "volatile"].iter().any(|flag| declaration.has_flag("fortran_attrs", flag));
    // A function's result is read like any local.
    if is_shared || declaration.operand(0).defined_by("fir.alloca").is_none() {
        return true;
    }
    let around = |node: Node<'m>| successors(Some(node), |node| node.parent());
    let assigns = |node: &Node<'m>| {
        matches!(node.name(), "fir.store" | "hlfir.assign") && node.operand(1).definition() == Some(declaration)
    };
    let users: Vec<Node> = declaration.results().into_iter().flat_map(Ssa::users).collect();
    // Some construct that does not hold the statement assigns it first.
    let is_set_before = |read: Node<'m>| {
        let mut own = around(read)
            .take_while(|node| node.parent().is_some_and(|parent| around(statement).all(|outer| outer != parent)));
        own.any(|holder| users.iter().any(|store| assigns(store) && store.precedes(holder)))
    };
    users.iter().any(|&user| !assigns(&user) && around(user).all(|outer| outer != statement) && !is_set_before(user))
}
