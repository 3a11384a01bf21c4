//! `fxla-flang` behaves as flang does, for people and for build tools.

use std::fs::{self, File};

use fxla_tests::{FLANG, Outcome, Sandbox, finish, staged};

const PLAIN: &str = "program plain\nprint '(i0)', 42\nend\n";
const REGION: &str = "program region
  integer :: a(100) = 1
  !$omp target teams workdistribute
  a = a + 2
  !$omp end target teams workdistribute
  print '(i0)', sum(a)
end
";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.write("plain.f90", PLAIN);
    sandbox.write("region.f90", REGION);
    sandbox
}

fn compile(sandbox: &Sandbox, line: &str) -> Outcome {
    finish(sandbox.fxla_flang().args(line.split_whitespace()))
}

#[track_caller]
fn compile_quietly(sandbox: &Sandbox, line: &str) -> String {
    let outcome = compile(sandbox, line).success();
    assert_eq!(outcome.stderr, "", "{line}");
    outcome.stdout
}

fn run(sandbox: &Sandbox) -> String {
    finish(sandbox.command(sandbox.path("a.out")).env("OMP_TARGET_OFFLOAD", "mandatory")).success().stdout
}

#[test]
fn answers_probes_and_mistakes_as_flang_does() {
    let sandbox = sandbox();
    sandbox.write("wrong.f90", "integer :: i\ni = 'text' + \nend\n");
    sandbox.write("untyped.f90", "implicit none\ni = 1\nend\n");
    sandbox.write("macros.F90", "#ifdef __flang__\nprint *, _OPENMP, N\n#endif\nend\n");
    let lines = [
        "",
        "--version",
        "-v",
        "-dumpmachine",
        "-o out",
        "-c missing.f90",
        "-c wrong.f90",
        "-c untyped.f90",
        "-fsyntax-only untyped.f90",
        "-fsyntax-only plain.f90",
        "-c plain.f90 -o missing/plain.o",
        "-E -fopenmp -DN=3 macros.F90",
        "-S -O2 plain.f90 -o -",
        "-fc1 -fdebug-unparse plain.f90",
    ];
    for line in lines {
        // flang signs its messages with the name that it was started by.
        let flang = finish(sandbox.command("/usr/lib/llvm-22/bin/flang").args(line.split_whitespace()));
        let ours = compile(&sandbox, line);
        assert_eq!((ours.code, ours.stdout, ours.stderr), (flang.code, flang.stdout, flang.stderr), "{line}");
    }
}

#[test]
fn each_kind_of_output_has_the_guard() {
    let sandbox = sandbox();
    assert!(compile_quietly(&sandbox, "-fopenmp -S region.f90 -o -").contains("fxla_run"));
    assert!(compile_quietly(&sandbox, "-fopenmp -S -emit-llvm region.f90 -o -").contains("call i32 @fxla_run"));
    compile_quietly(&sandbox, "-fopenmp -c -emit-llvm region.f90");
    assert!(fs::read(sandbox.path("region.bc")).unwrap().starts_with(b"BC"));
    compile_quietly(&sandbox, "-fopenmp -fsyntax-only region.f90");
    assert!(!sandbox.path("region.o").exists() && !sandbox.path("a.out").exists());
}

#[test]
fn each_way_to_build_gives_a_program_that_runs() {
    let sandbox = sandbox();
    sandbox.write("flags", "-fopenmp -O2 region.f90");
    let builds: [&[&str]; 5] = [
        &["-fopenmp -g -c region.f90", "-fopenmp region.o"],
        &["-fopenmp -O2 -g -flto region.f90"],
        &["-fopenmp -save-temps -fno-integrated-as region.f90"],
        &["-fopenmp -cpp -E region.f90 -o region-pp.f", "-fopenmp -ffixed-line-length=72 region-pp.f"],
        &["@flags"],
    ];
    for steps in builds {
        steps.iter().for_each(|step| drop(compile_quietly(&sandbox, step)));
        assert_eq!(run(&sandbox), "300\n", "{steps:?}");
        fs::remove_file(sandbox.path("a.out")).unwrap();
    }
}

#[test]
fn compiles_several_sources_and_standard_input() {
    let sandbox = sandbox();
    compile_quietly(&sandbox, "-fopenmp -c plain.f90 region.f90");
    assert!(sandbox.path("plain.o").exists() && sandbox.path("region.o").exists());
    let source = File::open(sandbox.path("region.f90")).unwrap();
    finish(sandbox.fxla_flang().args(["-fopenmp", "-ffree-form", "-x", "f95", "-"]).stdin(source)).success();
    assert_eq!(run(&sandbox), "300\n");
}

