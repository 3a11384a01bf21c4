//! A daemon on a port of its own, for one test.

use std::fs::{self, File};
use std::process::{Child, Command, ExitStatus};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use fxla_remote::Address;
use fxla_remote::wire::Counts;
use fxla_tests::{Program, Sandbox, checkout, finish};
use serde_json::Value;

static CLIENT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let program = Program::from_file(&checkout("fixtures/remote/client.f90"), &["-O1"]);
    fs::read(program.sandbox.path("program")).unwrap()
});

/// What `client sum` prints.
pub const SUM: &str = "42000000.0\n";

pub struct Daemon {
    pub sandbox: Sandbox,
    pub process: Child,
    pub port: u16,
}

/// Polls, since what it waits for happens in another process.
#[track_caller]
pub fn eventually<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn signal(process: u32, signal: i32) {
    // SAFETY: the call has no conditions, and the process is this test's own.
    assert_eq!(unsafe { libc::kill(process as i32, signal) }, 0);
}

impl Daemon {
    pub fn start(options: &[&str]) -> Self {
        Self::start_in(Sandbox::default(), options, &[])
    }

    pub fn start_in(sandbox: Sandbox, options: &[&str], variables: &[(&str, &str)]) -> Self {
        // Another process makes the executable, so that no child of ours can be holding it open for writing.
        sandbox.write("client.bin", &*CLIENT);
        finish(sandbox.command("install").args(["client.bin", "client"])).success();
        let mut command = sandbox.fxla();
        command
            .args(["serve", "--listen", "127.0.0.1:0", "--token-file", "token"])
            .args(options)
            .envs(variables.iter().copied());
        let process = command.stderr(File::create(sandbox.path("log")).unwrap()).spawn().unwrap();
        let mut daemon = Self { sandbox, process, port: 0 };
        daemon.port =
            daemon.logged("listening")["address"].as_str().unwrap().rsplit_once(':').unwrap().1.parse().unwrap();
        daemon
    }

    pub fn log(&self, message: &str) -> Vec<Value> {
        let log = fs::read_to_string(self.sandbox.path("log")).unwrap();
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries.filter(|entry| entry["message"] == message).collect()
    }

    /// The last entry with this message, once there is one.
    pub fn logged(&self, message: &str) -> Value {
        eventually(message, || self.log(message).pop())
    }

    pub fn url(&self) -> String {
        format!("grpc://127.0.0.1:{}", self.port)
    }

    pub fn token_file(&self) -> String {
        self.sandbox.path("token").to_str().unwrap().to_owned()
    }

    pub fn address(&self) -> Address {
        Address { url: self.url(), token_file: Some(self.token_file().into()), ca_file: None }
    }

    pub fn counts(&self) -> Counts {
        self.address().status().unwrap()
    }

    /// `fixtures/remote/client.f90`, under mandatory placement.
    pub fn client(&self, mode: &str) -> Command {
        let mut command = self.sandbox.command(self.sandbox.path("client"));
        command.arg(mode).env("OMP_TARGET_OFFLOAD", "mandatory").env("FXLA_DEVICE", self.url());
        command.env("FXLA_TOKEN_FILE", self.token_file());
        command
    }

    #[track_caller]
    pub fn assert_serves(&self) {
        assert_eq!(finish(&mut self.client("sum")).success().stdout, SUM);
    }

    pub fn resident_kibibytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok()).unwrap()
    }

    /// Waits until every worker that was ever started is gone, and with it all that its client had.
    #[track_caller]
    pub fn assert_workers_go(&self) {
        let is_gone = |entry: &Value| {
            let status = fs::read_to_string(format!("/proc/{}/status", entry["worker"]));
            status.ok().is_none_or(|status| !status.contains("VmRSS"))
        };
        eventually("the workers to go", || self.log("session started").iter().all(is_gone).then_some(()));
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        eventually("the daemon to exit", || self.process.try_wait().unwrap())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        drop(self.process.kill());
        drop(self.process.wait());
    }
}
