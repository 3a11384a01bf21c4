//! How tiled modules see the program's arrays.

use fxla_ir::Type;

/// The length that every array is declared to have. XLA touches only the elements that a step names, so one
/// executable serves any length, and no slice is ever clamped.
pub const TILED_LENGTH: i64 = 1 << 44;

/// The bytes by which every array is declared to start early. Nothing touches them.
pub const TILED_MARGIN: i64 = 64;

/// The same in units.
pub(crate) fn margin(unit: Type) -> i64 {
    TILED_MARGIN / unit.bytes() as i64
}
