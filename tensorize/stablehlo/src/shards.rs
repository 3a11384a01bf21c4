//! How a vector is spread over several devices. The layout depends on the vector's size alone, so data need not move
//! between kernels.

use crate::mlir::Tensor;

/// A vector smaller than this is not split: each device has all of it.
const MIN_SHARDED_BYTES: usize = 1 << 20;
/// Shards are a multiple of this many bytes, the widest unit, so that a shard can change its type.
const GRAIN: usize = 8;

/// The number of devices that share each large vector.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shards(pub usize);

impl Shards {
    /// The bytes of a vector that each device holds, or `None` if each holds the whole vector. The last shard is
    /// padded.
    pub fn bytes_each(self, bytes: usize) -> Option<usize> {
        (self.0 > 1 && bytes >= MIN_SHARDED_BYTES).then(|| bytes.div_ceil(self.0).next_multiple_of(GRAIN))
    }

    pub(crate) fn padded_length(self, unit: usize, length: i64) -> i64 {
        self.bytes_each(length as usize * unit).map_or(length, |each| (each * self.0 / unit) as i64)
    }

    pub(crate) fn attribute(self, vector: &Tensor) -> String {
        let axis = self.bytes_each(vector.elements() as usize * vector.ty.bytes()).map_or("", |_| "\"devices\"");
        format!("sdy.sharding = #sdy.sharding<@mesh, [{{{axis}}}]>")
    }
}
