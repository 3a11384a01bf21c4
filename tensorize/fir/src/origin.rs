//! Traces an address back to the variable that it lies in, and a variable forward to its uses.
//!
//! A *view* is an operation whose result lies in the same variable as its first operand.

use std::iter::successors;

use crate::handles::{Op, Value};

const VIEWS: &[&str] = &[
    "hlfir.declare",
    "hlfir.designate",
    "hlfir.parent_comp",
    "fir.array_coor",
    "fir.box_addr",
    "fir.convert",
    "fir.coordinate_of",
    "fir.declare",
    "fir.embox",
    "fir.emboxchar",
    "fir.load",
    "fir.pack_array",
    "fir.rebox",
    "fir.unboxchar",
    "fir.volatile_cast",
];

/// The storage of a whole variable.
#[derive(Clone, Copy, PartialEq)]
pub enum Base {
    /// A global, by its symbol.
    Global(&'static str),
    /// A local's storage, or an argument.
    Value(Value),
}

/// Where an address comes from.
#[derive(Clone, Copy)]
pub struct Origin {
    pub base: Base,
    /// Whether the address is or may be a pointer's target, or lies in an `equivalence`.
    pub pointers_may_reach: bool,
    /// Whether the variable is `volatile` or `asynchronous`.
    is_volatile: bool,
}

impl Origin {
    /// Whether anything other than an address with this base may use the memory.
    pub fn may_alias(&self) -> bool {
        self.pointers_may_reach || self.is_volatile
    }
}

pub fn is_view(op: Op) -> bool {
    VIEWS.contains(&op.name())
}

pub fn is_declaration(op: Op) -> bool {
    op.is("hlfir.declare") || op.is("fir.declare")
}

/// Whether an operation assigns its first operand to the address that is its second.
pub fn is_store(op: Op) -> bool {
    op.is("hlfir.assign") || op.is("fir.store")
}

/// The address that an operation assigns to. `None` unless the operation is an assignment of some kind.
pub fn target(op: Op) -> Option<Value> {
    match op.name() {
        _ if is_store(op) => Some(op.operand(1)),
        "omp.atomic.update" | "omp.atomic.write" => Some(op.operand(0)),
        "hlfir.region_assign" => {
            let end = op.blocks(1).last()?.terminator();
            let end = if end.is("hlfir.elemental_addr") { end.body().terminator() } else { end };
            end.operands().first().copied()
        }
        _ => None,
    }
}

/// Whether an operation assigns to `address`, as opposed to reading it.
pub fn assigns(op: Op, address: Value) -> bool {
    is_store(op) && op.operand(1) == address
}

/// The address or descriptor that identifies a declared variable: its declaration's last result.
pub fn variable(declaration: Op) -> Value {
    *declaration.results().last().expect("a declaration has results")
}

/// `address`, then the address that it is a view of, and so on.
pub fn views(address: Value) -> impl Iterator<Item = Value> {
    successors(Some(address), |address| address.definition().filter(|op| is_view(*op)).map(|op| op.operand(0)))
}

/// Follows views back from an address to its variable.
pub fn trace(address: Value) -> Origin {
    let mut origin = Origin { base: Base::Value(address), pointers_may_reach: false, is_volatile: false };
    for address in views(address) {
        origin.base = Base::Value(address);
        let Some(op) = address.definition() else { break };
        if is_declaration(op) {
            // Equivalenced variables have pointer types.
            origin.pointers_may_reach |= op.declares("target") || op.operand(0).ty().starts_with("!fir.ptr");
            origin.is_volatile |= op.declares("volatile") || op.declares("asynchronous");
            // A contained procedure gets its host's variables in one tuple, which must not be their common base.
            if op.declares("host_assoc") {
                return Origin { base: Base::Value(op.result()), ..origin };
            }
        } else if op.is("fir.address_of") {
            origin.base = Base::Global(op.string("symbol").unwrap_or_default());
        } else if op.is("fir.load") {
            origin.pointers_may_reach |= address.ty().contains("<!fir.ptr<");
        } else {
            origin.pointers_may_reach |= !is_view(op) && !op.is("fir.alloca") && !op.is("fir.allocmem");
        }
    }
    origin
}

/// Every use of the variable at `addresses`, with the address that is used. Views are followed and not listed, except
/// that a load counts as a use.
pub fn accesses(addresses: Vec<Value>) -> Vec<(Op, Value)> {
    let mut found = Vec::new();
    let mut pending = addresses;
    while let Some(address) = pending.pop() {
        for user in address.users() {
            if is_view(user) && !user.is("fir.load") && user.operand(0) == address {
                pending.extend(user.results());
            } else {
                found.push((user, address));
            }
        }
    }
    found
}
