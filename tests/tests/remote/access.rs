//! Who may use a daemon.

use std::os::unix::fs::PermissionsExt;

use fxla_tests::{Sandbox, finish};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::daemon::{Daemon, SUM};
use crate::requests::channel;

#[test]
fn a_daemon_makes_a_private_token_and_wants_it() {
    let daemon = Daemon::start(&[]);
    assert_eq!(daemon.sandbox.path("token").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    finish(daemon.client("sum").env_remove("FXLA_TOKEN_FILE")).failure("set FXLA_TOKEN_FILE");
    daemon.sandbox.write("wrong", "guess\n");
    finish(daemon.client("sum").env("FXLA_TOKEN_FILE", "wrong")).failure("refused the token");

    let native =
        finish(daemon.client("sum").env("FXLA_TOKEN_FILE", "wrong").env_remove("OMP_TARGET_OFFLOAD")).success();
    assert_eq!((native.stdout.as_str(), native.stderr.matches("warning").count()), (SUM, 1), "{}", native.stderr);
    assert_eq!(daemon.counts().sessions, 0);

    let token = std::fs::read_to_string(daemon.token_file()).unwrap();
    daemon.sandbox.write("copie é", token.replace('\n', "\r\n"));
    finish(daemon.client("sum").env("FXLA_TOKEN_FILE", "copie é")).success();
}

#[tokio::test]
async fn only_health_is_told_without_a_token() {
    let daemon = Daemon::start(&[]);
    let health = HealthClient::new(channel(&daemon).await).check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(health.into_inner().status(), ServingStatus::Serving);
    let mut client = fxla_remote::wire::device_client::DeviceClient::new(channel(&daemon).await);
    assert_eq!(client.status(fxla_remote::wire::Nothing {}).await.unwrap_err().code(), tonic::Code::Unauthenticated);
    assert_eq!(client.session(tokio_stream::empty()).await.unwrap_err().code(), tonic::Code::Unauthenticated);
}

#[test]
fn nothing_goes_beyond_loopback_in_the_clear() {
    let daemon = Daemon::start(&[]);
    finish(daemon.sandbox.fxla().args(["serve", "--listen", "0.0.0.0:0", "--token-file", "token"]))
        .failure("needs TLS");
    // Without the guard, this address would reach the test's own daemon.
    finish(daemon.client("sum").env("FXLA_DEVICE", format!("grpc://0.0.0.0:{}", daemon.port))).failure("in the clear");
    assert_eq!(daemon.counts().sessions, 0);
}

#[test]
fn tls_works_with_a_certificate_that_the_client_trusts() {
    let sandbox = Sandbox::default();
    let [node, stranger] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    sandbox.write("node.pem", node.cert.pem());
    sandbox.write("node.key", node.signing_key.serialize_pem());
    sandbox.write("stranger.pem", stranger.cert.pem());
    let daemon = Daemon::start_in(sandbox, &["--tls-cert", "node.pem", "--tls-key", "node.key"], &[]);
    let url = daemon.url().replace("grpc", "grpcs");
    assert_eq!(
        finish(daemon.client("sum").env("FXLA_DEVICE", &url).env("FXLA_CA_FILE", "node.pem")).success().stdout,
        SUM
    );
    finish(daemon.client("sum").env("FXLA_DEVICE", &url).env("FXLA_CA_FILE", "stranger.pem")).failure("certificate");
    finish(&mut daemon.client("sum")).failure(&daemon.url());
}

/// A daemon with the certificate and key that `make` leaves in `node.pem` and `node.key`, and a run that trusts one.
fn run_with_certificate(make: impl Fn(&Sandbox), trusted: &str) -> fxla_tests::Outcome {
    let sandbox = Sandbox::default();
    make(&sandbox);
    let daemon = Daemon::start_in(sandbox, &["--tls-cert", "node.pem", "--tls-key", "node.key"], &[]);
    finish(daemon.client("sum").env("FXLA_DEVICE", daemon.url().replace("grpc", "grpcs")).env("FXLA_CA_FILE", trusted))
}

#[test]
fn a_certificate_from_plain_openssl_serves_the_hosts_that_it_lists() {
    let openssl = |extension: &'static str| {
        move |sandbox: &Sandbox| {
            for name in ["node", "stranger"] {
                let words = format!("req -x509 -nodes -subj /CN=node -keyout {name}.key -out {name}.pem {extension}");
                finish(sandbox.command("openssl").args(words.split_whitespace())).success();
            }
        }
    };
    for extension in ["", "-addext subjectAltName=IP:127.0.0.1"] {
        assert_eq!(run_with_certificate(openssl(extension), "node.pem").success().stdout, SUM);
    }
    run_with_certificate(openssl(""), "stranger.pem").failure("UnknownIssuer");
    run_with_certificate(openssl("-addext subjectAltName=DNS:other.invalid"), "node.pem").failure("not valid for");
}

#[test]
fn a_trusted_certificate_still_expires() {
    let expired = |sandbox: &Sandbox| {
        let mut parameters = rcgen::CertificateParams::default();
        parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        parameters.not_after = rcgen::date_time_ymd(2000, 1, 1);
        let key = rcgen::KeyPair::generate().unwrap();
        sandbox.write("node.pem", parameters.self_signed(&key).unwrap().pem());
        sandbox.write("node.key", key.serialize_pem());
    };
    run_with_certificate(expired, "node.pem").failure("expired");
}
