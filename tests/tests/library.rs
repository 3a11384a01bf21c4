//! The module `fxla`: transforms, solves and structured matrices.

use fxla_tests::{Program, Sandbox, assert_same_output, check_fixtures, checkout, finish};
use itertools::Itertools;

const NATIVE: (&str, &str) = ("OMP_TARGET_OFFLOAD", "disabled");
const CPU: (&str, &str) = ("FXLA_DEVICE", "cpu");
const DISCRETE: (&str, &str) = ("FXLA_DEVICE", "cpu-discrete");

fn against_references(kind: &str) -> Program {
    let flags = ["-O1", kind, "-I/usr/include", "-lfftw3", "-llapack"];
    Program::from_file(&checkout("fixtures/library/against_references.F90"), &flags)
}

#[track_caller]
fn assert_errors_below(limit: f64, program: &Program, setting: (&str, &str), family: &str, lengths: &[usize]) {
    let mut command = program.command(&[setting]);
    command.env_remove("XLA_FLAGS").arg(family).args(lengths.iter().map(usize::to_string));
    let printed = finish(&mut command).success().stdout;
    let errors: Vec<f64> = printed.split_whitespace().map(|error| error.parse().unwrap()).collect();
    assert!(errors.len() == 12 && errors.iter().all(|error| *error < limit), "{setting:?} {family}: {printed}");
}

#[test]
fn the_conformance_programs_run_on_xla() {
    for device in [CPU, DISCRETE] {
        check_fixtures("conformance/library", &["-O1"], &[device]);
    }
}

#[test]
fn double_precision_agrees_with_fftw_and_lapack() {
    let program = against_references("-DK=8");
    for setting in [CPU, NATIVE] {
        assert_errors_below(1e-13, &program, setting, "transforms", &(1..=1024).collect_vec());
        assert_errors_below(1e-13, &program, setting, "solves", &(1..=140).chain([257, 600, 1021, 1024]).collect_vec());
    }
    // This device compiles for each length.
    assert_errors_below(1e-13, &program, DISCRETE, "transforms", &[1, 2, 15, 1021, 1024]);
    assert_errors_below(1e-13, &program, DISCRETE, "solves", &[1, 131]);
}

#[test]
fn single_precision_agrees_with_them_too() {
    let program = against_references("-DK=4");
    for (setting, family) in [CPU, NATIVE, DISCRETE].into_iter().cartesian_product(["transforms", "solves"]) {
        assert_errors_below(1e-5, &program, setting, family, &[97]);
    }
}

#[test]
fn calls_in_expressions_and_procedures_give_the_native_answer() {
    let program = Program::from_file(&checkout("fixtures/library/expressions.f90"), &["-O1"]);
    let native = program.run(&[NATIVE]).stdout;
    assert!(native.contains(" T\n"), "{native}");
    for device in [CPU, DISCRETE] {
        assert_same_output(&program.run(&[device]).stdout, &native, 1e-12);
    }
}

#[test]
fn a_procedure_in_another_file_may_call_it_and_no_flag_is_needed() {
    let sandbox = Sandbox::default();
    sandbox.write(
        "m.f90",
        "module m\nuse fxla\ncontains\npure function spectrum(x) result(y)\nreal :: x(:), y(size(x))\n\
        intent(in) x\ny = abs(fft(x))\nend function\nend\n",
    );
    sandbox.write(
        "p.f90",
        "use m\nreal :: x(4) = [1, 0, 1, 0]\n!$omp target teams workdistribute\nx = spectrum(x)\n\
        !$omp end target teams workdistribute\nprint *, x\nend\n",
    );
    finish(sandbox.fxla_flang().args(["-c", "m.f90"])).success();
    for flag in ["-fopenmp", "-w"] {
        finish(sandbox.fxla_flang().args([flag, "p.f90", "m.o"])).success();
        let run = finish(sandbox.command("./a.out").env("OMP_TARGET_OFFLOAD", "mandatory"));
        assert_eq!(run.success().stdout, " 2. 0. 2. 0.\n");
    }
}

