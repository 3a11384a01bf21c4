//! Traces an address back to the variable that it lies in.

use crate::mlir::{Op, Value};

/// Operations whose result lies in the same variable as their first operand.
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

#[derive(Clone, PartialEq)]
pub enum Base {
    Global(String),
    /// A local's storage, or an argument.
    Value(Value),
}

pub struct Origin {
    pub base: Base,
    /// Whether names with other bases may reach the same memory.
    pub exposed: bool,
}

pub fn is_view(op: Op) -> bool {
    VIEWS.contains(&op.name())
}

pub fn is_declaration(op: Op) -> bool {
    op.is("hlfir.declare") || op.is("fir.declare")
}

/// The source's name for a declared variable.
pub fn name(declaration: Op) -> &'static str {
    crate::region::unmangle(declaration.string("uniq_name").unwrap_or_default())
}

pub fn has_attribute(declaration: Op, attribute: &str) -> bool {
    declaration.has_flag("fortran_attrs", attribute)
}

/// A variable's own address or descriptor, which stands for it in map items.
pub fn variable(declaration: Op) -> Value {
    *declaration.results().last().expect("a declaration has results")
}

/// Declares the same variable at another address. `import` gives the values of its shape and length.
pub fn redeclare(declaration: Op, address: Value, before: Op, mut import: impl FnMut(Value) -> Value) -> Op {
    let [shape, lengths] = [1, 2].map(|group| declaration.operand_group(group).into_iter().map(&mut import).collect());
    let copy = before.insert_copy_of(declaration);
    // The last two groups tie it to its procedure's other dummy arguments, and to a common block.
    for (group, operands) in [vec![address], shape, lengths, Vec::new(), Vec::new()].iter().enumerate() {
        copy.set_operand_group(group, operands);
    }
    copy.remove_attribute("dummy_arg_no");
    copy.set_attribute("storage_offset", "0 : ui64");
    copy
}

pub fn trace(mut address: Value) -> Origin {
    let mut exposed = false;
    while let Some(op) = address.definition() {
        if is_declaration(op) {
            let shared = ["target", "volatile", "asynchronous"].iter().any(|flag| op.has_flag("fortran_attrs", flag));
            // Equivalenced variables have pointer types.
            exposed |= shared || op.operand(0).ty().starts_with("!fir.ptr");
            // All of a host's variables arrive in one tuple, yet are distinct.
            if op.has_flag("fortran_attrs", "host_assoc") {
                address = op.result();
                break;
            }
        } else if op.is("fir.address_of") {
            return Origin { base: Base::Global(op.attribute("symbol").unwrap_or_default()), exposed };
        } else if !is_view(op) {
            exposed |= !op.is("fir.alloca") && !op.is("fir.allocmem");
            break;
        }
        exposed |= op.is("fir.load") && address.ty().contains("<!fir.ptr<");
        address = op.operand(0);
    }
    Origin { base: Base::Value(address), exposed }
}

/// Every operation that uses a variable or a view of it, other than to make such a view, with the address that it uses.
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
