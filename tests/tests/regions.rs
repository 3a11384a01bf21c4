//! Which regions are accepted, how they run, and what the compiler says about them.

use std::fs;

use fxla_tests::{Outcome, Program, Sandbox, check_fixtures, checkout, finish};
use serde_json::{Value, json};

fn fixture(name: &str, flags: &[&str]) -> Program {
    Program::from_file(&checkout("fixtures/regions").join(name), flags)
}

/// A region whose statements start on line 7.
fn region(statements: &str) -> String {
    format!(
        "subroutine step(a, b, wide, n)\ninteger :: n, i\nreal :: a(n), b(n), total\nreal(10) :: wide(n)\n\
         real, external :: noisy\n!$omp teams workdistribute\n{statements}\n!$omp end teams workdistribute\n9 end\n"
    )
}

fn compile(source: &str, flags: &[&str]) -> Outcome {
    let sandbox = Sandbox::default();
    sandbox.write("step.f90", source);
    sandbox.write("noisy.inc", "a = b\nprint *, a\n");
    let outcome = finish(sandbox.fxla_flang().args(["-fopenmp", "step.f90"]).args(flags));
    Outcome { stderr: outcome.stderr.replace(sandbox.path("").to_str().unwrap(), ""), ..outcome }
}

#[test]
fn regions_that_flang_refuses_run_on_xla() {
    check_fixtures("conformance/language", &["-O2"], &[]);
}

#[test]
fn extensions_give_the_serial_answer_however_the_file_is_saved() {
    let clean = fixture("extensions.F90", &["-O2"]);
    let expected = clean.serial_output();
    assert_eq!(clean.run(&[("OMP_TARGET_OFFLOAD", "default")]).stdout, expected);

    let text = fs::read_to_string(checkout("fixtures/regions/extensions.F90")).unwrap();
    let sandbox = Sandbox::default();
    sandbox.write("corps é.inc", text.replace("  ", "\t").replace('\n', "\r\n"));
    let source = sandbox.write("main.F90", "#include \"corps é.inc\"\n");
    assert_eq!(Program::from_file(&source, &["-g"]).run(&[("OMP_TARGET_OFFLOAD", "default")]).stdout, expected);
}

#[test]
fn what_can_never_be_right_in_a_region_is_an_error_on_its_line() {
    let cases = [
        ("print *, a", "step.f90:8:1: error: A WORKDISTRIBUTE region may hold only"),
        ("stop", "step.f90:8:1: error: A WORKDISTRIBUTE region may hold only"),
        ("goto 9", "step.f90:8:1: error:"),
        ("block\nread *, a\nend block", "step.f90:9:1: error: A WORKDISTRIBUTE region may hold only"),
        ("do i = 1, n\na(i) = 0\nend do", "step.f90:8:1: error: A WORKDISTRIBUTE region may hold only"),
        ("a = b + noisy(1)", "step.f90:8:1: error: Impure procedure 'noisy'"),
        ("call random_number(a)", "step.f90:8:1: error: Impure procedure 'random_number'"),
        ("include 'noisy.inc'", "noisy.inc:2:1: error: A WORKDISTRIBUTE region may hold only"),
    ];
    for (statement, message) in cases {
        for action in ["-c", "-fsyntax-only"] {
            compile(&region(&format!("a = b\n{statement}")), &[action]).failure(message);
        }
    }
    compile(&region("where (a > 0) a = b"), &["-fsyntax-only"]).success();
    compile("real :: a(2)\n!$omp workdistribute\na = 0\n!$omp end workdistribute\nend\n", &["-c"]).failure("TEAMS");
}

#[test]
fn each_workshare_statement_runs_once() {
    for level in ["-O0", "-O2"] {
        let program = fixture("workshare_forms.f90", &[level]);
        let expected = program.assert_matches_serial(&[("OMP_NUM_THREADS", "4")], 0.0).stdout;
        for threads in ["1", "4"] {
            let run = program.run(&[("OMP_TARGET_OFFLOAD", "disabled"), ("OMP_NUM_THREADS", threads)]);
            assert_eq!(run.stdout, expected, "{level} on {threads} threads");
        }
    }
}

