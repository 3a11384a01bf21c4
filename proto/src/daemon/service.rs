//! The gRPC service, and what its sessions share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status, Streaming};

use super::{Options, session};
use crate::wire::{Counts, Nothing, Reply, Request, device_server};

pub(super) struct Shared {
    pub options: Options,
    pub counts: Mutex<Counts>,
    places: Arc<Semaphore>,
    is_draining: AtomicBool,
}

impl Shared {
    pub fn new(options: Options, device: String) -> Self {
        let (counts, places) = (Counts { device, ..Counts::default() }, Semaphore::new(options.max_clients as usize));
        Self { options, counts: Mutex::new(counts), places: Arc::new(places), is_draining: AtomicBool::new(false) }
    }

    fn clients(&self) -> u64 {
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

pub(super) struct Service(pub Arc<Shared>);

#[tonic::async_trait]
impl device_server::Device for Service {
    type SessionStream = ReceiverStream<tonic::Result<Reply>>;

    async fn session(&self, call: tonic::Request<Streaming<Request>>) -> tonic::Result<Response<Self::SessionStream>> {
        let shared = self.0.clone();
        if shared.is_draining.load(Ordering::Relaxed) {
            return Err(Status::unavailable("the daemon is shutting down"));
        }
        let full = |_| {
            Status::resource_exhausted(format!(
                "the daemon has its {} clients (--max-clients)",
                shared.options.max_clients
            ))
        };
        let place = shared.places.clone().try_acquire_owned().map_err(full)?;
        let (replies, stream) = mpsc::channel(4);
        tokio::spawn(async move {
            session::run(&shared, call, replies).await;
            // SAFETY: the call has no conditions. It gives the session's buffers back to the system.
            unsafe { libc::malloc_trim(0) };
            drop(place);
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }

    async fn status(&self, _: tonic::Request<Nothing>) -> tonic::Result<Response<Counts>> {
        Ok(Response::new(Counts { clients: self.0.clients(), ..self.0.counts.lock().clone() }))
    }
}
