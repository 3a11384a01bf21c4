//! `fxla setup`, against a package index on the loopback interface.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use fxla_tests::{Outcome, Sandbox, checkout, finish, staged};

/// The name and contents of the wheel that the build fetched.
fn cpu_wheel() -> (String, Vec<u8>) {
    let mut files = fs::read_dir(checkout("build/pjrt")).unwrap().map(Result::unwrap);
    let wheel = files.find(|file| file.path().extension().is_some_and(|kind| kind == "whl")).unwrap();
    (wheel.file_name().into_string().unwrap(), fs::read(wheel.path()).unwrap())
}

/// Serves an index whose page for the CPU plugin links to one file, and returns its address.
fn serve_index(name: String, contents: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}/simple/", listener.local_addr().unwrap());
    let page = format!("<a href=\"../../files/{name}#sha256=0\">{name}</a>");
    std::thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&client).lines().map(Result::unwrap);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let (status, body) = match request[0].split(' ').nth(1).unwrap() {
                "/simple/xla-cpu-pjrt/" => ("200 OK", page.as_bytes()),
                path if path == format!("/files/{name}") => ("200 OK", &contents[..]),
                _ => ("404 Not Found", &[][..]),
            };
            write!(client, "HTTP/1.0 {status}\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
            client.write_all(body).unwrap();
        }
    });
    address
}

fn setup(sandbox: &Sandbox, index: &str, plugin: &str) -> Outcome {
    finish(sandbox.fxla().args(["setup", plugin]).env("PIP_INDEX_URL", index).env("no_proxy", "127.0.0.1"))
}

#[test]
fn a_fetched_plugin_serves_an_install_that_has_none() {
    let sandbox = Sandbox::default();
    let lone = sandbox.path("fxla");
    finish(sandbox.command("cp").arg(staged("bin/fxla")).arg(&lone)).success();
    let doctor = || finish(sandbox.command(&lone).arg("doctor")).stdout;
    assert!(doctor().contains("no cpu plugin was found: run `fxla setup cpu`"));

    let (name, contents) = cpu_wheel();
    let index = serve_index(name, contents);
    assert!(setup(&sandbox, &index, "cpu").success().stdout.starts_with("cpu is now in"));
    // Every user can read all of it, and none but the owner write.
    let wrong_modes = || {
        let tests = "-perm /022 -o ! -perm -444 -o -type d ! -perm -111";
        finish(sandbox.command("find").arg("data/fxla/cpu").args(tests.split(' '))).success().stdout
    };
    assert_eq!(wrong_modes(), "");
    let report = doctor();
    let found = report.lines().find_map(|line| line.strip_prefix("ok       cpu")?.rsplit(", ").next());
    assert!(found.is_some_and(|path| Path::new(path).starts_with(sandbox.path("data"))), "{report}");
    fs::set_permissions(sandbox.path("data/fxla/cpu"), fs::Permissions::from_mode(0o700)).unwrap();
    assert!(setup(&sandbox, &index, "cpu").success().stdout.starts_with("cpu is already in"));
    assert_eq!(wrong_modes(), "");
}

#[test]
fn a_wheel_that_is_altered_or_absent_is_not_installed() {
    let sandbox = Sandbox::default();
    let index = serve_index(cpu_wheel().0, b"something else".to_vec());
    setup(&sandbox, &index, "cpu").failure("its SHA-256 is");
    setup(&sandbox, &index, "cuda12").failure("cannot fetch jax_cuda12_pjrt");
    setup(&sandbox, &serve_index("other.whl".into(), vec![]), "cpu").failure("the package index does not list it");
    assert!(!sandbox.path("data/fxla/cpu").exists());
}
