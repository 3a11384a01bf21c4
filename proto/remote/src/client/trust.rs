//! Which daemons' certificates a client accepts.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// The web's rules, and one more: a daemon may show a trusted certificate itself. `openssl req -x509` marks its
/// certificates as authorities, which those rules refuse from a server, and by default lists no host in them.
#[derive(Debug)]
pub(super) struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    web: Arc<WebPkiServerVerifier>,
}

impl Trust {
    /// The certificates in a PEM file, else the system's.
    pub fn new(file: Option<&Path>) -> Result<Self> {
        let certificates = match file {
            Some(path) => CertificateDer::pem_file_iter(path)
                .and_then(Iterator::collect)
                .with_context(|| format!("cannot read {}", path.display()))?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        #[expect(deprecated, reason = "that concerns key exchange, and a verifier only checks signatures")]
        let provider = rustls::crypto::ring::default_provider();
        let web = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.into()).build();
        let source = file.map_or("the system".into(), |path| path.display().to_string());
        Ok(Self { certificates, web: web.with_context(|| format!("{source} has no certificate to trust"))? })
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.web.verify_server_cert(shown, intermediates, host, ocsp_response, now) {
            // The dates are checked before this.
            Err(Error::InvalidCertificate(CertificateError::Other(cause)))
                if matches!(cause.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) =>
            {
                if !self.certificates.contains(shown) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
                match verify_server_name(&ParsedCertificate::try_from(shown)?, host) {
                    // An authority that lists no host could sign for any.
                    Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. }))
                        if presented.is_empty() => {}
                    outcome => outcome?,
                }
                Ok(ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.web.verify_tls12_signature(message, shown, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.web.verify_tls13_signature(message, shown, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.web.supported_verify_schemes()
    }
}
