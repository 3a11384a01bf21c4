//! How a vector lies on several devices. That depends on its size alone, so it stays put from one kernel to the next.

use crate::mlir::Tensor;

/// Each device has the whole of a smaller vector.
const MIN_SHARDED_BYTES: usize = 1 << 20;
/// The widest element, so that a shard can change its type.
const GRAIN: usize = 8;

/// The number of devices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shards(pub usize);

impl Shards {
    /// The bytes on each device, unless each has them all. The last shard is padded.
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
