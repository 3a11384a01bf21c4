//! Subscripts past an array's declared bounds: they give the serial answer or stop the program, and are never clamped.

use std::fs;

use fxla_tests::{Program, checkout, finish};

const DEVICES: [&str; 2] = ["cpu", "cpu-discrete"];

#[test]
fn a_dummy_array_reaches_past_its_last_extent() {
    let text = fs::read_to_string(checkout("fixtures/bounds/short_dummies.f90")).unwrap();
    for clause in ["", "map(to: k(1:m)) map(a(1:m), b(1:m), c(:, 1:3))"] {
        let program = Program::from_text(&text.replace("MAP", clause), &["-Rpass-missed=fxla"]);
        assert!(!program.diagnostics.contains("not lifted"), "{}", program.diagnostics);
        let expected = program.serial_output();
        for device in DEVICES {
            for offload in ["mandatory", "default"] {
                let run = program.run(&[("FXLA_DEVICE", device), ("OMP_TARGET_OFFLOAD", offload)]);
                assert_eq!((run.stdout.as_str(), run.stderr.as_str()), (expected.as_str(), ""), "{device} {offload}");
            }
        }
    }
}

#[test]
fn a_dummy_array_ends_with_its_mapping() {
    let source = "integer :: a(9) = 1, b(9) = 1\n!$omp target enter data map(to: a(1:5))\n\
                  call copy(a, b)\nend\nsubroutine copy(a, b)\ninteger :: a(1), b(9)\n\
                  !$omp target teams distribute parallel do\ndo i = 1, 9\nif (b(i) > 0) b(i) = a(i)\n\
                  end do\nend\n";
    let program = Program::from_text(source, &[]);
    finish(&mut program.command(&[("FXLA_DEVICE", "cpu-discrete")]))
        .failure("a reaches 9, past the part that is mapped");
}

#[test]
fn a_contiguous_dummy_of_assumed_shape_ends_with_its_extent() {
    let source = "integer :: a(9) = 1\ncall shift(a(:5), [2, 6])\ncontains\nsubroutine shift(a, k)\n\
                  integer, contiguous :: a(:), k(:)\n!$omp teams workdistribute\nk = a(k)\n\
                  !$omp end teams workdistribute\nend\nend\n";
    finish(&mut Program::from_text(source, &[]).command(&[])).failure(":7: error: a subscript of `a` is out of range");
}

#[test]
fn subscripts_that_the_program_skips_do_not_stop_it() {
    let program = Program::from_file(&checkout("fixtures/bounds/guarded.f90"), &["-Rpass-missed=fxla"]);
    assert!(!program.diagnostics.contains("not lifted"), "{}", program.diagnostics);
    for device in DEVICES {
        program.assert_matches_serial(&[("FXLA_DEVICE", device)], 0.0);
    }
    // A check on the device would be a stage, and so a compile, of its own.
    let profile = program.run(&[("FXLA_PROFILE", "1")]).stderr;
    assert_eq!(profile.matches(" 1 x compiled for its first call").count(), 4, "{profile}");
}

#[test]
fn any_other_subscript_out_of_range_stops_the_program_at_its_line() {
    let array =
        |statement| format!("!$omp target teams workdistribute\n{statement}\n!$omp end target teams workdistribute");
    let each = |body| format!("continue\n!$omp target teams distribute parallel do\ndo i = 1, 4; {body}; end do");
    let cases = [
        (array("a(2:n) = b(:n - 1)"), "subscript 1 of a reaches 5, outside its bounds 1:4"),
        (array("where (b > 0) a = b(2:n)"), "subscript 1 of b reaches 5"),
        (array("where (b > 0) a(2:n) = b"), "subscript 1 of a reaches 5"),
        (array("a = merge(b(2:n), a, b > 0)"), "subscript 1 of b reaches 5"),
        (array("a(k + n - 4) = b"), "a subscript of `a` is out of range"),
        (array("forall (i=1:n, i > 1) a(i) = 1"), "subscript 1 of a reaches 5"),
        (array("forall (i=1:4, b(i) > 0) a(i) = b(i - 2)"), "subscript 1 of b reaches -1"),
        (array("forall (i=1:3) a(i*i) = 1"), "subscript 1 of a reaches 9"),
        (array("forall (i=1:3) a(i) = b(i*i)"), "subscript 1 of b reaches 9"),
        (array("a = b(2:n) + sum(b(n:4))"), "subscript 1 of b reaches 5"),
        (each("if (b(i) > 0) a(i) = g(i + 1, 1)"), "subscript 1 of g reaches 5"),
        (each("if (i > 1 .and. b(i + 1) > 0) a(i) = 1"), "subscript 1 of b reaches 5"),
        (each("a(i) = b(k(i) + 1)"), "a subscript of `b` is out of range"),
        (array("forall (i=1:4) a(i) = horner(b, i + 1)"), "subscript 1 of b reaches 5"),
        (array("forall (i=1:4) a(i) = first_zero(b, i)"), "subscript 1 of b reaches 5"),
        (array("forall (i=1:4) a(i) = local(k(i))"), "a subscript of `w` is out of range"),
    ];
    let mut source = "real :: a(4) = 0, b(4) = 1, g(4, 2) = 1; integer :: k(4) = [4, 1, 3, 2]; character(2) :: text\n\
                      call get_command_argument(1, text); read (text, *) way; n = 4 + command_argument_count()\n"
        .to_owned();
    for (way, (region, _)) in cases.iter().enumerate() {
        source += &format!("if (way == {way}) then\n{region}\nend if\n");
    }
    source += "print *, a\ncontains
        pure real function horner(c, m)
          real, intent(in) :: c(:); integer, intent(in) :: m
          horner = 0
          do j = 1, m; horner = 2*horner + c(j); end do
        end function
        pure integer function first_zero(c, start) result(j)
          real, intent(in) :: c(:); integer, intent(in) :: start
          j = start
          do while (c(j) > 0); j = j + 1; end do
        end function
        pure real function local(j)
          integer, intent(in) :: j; real :: w(3)
          w = [1, 2, j]; local = w(j)
        end function
        end";
    let program = Program::from_text(&source, &[]);
    for device in DEVICES {
        for (way, (region, cause)) in cases.iter().enumerate() {
            // Arrays as small as a scalar travel with a loop kernel, whose check knows no names.
            let is_loop_kernel = device != "cpu" && region.contains("parallel do") && !region.contains("g(");
            let cause = if is_loop_kernel { "a subscript is out of range" } else { cause };
            let line = 5 + 5 * way + usize::from(is_loop_kernel);
            let mut command = program.command(&[("FXLA_DEVICE", device)]);
            finish(command.arg(way.to_string())).failure(&format!(":{line}: error: {cause}"));
        }
    }
}

#[test]
fn a_gather_is_made_again_if_its_dummy_array_turns_out_longer() {
    let source = "integer :: a(9) = [(i*i, i=1,9)], b(3)\ncall pick(a, [2, 4, 1], b)\nprint *, b\n\
                  call pick(a, [2, 9, 1], b)\nprint *, b\nend\nsubroutine pick(a, k, b)\ninteger :: a(4), k(3), b(3)\n\
                  !$omp teams workdistribute\nb = a(k)\nb = b + 1\n!$omp end teams workdistribute\nend\n";
    Program::from_text(source, &[]).assert_matches_serial(&[("FXLA_DEVICE", "cpu")], 0.0);
}
