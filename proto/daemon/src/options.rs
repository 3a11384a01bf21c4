//! The command line of `fxla serve`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use fxla_remote::wire::{FRAME_BYTES, WINDOW_BYTES};
use tonic::transport::{Identity, Server, ServerTlsConfig};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  fxla serve --token-file ~/.fxla-token
  fxla serve --listen 0.0.0.0:7451 --token-file token --tls-cert node.pem --tls-key node.key")]
pub struct Options {
    /// Where to listen. An address other than loopback needs TLS
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7451", value_parser = resolve)]
    pub(crate) listen: SocketAddr,
    /// The secret that clients must show. It is created, with mode 0600, if it is absent
    #[arg(long, value_name = "FILE")]
    pub(crate) token_file: PathBuf,
    /// This node's certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub(crate) tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// How many programs may be connected at once
    #[arg(long, value_name = "N", default_value_t = 64)]
    pub(crate) max_clients: u32,
    /// What each client's arrays may take, such as 8GiB [default: half of this node's memory]
    #[arg(long, value_name = "SIZE")]
    max_memory: Option<ByteSize>,
    /// How long one compile may take
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    pub(crate) max_compile_time: u64,
    /// How long one launch may take
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    pub(crate) max_run_time: u64,
    /// How long clients get to finish after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    pub(crate) drain_time: u64,
}

fn resolve(address: &str) -> Result<SocketAddr> {
    address.to_socket_addrs()?.min().context("the name has no address")
}

impl Options {
    /// The bytes that one client's buffers may take.
    pub(crate) fn quota(&self) -> u64 {
        // SAFETY: the calls have no conditions.
        let physical =
            || unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) as u64 * libc::sysconf(libc::_SC_PAGESIZE) as u64 };
        self.max_memory.map_or_else(|| physical() / 2, |size| size.as_u64())
    }

    pub(crate) fn server(&self) -> Result<Server> {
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