#[test]
fn bad_arguments_stop_the_program_at_their_line() {
    let cases = [
        ("l = cholesky(a)", "the matrix of `cholesky` is not positive definite"),
        ("l = 2*cholesky(0*a)", "the matrix of `cholesky` is not positive definite"),
        ("l = cholesky(a(:,:n))", "the matrix of `cholesky` is not square"),
        ("l = solve_triangular(a(:,:n), a, .true.)", "the matrix of `solve_triangular` is not square"),
        (
            "l(:n,:) = solve_triangular(a, a(:n,:), .true.)",
            "the arguments of `solve_triangular` differ in their number of rows",
        ),
        ("l = real(fft(a, dim=n+1))", "`dim` is not a dimension of the argument of `fft`"),
        (
            "l = matmul(stride_permutation(3, n), a)",
            "the second argument of `stride_permutation` does not divide the first",
        ),
        ("l = real(twiddle(3, n-2))", "the second argument of `twiddle` does not divide the first"),
    ];
    let branch = |(number, (statement, _))| {
        format!(
            "case ({number})\n!$omp target teams workdistribute\n{statement}\n!$omp end target teams workdistribute\n"
        )
    };
    let source = format!(
        "use fxla\nreal(8) :: a(3,3) = 1, l(3,3)\nn = 2; a(2,2) = -1\nselect case (command_argument_count())\n{}end select\nprint *, l\nend\n",
        cases.into_iter().enumerate().map(branch).join("")
    );
    let program = Program::from_text(&source, &[]);
    for ((number, (_, cause)), setting) in cases.into_iter().enumerate().cartesian_product([CPU, NATIVE, DISCRETE]) {
        let outcome = finish(program.command(&[setting]).args(vec!["x"; number]));
        assert_eq!(outcome.failure(&format!("program.f90:{}: error: {cause}", 7 + 4 * number)).stdout, "");
    }
}

#[test]
fn a_matrix_too_large_to_build_stops_the_program_at_its_line() {
    let matrices = ["eye(n)", "dft_matrix(n)", "twiddle(n, 2)", "stride_permutation(n, 2)", "kron(column, row)"];
    let branch = |(number, matrix)| format!("case ({number})\nprint *, sum({matrix})\n");
    let source = format!(
        "use fxla\nreal, allocatable :: column(:,:), row(:,:)\nn = 2**23; allocate(column(n,1), row(1,n), source=1.0)\nselect case (command_argument_count())\n{}end select\nend\n",
        matrices.into_iter().enumerate().map(branch).join("")
    );
    let program = Program::from_text(&source, &["-O2"]);
    for number in 0..matrices.len() {
        finish(program.command(&[NATIVE]).args(vec!["x"; number]))
            .failure(&format!("program.f90:{}: error: there is no memory for this matrix", 6 + 2 * number));
    }
}

#[test]
fn a_million_points_are_factorised_in_little_memory_by_default() {
    let source = std::fs::read_to_string(checkout("examples/cooley_tukey.f90")).unwrap();
    let source = source.replace("twiddle(n, m)", "(twiddle(n, m))");
    let program = Program::from_text(
        &source.replace("end program", "call system('grep VmHWM /proc/$PPID/status')\nend"),
        &["-O1"],
    );
    let printed = program.run(&[("OMP_TARGET_OFFLOAD", "default"), CPU]).stdout;
    let numbers: Vec<f64> = printed.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    assert!(matches!(numbers[..], [kibibytes, error] if error < 1e-13 && kibibytes < 400e3), "{printed}");
}

#[test]
fn the_spectral_example_copies_nothing_in_its_time_loop() {
    let source = std::fs::read_to_string(checkout("examples/vortices.f90")).unwrap().replace("n = 512", "n = 64");
    let program = Program::from_text(&source, &["-O1"]);
    let enstrophy = |printed: &str| printed.split_whitespace().next().unwrap().to_owned();
    let run = program.run(&[DISCRETE, ("FXLA_PROFILE", "1")]);
    assert_same_output(&enstrophy(&run.stdout), &enstrophy(&program.run(&[NATIVE]).stdout), 1e-8);
    let row = run
        .stderr
        .lines()
        .find(|row| row.ends_with("program.f90:25"))
        .expect(&run.stderr)
        .split_whitespace()
        .collect_vec();
    // The first step brings four complex arrays and three real ones.
    assert_eq!([row[1], row[8], row[9]], ["200", &(33 * 64 * (4 * 16 + 3 * 8)).to_string(), "0"]);
}
