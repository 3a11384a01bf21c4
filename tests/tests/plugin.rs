//! What the plugin does to the host code around kernels.

use std::fs;

use fxla_abi::report::{Part, Report};
use fxla_ir::Kernel;
use fxla_tests::{Program, Sandbox, assert_same_output, check_fixtures, checkout, finish, staged};

/// A subroutine with `declarations`, whose region is followed by `after`.
fn subroutine(declarations: &str, clauses: &str, statements: &str, after: &str) -> String {
    let directive = "target teams workdistribute";
    format!(
        "subroutine step(a, out)\nreal :: a(9), out\n{declarations}\n\
         !$omp {directive} {clauses}\n{statements}\n!$omp end {directive}\n{after}\nend\n"
    )
}

/// LLVM IR on stdout, and warnings on stderr.
fn compile(source: &str, flags: &[&str]) -> fxla_tests::Outcome {
    let sandbox = Sandbox::default();
    sandbox.write("step.f90", source);
    finish(sandbox.fxla_flang().args(["-fopenmp", "-S", "-emit-llvm", "step.f90", "-o", "-"]).args(flags)).success()
}

#[test]
fn openmp_semantics_hold_on_xla() {
    check_fixtures("host", &["-O2"], &[]);
}

#[test]
fn openmp_semantics_hold_in_the_native_copy() {
    let files = fs::read_dir(checkout("fixtures/host")).unwrap().map(|file| file.unwrap().path());
    for source in files.filter(|file| file.extension().unwrap() == "f90") {
        let expected = fs::read_to_string(source.with_extension("out")).unwrap();
        for level in ["-O0", "-O3"] {
            let run = Program::from_file(&source, &[level, "-g"]).run(&[("OMP_TARGET_OFFLOAD", "disabled")]);
            assert_eq!(run.stdout, expected, "{} at {level}", source.display());
        }
    }
}

#[test]
fn cshift_is_right_at_every_level() {
    for level in ["-O0", "-O3"] {
        let program = Program::from_file(&checkout("fixtures/cshift_forms.f90"), &[level]);
        assert_same_output(&program.run(&[]).stdout, &program.serial_output(), 0.0);
    }
}

#[test]
fn a_false_if_clause_stays_on_the_host() {
    let region = subroutine("", "if(out > 0)", "a = a + 1", "");
    let main = "real :: a(9) = 0, out\nout = command_argument_count()\ncall step(a, out)\nprint *, nint(sum(a))\nend\n";
    let run = Program::from_text(&(region + main), &["-O2"]).run(&[]);
    assert_eq!((run.stdout.trim(), run.compiled_lines.len()), ("9", 0));
}

#[test]
fn an_array_statement_that_stays_native_stops_a_mandatory_run() {
    let region = subroutine("character(2) :: c(2) = ['ab', 'cd']", "", "a = 1\nc = c(2:1:-1)", "print *, c");
    let program = Program::from_text(&(region + "real :: a(9), out\ncall step(a, out)\nend\n"), &[]);
    finish(&mut program.command(&[])).failure("program.f90:6");
    assert_eq!(program.run(&[("OMP_TARGET_OFFLOAD", "default")]).stdout.trim(), "cdab");
}

#[test]
fn a_lost_result_is_reported_with_its_cure() {
    let lost = [
        ("s = sum(a)", "print *, s", "step.f90:5:1", "map(from: s)"),
        ("s = s + sum(a)", "", "step.f90:5:1", "map(tofrom: s)"),
        ("a = 2*a\ns = sum(a)\na = a/s", "out = s", "step.f90:6:1", "map(from: s)"),
        ("out = sum(a)\na = a/out", "", "step.f90:5:1", "map(from: out)"),
        ("z = sum(a)", "print *, z", "step.f90:5:1", "map(from: z)"),
    ];
    for (statements, after, place, cure) in lost {
        let warning = compile(&subroutine("real :: s; complex(8) :: z", "", statements, after), &[]).stderr;
        assert!(warning.contains(&format!("{place}: warning: ")) && warning.contains(cure), "{statements}: {warning}");
        assert_eq!(warning.lines().count(), 1);
    }
}

#[test]
fn temporaries_and_mapped_results_get_no_warning() {
    let temporary = "s = sum(a)\na = a/s";
    let again = format!("!$omp target teams workdistribute\n{temporary}\n!$omp end target teams workdistribute");
    let fine = [
        ("", temporary, ""),
        ("", temporary, "s = 1\nout = s"),
        ("", temporary, again.as_str()),
        ("map(from: s)", "s = sum(a)", "out = s"),
        ("defaultmap(tofrom: scalar)", "s = sum(a)", "out = s"),
        ("firstprivate(s)", temporary, "out = s"),
    ];
    for (clauses, statements, after) in fine {
        assert_eq!(compile(&subroutine("real :: s", clauses, statements, after), &[]).stderr, "", "{clauses} {after}");
    }
}

#[test]
fn the_native_copy_needs_no_temporary_and_no_offload_library() {
    let source = subroutine("real :: b(9)\nb = out", "", "a = a + 2*b(9:1:-1)", "");
    let code = compile(&source, &["-O2"]).stdout;
    assert!(code.contains("@fxla_run"));
    for unwanted in ["@malloc", "__tgt_", "__kmpc_", "_FortranAAssign"] {
        assert!(!code.contains(unwanted), "{unwanted} in {code}");
    }
}

#[test]
fn kernels_follow_fp_contract() {
    let sandbox = Sandbox::default();
    sandbox.write("step.f90", subroutine("", "", "a = a*a + out", ""));
    for (flag, contract) in [("-ffp-contract=fast", true), ("-ffp-contract=off", false)] {
        let mut flang = sandbox.command(fxla_tests::FLANG);
        flang.args(["-fc1", "-fopenmp", flag, "-load"]).arg(staged("lib/fxla/libfxla_plugin.so"));
        finish(flang.args(["-plugin", "fxla-report", "step.f90", "-o", "report.json"])).success();
        let report: Report = serde_json::from_slice(&fs::read(sandbox.path("report.json")).unwrap()).unwrap();
        let [region] = &report.regions[..] else { panic!("{report:?}") };
        let [Part::Lifted { lines, kernel }] = &region.parts[..] else { panic!("{report:?}") };
        assert_eq!((region.line, region.procedure.as_str(), &lines[..]), (4, "step", &[5][..]));
        assert_eq!(Kernel::decode(kernel).unwrap().contract, contract);
    }
}

#[test]
fn a_character_may_be_private_on_only_some_targets() {
    let region = |clause, word| format!("!$omp target {clause}\nword = '{word}'\n!$omp end target\nprint *, word\n");
    let source = format!("character(3) :: word = 'old'\n{}{}end\n", region("private(word)", "own"), region("", "new"));
    assert_eq!(Program::from_text(&source, &[]).run(&[]).stdout, " old\n new\n");
}
