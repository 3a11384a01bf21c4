//! The positions of operand groups in flang's definitions of its operations, for `Op::operand_group`.

use crate::handles::{Op, Value};

// `hlfir.declare` and `fir.declare`
pub const DECLARE_ADDRESS: usize = 0;
pub const DECLARE_SHAPE: usize = 1;
pub const DECLARE_LENGTHS: usize = 2;
/// Empty unless the variable is a dummy argument.
pub const DECLARE_DUMMY_SCOPE: usize = 3;

// `hlfir.designate`
pub const DESIGNATE_COMPONENT_SHAPE: usize = 1;
pub const DESIGNATE_SUBSCRIPTS: usize = 2;
pub const DESIGNATE_SHAPE: usize = 4;

// `omp.parallel`
pub const PARALLEL_IF: usize = 2;
pub const PARALLEL_THREADS: usize = 3;

// `omp.wsloop`
pub const WSLOOP_CHUNK: usize = 6;

// `omp.wsloop` and `omp.simd`
pub const LOOP_LINEAR: usize = 2;

// `omp.map.info`
pub const MAP_MEMBERS: usize = 2;
pub const MAP_BOUNDS: usize = 3;

/// The group of the private variables of a `parallel`, `do`, `simd` or `do concurrent` construct. The next group has
/// the reduced variables.
pub fn private_group(construct: Op) -> usize {
    match construct.name() {
        "fir.do_concurrent.loop" => 3,
        "omp.simd" => 5,
        _ => 4,
    }
}

/// Whether an operation is one of the constructs that [`private_group`] knows.
pub fn may_have_copies(op: Op) -> bool {
    matches!(op.name(), "omp.parallel" | "omp.wsloop" | "omp.simd" | "fir.do_concurrent.loop")
}

/// Each variable that a construct privatises, with the argument that stands for its copy.
pub fn private_variables(construct: Op) -> Vec<(Value, Value)> {
    with_copies(construct, private_group(construct), reduced_variables(construct).len())
}

/// Each variable that a construct reduces, with the argument that stands for its copy.
pub fn reduced_variables(construct: Op) -> Vec<(Value, Value)> {
    with_copies(construct, private_group(construct) + 1, 0)
}

/// Pairs a group of operands with the arguments of the body that come just before the last `later` ones.
fn with_copies(construct: Op, group: usize, later: usize) -> Vec<(Value, Value)> {
    let variables = construct.operand_group(group);
    let arguments = construct.arguments(0);
    let first = arguments.len() - later - variables.len();
    variables.into_iter().zip(arguments.into_iter().skip(first)).collect()
}
