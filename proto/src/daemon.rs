//! `fxla serve`. The daemon checks tokens and relays; each session's buffers and XLA are in a worker process of its own.

mod frames;
mod service;
mod session;
mod store;
mod worker;

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use tokio::signal::unix::{SignalKind, signal};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic_health::ServingStatus;
pub use worker::{WorkerOptions, work};

use self::service::{Service, Shared};
use crate::token;
use crate::wire::device_server::{DeviceServer, SERVICE_NAME};
use crate::wire::{DESCRIPTORS, FRAME_BYTES, MAX_MESSAGE_BYTES, WINDOW_BYTES};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  fxla serve --token-file ~/.fxla-token
  fxla serve --listen 0.0.0.0:7451 --token-file token --tls-cert node.pem --tls-key node.key")]
pub struct Options {
    /// Where to listen. An address other than loopback needs TLS
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7451", value_parser = resolve)]
    listen: SocketAddr,
    /// The secret that clients must show. It is created, with mode 0600, if it is absent
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,
    /// This node's certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// How many programs may be connected at once
    #[arg(long, value_name = "N", default_value_t = 64)]
    max_clients: u32,
    /// What each client's arrays may take, such as 8GiB [default: half of this node's memory]
    #[arg(long, value_name = "SIZE")]
    max_memory: Option<ByteSize>,
    /// How long one compile may take
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    max_compile_time: u64,
    /// How long one launch may take
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    max_run_time: u64,
    /// How long clients get to finish after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    drain_time: u64,
}

fn resolve(address: &str) -> Result<SocketAddr> {
    address.to_socket_addrs()?.min().context("the name has no address")
}

impl Options {
    fn quota(&self) -> u64 {
        // SAFETY: the calls have no conditions.
        let physical =
            || unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) as u64 * libc::sysconf(libc::_SC_PAGESIZE) as u64 };
        self.max_memory.map_or_else(|| physical() / 2, |size| size.as_u64())
    }

    fn server(&self) -> Result<Server> {
        let windows =
            Server::builder().initial_stream_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
        let server = windows.max_frame_size(FRAME_BYTES).max_concurrent_streams(16);
        let Some((certificate, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) else {
            ensure!(
                self.listen.ip().to_canonical().is_loopback(),
                "{} is not a loopback address, so it needs TLS: give --tls-cert and --tls-key",
                self.listen
            );
            return Ok(server);
        };
        let read = |path: &PathBuf| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let tls = ServerTlsConfig::new().identity(Identity::from_pem(read(certificate)?, read(key)?));
        let names = || format!("{} and {} are not a certificate and its key", certificate.display(), key.display());
        server.tls_config(tls.timeout(Duration::from_secs(10))).with_context(names)
    }
}

/// Returns after SIGTERM or SIGINT. Workers are this same program, started as `PROGRAM worker`.
pub fn serve(options: Options) -> Result<()> {
    tracing_subscriber::fmt().json().flatten_event(true).with_target(false).with_writer(std::io::stderr).init();
    tokio::runtime::Runtime::new()?.block_on(run(options))
}

async fn run(options: Options) -> Result<()> {
    let mut server = options.server()?;
    token::create_if_absent(&options.token_file)?;
    // Comparing hashes takes the same time whatever the guess.
    let secret = blake3::hash(token::read(&options.token_file)?.as_bytes());
    if options.token_file.metadata()?.permissions().mode() & 0o007 != 0 {
        tracing::warn!(file = %options.token_file.display(), "every user can read the token");
    }
    let check = move |request: tonic::Request<()>| {
        if request.metadata().get("authorization").is_some_and(|token| blake3::hash(token.as_bytes()) == secret) {
            return Ok(request);
        }
        tracing::warn!(peer = request.remote_addr().map(tracing::field::display), "token refused");
        Err(tonic::Status::unauthenticated("the daemon refused the token"))
    };
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let device = worker::describe_device().await?;
    let incoming = TcpIncoming::bind(options.listen).with_context(|| format!("cannot listen on {}", options.listen))?;
    // The kernel answers these probes even for a client that is busy or suspended.
    let probes = incoming.with_keepalive(Some(Duration::from_secs(10))).with_keepalive_retries(Some(3));
    let incoming = probes.with_keepalive_interval(Some(Duration::from_secs(5))).with_nodelay(Some(true));
    tracing::info!(address = %incoming.local_addr()?, device, tls = options.tls_cert.is_some(), "listening");

    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_service_status(SERVICE_NAME, ServingStatus::Serving).await;
    let reflection = || {
        let own = tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
        own.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let shared = Arc::new(Shared::new(options, device));
    let service = DeviceServer::new(Service(shared.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let router = server
        .add_service(InterceptedService::new(service, check))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    let drain = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        for name in ["", SERVICE_NAME] {
            health.set_service_status(name, ServingStatus::NotServing).await;
        }
        shared.drain().await;
    };
    tokio::select! {
        outcome = tokio::spawn(router.serve_with_incoming(incoming)) => outcome??,
        () = drain => {}
    }
    shared.log_totals();
    Ok(())
}
