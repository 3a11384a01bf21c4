//! The gRPC service: a session for each client, and the daemon's status.

use std::sync::Arc;

use fxla_remote::wire::{Counts, Nothing, Reply, Request};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Streaming};

use crate::generated::device_server;
use crate::session;
use crate::shared::Shared;

pub(crate) struct Service(pub Arc<Shared>);

#[tonic::async_trait]
impl device_server::Device for Service {
    type SessionStream = ReceiverStream<tonic::Result<Reply>>;

    async fn session(&self, call: tonic::Request<Streaming<Request>>) -> tonic::Result<Response<Self::SessionStream>> {
        let shared = self.0.clone();
        let place = shared.admit()?;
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
