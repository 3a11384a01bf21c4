//! What the program's surroundings must not change: its threads' order, its limits and the user's `XLA_FLAGS`.

use fxla_tests::{Outcome, Program, checkout, finish};

const SOURCE: &str = "real :: x(5) = 0
do i = 1, 200
  !$omp target teams workdistribute
  x = x + 1
  !$omp end target teams workdistribute
end do
print *, nint(sum(x))
end
";
const ANSWER: &str = " 1000\n";

#[test]
fn the_bits_do_not_depend_on_which_thread_calls_first() {
    let program = Program::from_file(&checkout("fixtures/placement/turns.f90"), &["-O2"]);
    for device in ["cpu", "cpu-discrete"] {
        let run = |arguments: &[&str]| {
            let settings = [("OMP_TARGET_OFFLOAD", "default"), ("FXLA_DEVICE", device), ("FXLA_PROFILE", "1")];
            finish(program.command(&settings).args(arguments)).success()
        };
        let Outcome { stdout, stderr, .. } = run(&["01010101"]);
        assert!(
            stderr.contains("compiled for") && stderr.contains("had not yet done enough") == (device == "cpu"),
            "{stderr}"
        );
        assert_eq!(run(&["01010101", "backwards"]).stdout, stdout);
        assert_eq!(run(&["00000111"]).stdout, stdout);
    }
}

#[test]
fn a_file_size_limit_costs_only_the_files() {
    let program = Program::from_text(SOURCE, &[]);
    let run = |redirection: &str, setting: (&str, &str)| {
        let mut shell = program.sandbox.command("sh");
        // Two blocks hold the file that libomp makes as it starts, and nothing of fxla's.
        shell.args(["-c", &format!("ulimit -f 2 && exec ./program {redirection}")]);
        finish(shell.env("OMP_TARGET_OFFLOAD", "mandatory").envs([setting]))
    };
    let quiet = run("", ("XLA_FLAGS", "--xla_dump_to=dump")).success();
    assert_eq!((&*quiet.stdout, &*quiet.stderr), (ANSWER, ""));
    let traced = run("", ("FXLA_PROFILE", "trace.json")).success();
    assert!(traced.stdout == ANSWER && traced.stderr.contains("the trace is incomplete"), "{traced:?}");
    program.sandbox.write("log", [0; 4096]);
    assert_eq!(run("2>>log", ("FXLA_PROFILE", "1")).success().stdout, ANSWER);
    run("", ("FXLA_RECORD_DIR", ".")).failure("cannot record an executable");
}

#[test]
fn flags_that_xla_does_not_know_are_left_out() {
    let program = Program::from_text(SOURCE, &[]);
    let dump = "--xla_dump_to='dump' --xla_dump_hlo_as_text";
    let for_gpus = format!("--xla_gpu_not_yet=1 {dump} --xla_gpu_enable_command_buffer=NOT_YET");
    let run = program.run(&[("XLA_FLAGS", &for_gpus), ("FXLA_DEVICE", "cpu")]);
    assert_eq!((&*run.stdout, &*run.stderr, run.compiled_lines.len()), (ANSWER, "", 1));

    program.sandbox.write("flags", format!("--xla_not_yet=\"a b\"\n{dump}\n--xla_dump_hlo"));
    let run = program.run(&[("XLA_FLAGS", "flags"), ("FXLA_DEVICE", "cpu")]);
    assert_eq!((&*run.stdout, run.stderr.lines().count(), run.compiled_lines.len()), (ANSWER, 1, 1));
    assert!(run.stderr.contains("ignoring --xla_not_yet=\"a b\" --xla_dump_hlo in XLA_FLAGS"), "{}", run.stderr);

    for setting in [" ", "no_such_file"] {
        assert_eq!(program.run(&[("XLA_FLAGS", setting)]).stdout, ANSWER);
    }
}