#[test]
fn a_parallel_workshare_launches_outside_its_team_and_keeps_a_threaded_copy() {
    let source = region("a = a + sin(b)").replace("teams workdistribute", "parallel workshare");
    let code = compile(&source, &["-O2", "-S", "-emit-llvm", "-o", "-"]).success().stdout;
    let function = |callee: &str| code.split("\ndefine ").find(|body| body.contains(callee)).unwrap().lines().next();
    assert!(function(" @fxla_run(ptr nonnull").unwrap().contains("@step_("));
    assert!(function("call void @__kmpc_for_static_init").unwrap().contains("omp_par"));
}

#[test]
fn an_absent_argument_stays_absent_in_the_native_copy() {
    let run = fixture("absent_arguments.f90", &["-O0"]).run(&[("OMP_TARGET_OFFLOAD", "disabled")]);
    assert_eq!(run.stdout, " 1 3 4 5 6\n 10 4 5 6 7\n");
}

#[test]
fn products_are_rounded_when_contraction_is_off() {
    for device in ["cpu", "cpu-discrete"] {
        let run = fixture("contraction.f90", &["-O2", "-ffp-contract=off"]).run(&[("FXLA_DEVICE", device)]);
        assert_eq!(run.stdout, "0 0 0 0 0 0 0 0 0\n", "on {device}");
        assert!(!run.compiled_lines.is_empty());
    }
}

#[test]
fn fast_math_programs_run_on_xla() {
    check_fixtures("conformance/workshare", &["-O3", "-ffast-math"], &[]);
    let program =
        Program::from_file(&checkout("fixtures/conformance/language/where_in_workdistribute.f90"), &["-Ofast"]);
    program.assert_matches_serial(&[], 0.0);
}

const MIXED: &str = "a = a + b\ntotal = sum(a)\nwide = wide*b\nb = a/total";

#[test]
fn remarks_are_printed_for_the_flag_that_asks() {
    let remarks = |flag| compile(&region(MIXED), &["-c", flag]).success().stderr;
    assert_eq!(
        remarks("-Rpass=fxla"),
        "step.f90:7:1: remark: lifted into kernel 1; reads a, b; writes a [-Rpass=fxla]\n\
         step.f90:8:1: remark: lifted into kernel 1; reads a; writes total [-Rpass=fxla]\n\
         step.f90:10:1: remark: lifted into kernel 2; reads a, total; writes b [-Rpass=fxla]\n"
    );
    let missed = remarks("-Rpass-missed=fxla");
    assert!(missed.starts_with("step.f90:9:1: remark: not lifted: "), "{missed}");
    assert!(missed.ends_with("; reads b, wide; writes wide [-Rpass-missed=fxla]\n"), "{missed}");
    assert_eq!(remarks("-Rpass=inline"), "");
}

#[test]
fn explain_describes_each_region_and_statement() {
    let sandbox = Sandbox::default();
    sandbox.write("step.f90", region(MIXED));
    let text = finish(sandbox.fxla().args(["explain", "step.f90"])).success().stdout;
    assert!(
        text.contains("step.f90:6:7: remark: workdistribute region in 'step': 3 of 4 statements lifted\n"),
        "{text}"
    );
    assert_eq!(text.lines().count(), 5);

    let output = finish(sandbox.fxla().args(["explain", "step.f90", "--json"])).success().stdout;
    let region = &serde_json::from_str::<Value>(&output).unwrap()["regions"][0];
    assert_eq!(region["writes"], json!(["a", "b", "total", "wide"]));
    let statuses: Vec<_> = region["statements"].as_array().unwrap().iter().map(|s| s["status"].clone()).collect();
    assert_eq!(statuses, ["lifted", "lifted", "native", "lifted"]);
    assert!(region["statements"][2]["reason"].is_string());

    sandbox.write("bad.f90", "a = (\nend\n");
    finish(sandbox.fxla().args(["explain", "bad.f90"])).failure("bad.f90:1:");
    finish(sandbox.fxla().args(["explain", "absent.f90"])).failure("absent.f90: no such file");
}

