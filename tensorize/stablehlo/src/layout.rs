//! How tiled modules see the program's arrays.

use fxla_ir::Type;
use fxla_schedule::STRIDE_MULTIPLE;

/// The length that every array is declared to have. XLA touches only the elements that a step names, so one
/// executable serves any length, and no slice is ever clamped. The length divides into rows of any stride that a step
/// writes with.
pub const TILED_LENGTH: i64 = STRIDE_MULTIPLE << 14;

/// The function of the C library in whose place the host supplies uncached stores. It takes a tile, an offset and a
/// length in bytes, and the array that is also its result.
pub const UNCACHED_STORE: &str = "nexttoward";

/// No position in an array's parameter has other bits than these.
pub(crate) const POSITION_BITS: i64 = (1 << 43) - 1;

/// Every array's parameter starts at least this many bytes before the array. Nothing touches those bytes.
pub const TILED_MARGIN: i64 = 64;

/// [`TILED_MARGIN`] in elements of type `unit`.
pub(crate) fn margin(unit: Type) -> i64 {
    TILED_MARGIN / unit.bytes() as i64
}
