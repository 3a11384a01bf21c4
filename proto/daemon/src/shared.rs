//! What all of a daemon's sessions share: its options, its totals and the limit on clients.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fxla_remote::wire::Counts;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

use crate::options::Options;

pub(crate) struct Shared {
    pub options: Options,
    pub counts: Mutex<Counts>,
    /// One permit for each client that may still connect.
    places: Arc<Semaphore>,
    is_draining: AtomicBool,
}

impl Shared {
    pub fn new(options: Options, device: String) -> Self {
        Self {
            counts: Mutex::new(Counts { device, ..Counts::default() }),
            places: Arc::new(Semaphore::new(options.max_clients as usize)),
            is_draining: AtomicBool::new(false),
            options,
        }
    }

    /// Takes a place for a new client, until the result is dropped.
    pub fn admit(&self) -> tonic::Result<OwnedSemaphorePermit> {
        if self.is_draining.load(Ordering::Relaxed) {
            return Err(Status::unavailable("the daemon is shutting down"));
        }
        self.places.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!(
                "the daemon has its {} clients (--max-clients)",
                self.options.max_clients
            ))
        })
    }

    pub fn clients(&self) -> u64 {
        u64::from(self.options.max_clients) - self.places.available_permits() as u64
    }

    /// Takes no new client, and waits a while for the present ones.
    pub async fn drain(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
        tracing::info!(clients = self.clients(), "draining");
        let all_free = self.places.acquire_many(self.options.max_clients);
        drop(tokio::time::timeout(Duration::from_secs(self.options.drain_time), all_free).await);
    }

    pub fn log_totals(&self) {
        let Counts { sessions, compiles, launches, bytes_in, bytes_out, .. } = *self.counts.lock();
        tracing::info!(sessions, compiles, launches, bytes_in, bytes_out, cut_off = self.clients(), "stopped");
    }
}
