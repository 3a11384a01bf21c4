//! Which operations the host may run ahead of a launch, to find where a kernel's variables lie.

use fxla_fir::operands::DESIGNATE_SUBSCRIPTS;
use fxla_fir::types;

use super::variables::is_optional;
use super::{Node, Ssa};

/// Whether the operation has no effect, so that the host may run it once more, and earlier.
pub fn can_repeat(node: Node) -> bool {
    node.name().starts_with("arith.")
        || finds_host_variable(node)
        || matches!(
            node.name(),
            "hlfir.declare"
                | "hlfir.designate"
                | "hlfir.no_reassoc"
                | "fir.address_of"
                | "fir.box_addr"
                | "fir.box_dims"
                | "fir.convert"
                | "fir.embox"
                | "fir.rebox"
                | "fir.is_present"
                | "fir.load"
                | "fir.shape"
                | "fir.shape_shift"
                | "fir.shift"
        )
}

/// Whether the operation picks from the tuple of its host's variables that a contained procedure is given.
pub fn finds_host_variable(node: Node) -> bool {
    node.is("fir.coordinate_of") && types::is_host_tuple(&node.operand(0).ty())
}

/// Whether the host may run an operation from inside a loop or a branch even if the program would not reach it.
pub fn is_harmless(node: Node) -> bool {
    match node.name() {
        "arith.divsi" | "arith.remsi" | "arith.divui" | "arith.remui" => false,
        "arith.constant" | "fir.address_of" => true,
        "fir.load" => always_exists(node.operand(0)),
        // The runtime reads the memory at the address that the host passes.
        "hlfir.designate" => always_exists(node.result()),
        _ => !node.operands().into_iter().any(is_optional),
    }
}

fn always_exists(address: Ssa) -> bool {
    address.definition().is_some_and(|node| match node.name() {
        "hlfir.declare" | "fir.declare" => !is_optional(address),
        "hlfir.designate" => node.operand_group(DESIGNATE_SUBSCRIPTS).is_empty() && always_exists(node.operand(0)),
        _ => false,
    })
}
