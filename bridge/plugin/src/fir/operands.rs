//! The positions of operand groups in flang's definitions of its operations, for `Op::operand_group`.

// `hlfir.declare` and `fir.declare`
pub const DECLARE_ADDRESS: usize = 0;
pub const DECLARE_SHAPE: usize = 1;
pub const DECLARE_LENGTHS: usize = 2;
/// Empty unless the variable is a dummy argument.
pub const DECLARE_DUMMY_SCOPE: usize = 3;

// `hlfir.designate`
pub const DESIGNATE_COMPONENT_SHAPE: usize = 1;
pub const DESIGNATE_SUBSCRIPTS: usize = 2;