#[test]
fn a_program_without_openmp_needs_no_runtime() {
    let sandbox = sandbox();
    for line in ["plain.f90", "-static plain.f90"] {
        compile(&sandbox, line).success();
        assert_eq!(run(&sandbox), "42\n");
        let dynamic = finish(sandbox.command("readelf").args(["-d", "a.out"])).success().stdout;
        assert!(!dynamic.contains("libfxla_runtime"), "{dynamic}");
    }
}

#[test]
fn bare_flang_works_with_the_documented_flags() {
    let sandbox = sandbox();
    let manual = fs::read_to_string(fxla_tests::checkout("docs/compiling.md")).unwrap();
    let commands: Vec<_> = manual.lines().filter(|line| line.starts_with("flang-new-22 ")).collect();
    sandbox.write("solver.f90", REGION);
    finish(sandbox.command("sh").args(["-ec", &commands.join("\n")]).env("LIB", staged("lib/fxla"))).success();
    let mut solver = sandbox.command(sandbox.path("solver"));
    solver.env("OMP_TARGET_OFFLOAD", "mandatory").env("XLA_FLAGS", "--xla_dump_to=dump");
    assert_eq!(finish(&mut solver).success().stdout, "300\n");
    assert!(fs::read_dir(sandbox.path("dump")).unwrap().next().is_some(), "XLA compiled nothing");
}

#[test]
fn another_linker_can_ask_for_the_flags() {
    let sandbox = sandbox();
    compile_quietly(&sandbox, "-fopenmp -c region.f90");
    let flags = compile_quietly(&sandbox, "--fxla-link-flags");
    finish(sandbox.command(FLANG).args(["-fopenmp", "region.o", flags.trim_end()])).success();
    assert_eq!(run(&sandbox), "300\n");
}

#[test]
fn only_files_with_device_directives_get_a_later_openmp() {
    let sandbox = sandbox();
    let version = "print '(i0)', _OPENMP\n";
    sandbox.write("with.F90", REGION.replace("  print", &format!("{version}  print")));
    sandbox.write("without.F90", format!("! workdistribute\nprint *, '!$omp workdistribute'\n{version}end\n"));
    assert!(compile_quietly(&sandbox, "-fopenmp -E with.F90").contains("202411"));
    assert!(!compile_quietly(&sandbox, "-fopenmp -E without.F90").contains("202411"));
    sandbox.write("loop.F90", format!("!$omp target\n{version}!$omp end target\nend\n"));
    assert!(compile_quietly(&sandbox, "-fopenmp -E loop.F90").contains("202111"));
    assert!(compile(&sandbox, "-fopenmp -fopenmp-version=45 -E with.F90").success().stdout.contains("201511"));
}

#[test]
fn finds_the_directive_however_it_is_written() {
    let sandbox = sandbox();
    let around = |region: &str| format!("      integer :: a(100) = 1\n{region}      print '(i0)', sum(a)\n      end\n");
    let region = "!$omp teams workdistribute\n      a = a + 2\n!$omp end teams workdistribute\n";
    sandbox.write("dé jà/region.inc", region);
    let sources = [
        ("dé jà/included.f90", around("      include 'region.inc'\n")),
        ("macro.F90", format!("#define SHARE workdistribute\n{}", around(&region.replace("workdistribute", "SHARE")))),
        ("upper.f90", around(region).to_uppercase().replace('\n', "\r\n")),
        ("continued.f90", around(&region.replacen("workdistribute", "work&\n!$omp&distribute", 1))),
        ("fixed.f", around(&region.replacen("!$omp teams workdistribute", "C$OMP TEAMS\nC$OMP+ WORKDISTRIBUTE", 1))),
    ];
    for (name, text) in sources {
        let source = sandbox.write(name, text);
        let built = finish(sandbox.fxla_flang().args(["-fopenmp", "-S", "-o", "-"]).arg(source)).success();
        assert!(built.stdout.contains("fxla_run") && built.stderr.is_empty(), "{name}: {}", built.stderr);
    }
}

#[test]
fn warns_when_openmp_is_off() {
    let sandbox = sandbox();
    let warning = compile(&sandbox, "region.f90").success().stderr;
    assert!(warning.contains("region.f90:3:3: warning: OpenMP is off") && warning.contains("-fopenmp"), "{warning}");
    assert_eq!(run(&sandbox), "300\n");
    compile_quietly(&sandbox, "-w -c region.f90");
    compile(&sandbox, "-Werror -c region.f90 -o refused.o").failure("OpenMP is off");
    assert!(!sandbox.path("refused.o").exists());
}

#[test]
fn help_adds_its_own_flags_to_flangs() {
    let help = compile(&sandbox(), "--help").stdout;
    assert!(help.starts_with("OVERVIEW: flang") && help.contains("--fxla-auto"), "{help}");
}
