//! What a call gains on a device with memory of its own, after its launch and its copies.
//!
//! Work is counted in vectorised operations on one element, of which a core does about thirty each nanosecond in cache.

use fxla_loops::Work;

use crate::data::Mapping;
use crate::device::engine;

/// The bytes that a call's variables would have to move, for it to run on the device and on the host.
#[derive(Default)]
pub(crate) struct Traffic {
    for_device: f64,
    for_host: f64,
    /// Whether an assumed-size array would have to be copied with no telling how much of it.
    pub is_unbounded: bool,
}

impl Traffic {
    pub fn add_unmapped(&mut self, bytes: i64) {
        self.for_device += bytes as f64;
    }

    pub fn add_mapped(&mut self, mapping: &Mapping) {
        /// A mapping is there to be used again, so a move to the device is shared by about this many calls.
        const USES: f64 = 16.0;
        let locked = mapping.lock();
        let (to_device, to_host) = locked.bytes_to_move();
        self.for_device += if locked.is_pinned() { 2.0 * mapping.len() as f64 } else { to_device as f64 / USES };
        self.for_host += to_host as f64;
    }

    /// As `gain_on_device`, for a loop kernel. One thread of a GPU is far slower than a core.
    pub fn gain_of_loops(&self, Work { total, longest_thread }: Work, threads: usize) -> f64 {
        /// What a scalar operation costs on the host, where some loops vectorise, and in a GPU's thread that waits for it.
        const ON_HOST: f64 = 4.0;
        const IN_THREAD: f64 = 100.0;
        let threads = threads.min((total / longest_thread.max(1.0)) as usize).max(1);
        self.gain_on_device(total * ON_HOST, threads) - longest_thread * IN_THREAD
    }

    /// The work that a call saves by running on a device with memory of its own, rather than on `threads` of the host.
    pub fn gain_on_device(&self, work: f64, threads: usize) -> f64 {
        // The start of a kernel or a copy, and each byte: a bus moves about seven each nanosecond, and a network one.
        let (latency, per_byte) = if engine::is_remote() { (6e6, 30.0) } else { (6e5, 4.0) };
        /// How many cores a GPU is taken to be worth.
        const DEVICE_SPEED: f64 = 200.0;
        let fetch = if self.for_host > 0.0 { latency + self.for_host * per_byte } else { 0.0 };
        (fetch + work / threads as f64) - (latency + self.for_device * per_byte + work / DEVICE_SPEED)
    }
}
