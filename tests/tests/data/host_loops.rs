//! `do concurrent` on the host, while directives keep its arrays on a device.

use fxla_tests::{Program, checkout, finish};

use crate::{CPU, DEFAULT, DISCRETE};

#[test]
fn the_answer_is_the_serial_one_or_the_program_stops() {
    for flag in ["-O0", "--fxla-auto", "-fdo-concurrent-to-openmp=host"] {
        let program = Program::from_file(&checkout("fixtures/data/host_loops.f90"), &["-O1", flag]);
        let serial = program.serial_output();
        for variables in [&[CPU][..], &[DISCRETE], &[DISCRETE, DEFAULT]] {
            assert_eq!(program.run(variables).stdout, serial, "{flag}, {variables:?}");
        }
        for (case, cause) in [
            (
                "stale",
                "host_loops.f90:14: error: this do concurrent runs on the host, but the newest x is on the device",
            ),
            ("same_value", "host_loops.f90:45: error: this do concurrent wrote b on the host"),
        ] {
            finish(program.command(&[DISCRETE]).arg(case)).failure(cause).failure("-fdo-concurrent-to-openmp=device");
        }
    }
}
