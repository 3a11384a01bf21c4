//! What a procedure does with a variable, judged from the variable's declaration and its uses.

use std::iter::successors;

use fxla_fir::names::demangle;
use fxla_fir::origin::{assigns, is_store};

use super::provenance::wholes;
use super::{Node, Ssa};

/// Whether `value` is stack memory that the compiler made for itself.
pub fn is_temporary_slot(value: Ssa) -> bool {
    value.defined_by("fir.alloca").is_some_and(|slot| slot.string("uniq_name").and_then(demangle).is_none())
}

/// Whether `value` declares an optional dummy argument.
pub fn is_optional(value: Ssa) -> bool {
    value.definition().is_some_and(|node| node.declares("optional"))
}

/// Whether `address` is what an assignment stores to.
pub fn is_assigned(address: Ssa) -> bool {
    address.users().any(|user| assigns(user, address) || user.is("hlfir.yield"))
}

/// Whether a procedure may change what is passed for this dummy argument.
pub fn may_assign(dummy: Ssa) -> bool {
    let is_input = |user: Node| ["intent_in", "value"].iter().any(|flag| user.declares(flag));
    dummy.users().any(|user| user.is("hlfir.declare") && !is_input(user))
}

/// Whether a procedure may assign a dummy argument that Fortran lets it reach by another name too.
pub fn may_assign_alias(dummy: Ssa) -> bool {
    may_assign(dummy) && dummy.users().any(|user| user.declares("target"))
}

/// Whether a declared scalar is `intent(in)`, or is assigned nowhere in its procedure and its `target` regions.
pub fn is_only_read(declaration: Node) -> bool {
    let reads = |user: Node| match user.name() {
        "fir.load" => true,
        "omp.map.info" => user.result().users().all(|target| {
            let same =
                |node: &Node| node.is("hlfir.declare") && node.string("uniq_name") == declaration.string("uniq_name");
            target.operations(0).filter(same).all(is_only_read)
        }),
        _ => false,
    };
    declaration.declares("intent_in") || declaration.results().into_iter().flat_map(Ssa::users).all(reads)
}

/// Whether the value that `statement` leaves in a declared scalar may ever be read.
pub fn is_live_after(declaration: Node, statement: Node) -> bool {
    let is_shared = ["target", "internal_assoc", "volatile"].iter().any(|flag| declaration.declares(flag));
    // A function's result is read like any local.
    if is_shared || declaration.operand(0).defined_by("fir.alloca").is_none() {
        return true;
    }
    let around = |node: Node| successors(Some(node), |node| node.parent());
    let sets = |node: &Node| is_store(*node) && node.operand(1).definition() == Some(declaration);
    let users: Vec<Node> = declaration.results().into_iter().flat_map(Ssa::users).collect();
    // A read does not count if a construct that lies apart from the statement assigns the scalar before that read.
    let is_set_before = |read: Node| {
        let mut own = around(read)
            .take_while(|node| node.parent().is_some_and(|parent| around(statement).all(|outer| outer != parent)));
        own.any(|holder| users.iter().any(|store| sets(store) && store.precedes(holder)))
    };
    users.iter().any(|&user| !sets(&user) && around(user).all(|outer| outer != statement) && !is_set_before(user))
}

/// Whether `address` lies in a saved local variable, which no other procedure can name.
pub fn is_own_global(address: Ssa) -> bool {
    let symbol = wholes(address).last().and_then(|base| base.definition()?.string("symbol"));
    let parent = address.definition().and_then(Node::parent);
    symbol.is_some_and(|symbol| symbol.starts_with("_QF"))
        && parent.is_some_and(|parent| parent.string("sym_name") != Some("_QQmain"))
}
