//! Either side dies, hangs or passes a limit.

use std::io::Write;
use std::process::{Child, Stdio};

use fxla_tests::finish;

use crate::daemon::{Daemon, SUM, eventually, signal};

fn spawn(daemon: &Daemon, mode: &str) -> Child {
    daemon.client(mode).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// A client that has a result on the daemon, and waits for a line.
fn paused(daemon: &Daemon) -> Child {
    let client = spawn(daemon, "pause");
    eventually("a launch", || (daemon.counts().launches > 0).then_some(()));
    client
}

/// A client in the middle of an upload.
fn copying(daemon: &Daemon) -> Child {
    let client = spawn(daemon, "copies");
    eventually("an upload", || (!daemon.counts().bytes_in.is_multiple_of(160_000_000)).then_some(()));
    client
}

#[track_caller]
fn assert_stops(mut client: Child, cause: &str) {
    drop(writeln!(client.stdin.take().unwrap()));
    let output = client.wait_with_output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && message.contains(cause), "{}: {message}", output.status);
    assert!(output.stdout.is_empty());
}

#[test]
fn an_array_over_the_quota_stays_on_the_host() {
    let daemon = Daemon::start(&["--max-memory", "10MB"]);
    finish(&mut daemon.client("sum")).failure("cannot hold a (16000000 bytes)");
    let native = finish(daemon.client("sum").env_remove("OMP_TARGET_OFFLOAD")).success();
    assert!(native.stdout == SUM && native.stderr.contains("--max-memory"), "{native:?}");
}

#[test]
fn an_endless_kernel_costs_other_clients_nothing() {
    let daemon = Daemon::start(&["--max-run-time", "7"]);
    let endless = spawn(&daemon, "endless");
    daemon.assert_serves();
    assert_stops(endless, "a kernel took more than 7 s");
    daemon.assert_workers_go();
}

#[test]
fn a_compile_has_a_time_limit() {
    let daemon = Daemon::start(&["--max-compile-time", "1"]);
    let mut client = paused_before_compile(&daemon);
    client.wait().unwrap();
    assert!(daemon.logged("session ended")["cause"].as_str().unwrap().contains("--max-compile-time"));
}

/// Stops the worker once it has the array, so that the compile that follows never ends.
fn paused_before_compile(daemon: &Daemon) -> Child {
    let mut client = spawn(daemon, "wait");
    let worker = daemon.logged("session started")["worker"].as_u64().unwrap() as u32;
    eventually("the upload", || daemon.sandbox.path("mapped").exists().then_some(()));
    signal(worker, libc::SIGSTOP);
    writeln!(client.stdin.take().unwrap()).unwrap();
    client
}

#[test]
fn a_client_that_is_killed_frees_all_that_it_had() {
    let daemon = Daemon::start(&[]);
    let mut endless = spawn(&daemon, "endless");
    eventually("a compile", || (daemon.counts().compiles > 0).then_some(()));
    endless.kill().unwrap();
    endless.wait().unwrap();
    daemon.assert_workers_go();

    let daemon = Daemon::start(&[]);
    let mut client = copying(&daemon);
    client.kill().unwrap();
    client.wait().unwrap();
    daemon.assert_workers_go();
    daemon.assert_serves();
}

#[test]
fn a_worker_that_crashes_takes_only_its_own_client() {
    let daemon = Daemon::start(&[]);
    let client = paused(&daemon);
    signal(daemon.logged("session started")["worker"].as_u64().unwrap() as u32, libc::SIGABRT);
    assert_stops(client, "has died");
    daemon.assert_serves();
}

#[test]
fn a_daemon_that_is_killed_stops_its_clients_and_its_workers() {
    let mut daemon = Daemon::start(&[]);
    let client = copying(&daemon);
    daemon.process.kill().unwrap();
    assert_stops(client, &daemon.url());
    daemon.assert_workers_go();
}

#[test]
fn a_daemon_that_hangs_is_noticed_and_nothing_stale_is_printed() {
    let daemon = Daemon::start(&[]);
    let client = paused(&daemon);
    signal(daemon.process.id(), libc::SIGSTOP);
    assert_stops(client, "has not answered");
}

#[test]
fn sigterm_lets_present_clients_finish() {
    let mut daemon = Daemon::start(&[]);
    let mut client = paused(&daemon);
    signal(daemon.process.id(), libc::SIGTERM);
    daemon.logged("draining");
    finish(&mut daemon.client("sum")).failure("shutting down");
    writeln!(client.stdin.take().unwrap()).unwrap();
    assert_eq!(client.wait_with_output().unwrap().stdout, b"6000000.0\n");
    assert!(daemon.exit_status().success());
}