#[test]
fn a_repeated_call_sees_whatever_has_changed_since_the_last() {
    fixture("repeated_calls.f90", &["-O1"]).assert_matches_serial(&[("FXLA_DEVICE", "cpu")], 0.0);
}

#[test]
fn the_native_copy_gives_the_serial_answer_on_any_number_of_threads() {
    let optimised = ["shared_statements.f90", "shared_reductions.f90", "collapsed_loops.f90"].map(|name| (name, "-O1"));
    // Once optimised, flang's own code takes dummy arguments to be apart.
    for (name, level) in optimised.into_iter().chain([("shared_components.f90", "-O0")]) {
        let program = fixture(name, &[level]);
        let expected = program.serial_output();
        for threads in ["1", "3"] {
            let run = program.run(&[("OMP_TARGET_OFFLOAD", "disabled"), ("OMP_NUM_THREADS", threads)]);
            assert_eq!(run.stdout, expected, "{name} on {threads} threads");
        }
    }
}

#[test]
fn native_loops_are_threaded_and_vectorised() {
    let collapsed = "!$omp target teams distribute parallel do collapse(2)\n\
        do j = 2, n\ndo i = 2, n\na(i,j) = a(i,j) + b(i-1,j-1)\nend do\nend do";
    let array = "!$omp teams workdistribute\na(2:,2:) = a(2:,2:) + b(:n-1,:n-1)\n!$omp end teams workdistribute";
    let total = "!$omp teams workdistribute\nc = sum(a*b)\n!$omp end teams workdistribute\nprint *, c";
    for (code, operation) in [(collapsed, "store"), (array, "store"), (total, "fadd reassoc")] {
        let source = format!("subroutine step(a, b, n)\nreal :: a(n,n), b(n,n)\n{code}\nend\n");
        let llvm = compile(&source, &["-O2", "-S", "-emit-llvm", "-o", "-"]).success().stdout;
        let shared = llvm.split("\ndefine ").find(|body| body.contains("call void @__kmpc_for_static_init")).unwrap();
        assert!(
            shared.contains(&format!("{operation} <4 x float>")) && !shared.contains("call ptr @malloc"),
            "{shared}"
        );
    }
}

#[test]
fn an_array_that_updates_itself_is_shared_without_a_test_of_overlap() {
    let source = "subroutine step(a, b, n)\nreal :: a(n), b\n\
        !$omp teams workdistribute\na = 2*a + b\n!$omp end teams workdistribute\nend\n";
    let llvm = compile(source, &["-O2", "-S", "-emit-llvm", "-o", "-"]).success().stdout;
    let entry = llvm.split("\ndefine ").find(|body| body.contains("@__kmpc_fork_call(")).unwrap();
    assert!(!entry.contains("@fxla_may_clash") && !entry.contains("@__kmpc_global_thread_num"), "{entry}");
}

#[test]
fn a_small_loop_starts_no_team() {
    let lifted = "a(i) = 2*a(i)";
    let with_work_array = "w = a(i)\ndo k = 2, 4\nw(k) = w(k-1)*w(k)\nend do\na(i) = sum(w*w)";
    for body in [lifted, with_work_array] {
        let source = format!(
            "subroutine step(a)\nreal :: a(9), w(4)\n!$omp target teams distribute parallel do private(w)\n\
             do i = 1, 9\n{body}\nend do\nend\n"
        );
        let llvm = compile(&source, &["-O2", "-S", "-emit-llvm", "-o", "-"]).success().stdout;
        assert!(!llvm.contains("@__kmpc_fork_call(") && !llvm.contains("@__kmpc_serialized_parallel("), "{llvm}");
    }
}
