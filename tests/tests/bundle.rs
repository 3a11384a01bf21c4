//! Ahead-of-time bundles.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use fxla_tests::{Outcome, Program, checkout, finish};

const SOURCE: &str = "use fxla\nreal(8), allocatable :: x(:)\nx = [(i, i=1,8 + command_argument_count())]\n\
    !$omp target teams workdistribute\nx = 2*irfft(rfft(x), size(x)) + 1\n!$omp end target teams workdistribute\n\
    print *, nint(x(8))\nend\n";

fn bundle(program: &Program, device: &str, arguments: &str) -> Outcome {
    let mut command = program.sandbox.fxla();
    finish(
        command
            .arg("bundle")
            .args(arguments.split(' '))
            .env("OMP_TARGET_OFFLOAD", "mandatory")
            .env("FXLA_DEVICE", device),
    )
}

fn bundled() -> Program {
    let program = Program::from_text(SOURCE, &[]);
    assert_eq!(bundle(&program, "cpu", "-- ./program").success().stdout, " 17\n");
    program
}

/// The cache is empty, and cannot be written even by root.
fn run(program: &Program, setting: (&str, &str)) -> fxla_tests::Run {
    let run = program.run(&[("FXLA_CACHE_DIR", "/proc/self/fdinfo"), ("FXLA_DEVICE", "cpu"), setting]);
    assert_eq!(run.stdout, " 17\n");
    run
}

#[track_caller]
fn assert_passed_over(program: &Program, setting: (&str, &str), cause: &str) {
    let run = run(program, setting);
    assert!(run.stderr.lines().count() == 1 && run.stderr.contains(cause), "{}", run.stderr);
}

#[test]
fn with_a_bundle_a_run_compiles_nothing() {
    let program = bundled();
    bundle(&program, "cpu-discrete", "--add -- ./program").success();
    for device in ["cpu", "cpu-discrete"] {
        let run = run(&program, ("FXLA_DEVICE", device));
        assert_eq!((run.stderr.as_str(), run.compiled_lines.len()), ("", 0));
    }
    let without = run(&program, ("FXLA_BUNDLE", ""));
    assert_eq!((without.stderr.as_str(), without.compiled_lines.len()), ("", 1));
    fs::rename(program.sandbox.path("program.fxla"), program.sandbox.path("é l'autre")).unwrap();
    assert!(run(&program, ("FXLA_BUNDLE", "é l'autre")).compiled_lines.is_empty());
}

#[test]
fn a_trial_may_have_a_warm_cache_and_go_through_a_link() {
    let program = Program::from_text(SOURCE, &[]);
    program.run(&[("FXLA_DEVICE", "cpu")]);
    std::os::unix::fs::symlink("program", program.sandbox.path("link")).unwrap();
    bundle(&program, "cpu", "-- ./link").success();
    assert!(run(&program, ("FXLA_DEVICE", "cpu")).compiled_lines.is_empty());
}

#[test]
fn trials_that_overlap_both_add_to_it() {
    let program = Program::from_text(SOURCE, &[]);
    std::thread::scope(|scope| {
        for device in ["cpu", "cpu-discrete"] {
            scope.spawn(|| bundle(&program, device, "--add -- ./program").success());
        }
    });
    ["cpu", "cpu-discrete"]
        .into_iter()
        .for_each(|device| assert_eq!(run(&program, ("FXLA_DEVICE", device)).stderr, ""));
}

#[test]
fn one_that_does_not_fit_is_passed_over_with_one_line() {
    let program = bundled();
    assert_passed_over(&program, ("XLA_FLAGS", "--xla_cpu_max_isa=SSE4_2"), "made for another XLA_FLAGS");
    assert_passed_over(&program, ("FXLA_BUNDLE", "missing"), "No such file");
    assert_passed_over(&program, ("FXLA_BUNDLE", "program.f90"), "not a bundle");
    let other = finish(program.command(&[("FXLA_DEVICE", "cpu")]).arg("longer")).success();
    assert!(other.stderr.contains("lacks an executable"), "{}", other.stderr);

    let (path, mut plugin) =
        (program.sandbox.path("program.fxla"), fs::read(fxla_tests::staged("lib/fxla/xla_cpu_pjrt.so")).unwrap());
    plugin.push(0);
    let plugin = program.sandbox.write("other_cpu.so", plugin);
    assert_passed_over(&program, ("FXLA_DEVICE", plugin.to_str().unwrap()), "made for another plugin");

    let whole = fs::read(&path).unwrap();
    let newer = [&whole[..4], &[9], &whole[5..]].concat();
    for (contents, cause) in [(&whole[..whole.len() - 1], "damaged"), (&newer[..], "its format is 9")] {
        fs::write(&path, contents).unwrap();
        assert_passed_over(&program, ("FXLA_DEVICE", "cpu"), cause);
    }
}

#[test]
fn one_that_others_can_write_is_neither_made_nor_loaded_nor_added_to() {
    let program = Program::from_text(SOURCE, &[]);
    let script = r#"umask 002 && exec "$0" bundle -o program.fxla -- sh -c 'stat -c %a "$FXLA_RECORD_DIR"; ./program'"#;
    let mut shell = program.sandbox.command("sh");
    shell.args(["-c", script]).arg(fxla_tests::staged("bin/fxla"));
    assert_eq!(
        finish(shell.env("OMP_TARGET_OFFLOAD", "mandatory").env("FXLA_DEVICE", "cpu")).success().stdout,
        "700\n 17\n"
    );
    assert!(run(&program, ("FXLA_DEVICE", "cpu")).compiled_lines.is_empty());
    for mode in [0o664, 0o646] {
        fs::set_permissions(program.sandbox.path("program.fxla"), fs::Permissions::from_mode(mode)).unwrap();
        assert_passed_over(&program, ("FXLA_DEVICE", "cpu"), "another user could have written it");
        bundle(&program, "cpu", "--add -- ./program").failure("another user could have written it");
    }
}

#[test]
fn a_trial_that_fails_loses_nothing() {
    let program = bundled();
    let files = || ["program", "program.fxla"].map(|name| fs::read(program.sandbox.path(name)).unwrap());
    let before = files();
    bundle(&program, "cpu", "-o program.fxla -- false").failure("no bundle was written");
    bundle(&program, "cpu", "-o program.fxla -- true").failure("used no executable");
    bundle(&program, "cpu", "-o program -- ./program").failure("not a bundle");
    assert!(files() == before);
}

#[test]
fn a_bundle_of_format_1_opens() {
    let mut command = fxla_tests::Sandbox::default().fxla();
    let listed = finish(command.current_dir(checkout("fixtures/released")).args(["bundle", "--list", "bundle1.fxla"]));
    assert_eq!(listed.success().stdout, fs::read_to_string(checkout("fixtures/released/bundle1.out")).unwrap());
}
