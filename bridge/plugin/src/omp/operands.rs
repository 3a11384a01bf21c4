//! The positions of clauses among the operand groups of OpenMP's operations, for `Op::operand_group`.

use crate::mlir::Op;

// `omp.parallel`
pub const PARALLEL_IF: usize = 2;
pub const PARALLEL_THREADS: usize = 3;

// `omp.wsloop`
pub const WSLOOP_CHUNK: usize = 6;

// `omp.map.info`
pub const MAP_MEMBERS: usize = 2;
pub const MAP_BOUNDS: usize = 3;

/// The group of the private variables of a `parallel`, `do` or `simd` construct. The next group has the reduced
/// variables.
pub fn private_group(construct: Op) -> usize {
    if construct.is("omp.simd") { 5 } else { 4 }
}
