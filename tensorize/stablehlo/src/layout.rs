//! How tiled modules see the program's arrays.

use fxla_ir::Type;

/// The length that every array is declared to have. XLA touches only the elements that a step names, so one
/// executable serves any length, and no slice is ever clamped.
pub const TILED_LENGTH: i64 = 1 << 44;

/// Every array's parameter starts at least this many bytes before the array. Nothing touches those bytes.
pub const TILED_MARGIN: i64 = 64;

/// [`TILED_MARGIN`] in elements of type `unit`.
pub(crate) fn margin(unit: Type) -> i64 {
    TILED_MARGIN / unit.bytes() as i64
}
