//! Finds operands that different operations keep in different positions.

use fxla_fir::operands::{DECLARE_SHAPE, DESIGNATE_SHAPE};

use fxla_fir::origin;

use super::{Node, Ssa};

/// The operand that gives the bounds of the operation's result.
pub fn shape_operand(node: Node) -> Option<Ssa> {
    match node.name() {
        "hlfir.declare" | "fir.declare" => node.optional_operand(DECLARE_SHAPE),
        "fir.embox" | "fir.rebox" | "fir.array_coor" => node.optional_operand(1),
        "hlfir.designate" => node.optional_operand(DESIGNATE_SHAPE),
        _ => None,
    }
}

/// The address that a store or an `hlfir.region_assign` assigns to.
pub fn target_of(assignment: Node) -> Ssa {
    origin::target(assignment).expect("the operation is an assignment")
}
