//! Traces an address back to the variable that it lies in, and a variable forward to its uses.

use super::names::unmangle;
use crate::mlir::{Op, Value};

/// A *view* is an operation whose result lies in the same variable as its first operand.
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
#[derive(Clone, PartialEq)]
pub enum Base {
    /// A global's symbol, with its `@`.
    Global(String),
    /// A local's storage, or an argument.
    Value(Value),
}

/// What [`trace`] finds out about an address.
pub struct Origin {
    pub base: Base,
    /// Whether an address with another base may reach the same memory, as with pointers, targets and equivalence.
    pub may_alias: bool,
}

pub fn is_view(op: Op) -> bool {
    VIEWS.contains(&op.name())
}

pub fn is_declaration(op: Op) -> bool {
    op.is("hlfir.declare") || op.is("fir.declare")
}

/// The source's name for a declared variable.
pub fn name(declaration: Op) -> &'static str {
    unmangle(declaration.string("uniq_name").unwrap_or_default())
}

/// Whether a variable is declared with a Fortran attribute, such as `optional`.
pub fn has_attribute(declaration: Op, attribute: &str) -> bool {
    declaration.has_flag("fortran_attrs", attribute)
}

/// The address or descriptor that identifies a declared variable: its declaration's last result.
pub fn variable(declaration: Op) -> Value {
    *declaration.results().last().expect("a declaration has results")
}

/// Follows views back from an address to its variable.
pub fn trace(mut address: Value) -> Origin {
    let mut may_alias = false;
    while let Some(op) = address.definition() {
        if is_declaration(op) {
            let shared = ["target", "volatile", "asynchronous"].iter().any(|flag| op.has_flag("fortran_attrs", flag));
            // Equivalenced variables have pointer types.
            may_alias |= shared || op.operand(0).ty().starts_with("!fir.ptr");
            // An internal procedure gets all of its host's variables through one tuple, which must not become their
            // common base.
            if op.has_flag("fortran_attrs", "host_assoc") {
                address = op.result();
                break;
            }
        } else if op.is("fir.address_of") {
            return Origin { base: Base::Global(op.attribute("symbol").unwrap_or_default()), may_alias };
        } else if !is_view(op) {
            may_alias |= !op.is("fir.alloca") && !op.is("fir.allocmem");
            break;
        }
        may_alias |= op.is("fir.load") && address.ty().contains("<!fir.ptr<");
        address = op.operand(0);
    }
    Origin { base: Base::Value(address), may_alias }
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

/// Whether an operation assigns to `address`, as opposed to reading it.
pub fn assigns(op: Op, address: Value) -> bool {
    (op.is("hlfir.assign") || op.is("fir.store")) && op.operand(1) == address
}
