//! Each kind of map item, on a device with memory of its own. Shared memory would print other values.

use std::fs;

use fxla_tests::{Program, Sandbox, checkout, finish};

const DISCRETE: (&str, &str) = ("FXLA_DEVICE", "cpu-discrete");

/// Small regions run on XLA under mandatory placement, and natively on the device's data by default.
const PLACEMENTS: [&str; 2] = ["mandatory", "default"];

fn check(name: &str) {
    let source = checkout(&format!("fixtures/mapping/{name}.f90"));
    let expected = fs::read_to_string(source.with_extension("out")).unwrap();
    for level in ["-O0", "-O2"] {
        let program = Program::from_file(&source, &[level]);
        for placement in PLACEMENTS {
            let run = program.run(&[DISCRETE, ("OMP_TARGET_OFFLOAD", placement)]);
            assert_eq!(run.stdout, expected, "{level}, {placement}");
        }
        assert_ne!(program.run(&[("FXLA_DEVICE", "cpu")]).stdout, expected);
    }
}

#[test]
fn arrays_of_every_kind_and_their_sections() {
    check("arrays");
}

#[test]
fn modifiers_counts_and_freed_arrays() {
    check("modifiers");
}

#[test]
fn members_allocatable_components_and_mappers() {
    check("structures");
}

#[test]
fn device_addresses() {
    check("addresses");
}

#[test]
fn declare_target_data_in_another_file() {
    let sandbox = Sandbox::default();
    for file in ["tables", "main"] {
        let source = checkout(&format!("fixtures/globals/{file}.f90"));
        finish(sandbox.fxla_flang().args(["-fopenmp", "-O2", "-c"]).arg(source)).success();
    }
    finish(sandbox.fxla_flang().args(["-fopenmp", "main.o", "tables.o"])).success();
    for placement in PLACEMENTS {
        let run = finish(sandbox.command(sandbox.path("a.out")).envs([DISCRETE, ("OMP_TARGET_OFFLOAD", placement)]));
        assert_eq!(run.success().stdout, "initial 4 7 10 100\nscalar 3\ncalled 115 212 313 0 0 0\n");
    }
}

#[test]
fn an_item_that_must_be_present_is_named_with_its_line() {
    let text = "integer :: a(4)\n!$omp target teams workdistribute map(present, tofrom: a)\na = 1\n\
                !$omp end target teams workdistribute\nend";
    let program = Program::from_text(text, &[]);
    finish(&mut program.command(&[DISCRETE])).failure("program.f90:2").failure("a is not present on the device");
}

#[test]
fn a_region_knows_that_it_is_on_the_device_each_time() {
    let text = "use omp_lib\nlogical :: on_host\ndo i = 1, 3\n!$omp target map(from: on_host) if(i /= 2)\n\
                on_host = omp_is_initial_device()\n!$omp end target\nprint '(l1)', on_host\nend do\nend";
    // The runtime's routines come first even if the command names libomp.
    let program = Program::from_text(text, &["-O2", "-lomp"]);
    for device in ["cpu", "cpu-discrete"] {
        assert_eq!(program.run(&[("FXLA_DEVICE", device)]).stdout, "F\nT\nF\n");
    }
}

#[test]
fn an_optional_allocatable_is_mapped_if_it_is_present() {
    let source = "real, allocatable :: a(:)\na = [1, 2]\ncall twice(a)\ncall twice()\nprint *, a\ncontains\n\
                  subroutine twice(x)\nreal, allocatable, optional :: x(:)\nlogical :: is_there\n\
                  !$omp target map(x, is_there)\nis_there = present(x)\nif (is_there) x(:) = 2*x\n!$omp end target\n\
                  print *, is_there\nend subroutine\nend\n";
    let program = fxla_tests::Program::from_text(source, &[]);
    for device in ["cpu", "cpu-discrete"] {
        assert_eq!(program.run(&[("FXLA_DEVICE", device)]).stdout, " T\n F\n 2. 4.\n");
    }
}
