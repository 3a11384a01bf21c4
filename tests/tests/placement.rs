//! Which calls go to XLA on the CPU under default settings, as the profile shows.

use fxla_tests::{Program, checkout, profile};

/// The profile of a program with arrays `a` and `b` of a million elements, on two threads. `a` is spread over 0..1000.
fn profile_of(statements: &str) -> String {
    let source = format!(
        "integer, parameter :: n = 1000000\nreal(8), allocatable :: a(:), b(:)\nreal(8) :: total\nlogical :: found\n\
         allocate(a(n), b(n), source=1d0)\ndo i = 1, n\na(i) = mod(i*7919_8, 1000_8)\nend do\n{statements}\nend\n"
    );
    run(&Program::from_text(&source, &["-O0"]))
}

fn run(program: &Program) -> String {
    let settings =
        [("OMP_TARGET_OFFLOAD", "default"), ("FXLA_DEVICE", "cpu"), ("FXLA_PROFILE", "1"), ("OMP_NUM_THREADS", "2")];
    program.run(&settings).stderr
}

fn region(statements: &str) -> String {
    format!("!$omp teams workdistribute\n{statements}\n!$omp end teams workdistribute")
}

/// The compiler cannot tell how many trips the loop makes.
fn repeated(calls: u32, code: &str) -> String {
    format!("do k = 1, {calls} + command_argument_count()\n{code}\nend do")
}

#[test]
fn a_repeated_call_is_placed_by_its_present_size() {
    let code =
        format!("last = merge(n, 10, k > 3 .and. k <= 6)\n{}", region("a(:last) = exp(-a(:last))*cos(a(:last))"));
    let profile = profile_of(&repeated(9, &code));
    assert!(profile.contains(" 6 x was too small to offload"), "{profile}");
    assert!(!profile.contains("pay for a compile") && profile::compiles(&profile) == 1, "{profile}");
}

#[test]
fn a_mask_is_sampled_again_as_it_fills() {
    let masked = region("where (a < total) b = sin(a)*exp(-a) + a**0.3d0");
    let sparse = profile_of(&format!("total = 1\n{}", repeated(3, &masked)));
    assert!(sparse.contains(" 3 x ran natively, since XLA would be no faster"), "{sparse}");
    let filling = profile_of(&repeated(100, &format!("total = merge(0, 1000, k <= 3)\n{masked}")));
    assert_eq!(profile::compiles(&filling), 1, "{filling}");
}

#[test]
fn a_location_gains_where_a_stream_and_a_search_do_not() {
    let regions = ["total = maxloc(a*b, 1)", "b = 2*a + b", "found = any(a > 5)"].map(region).join("\n");
    let profile = profile_of(&repeated(2, &regions));
    let compiles: Vec<_> = profile::calls(&profile).into_values().map(|[.., compiles]| compiles).collect();
    assert_eq!(compiles, [1, 0, 0], "{profile}");
}

#[test]
fn many_small_gains_share_one_purse() {
    let regions = vec![region("total = maxloc(a*b, 1)"); 12].join("\n");
    let profile = profile_of(&repeated(2, &regions));
    assert!((1..=2).contains(&profile::compiles(&profile)), "{profile}");
}

#[test]
fn a_region_with_too_few_calls_stays_native() {
    let heavy = region("b = sin(a)*exp(-a)");
    let profile = profile_of(&format!("{heavy}\ndo k = 1, 4\n{heavy}\nend do"));
    for calls in [1, 4] {
        assert!(profile.contains(&format!(" {calls} x ran natively, since too few calls were left")), "{profile}");
    }
}

#[test]
fn a_shrinking_section_waits_and_then_compiles_once() {
    let profile = profile_of(&repeated(300, &region("b(:50000 - k) = exp(-a(:50000 - k))")));
    assert!(profile.contains("extents that keep changing") && profile::compiles(&profile) == 1, "{profile}");
}

#[test]
fn ragged_loops_and_masked_structures_stay_native() {
    let ragged = profile_of(&repeated(2, &region("b = b**int(a)")));
    assert!(ragged.contains("inner loops differ in length") && profile::compiles(&ragged) == 0, "{ragged}");
    let masked = run(&Program::from_file(&checkout("benches/everyday/particles.F90"), &["-O1"]));
    assert!(masked.contains("XLA would be no faster") && profile::compiles(&masked) == 0, "{masked}");
}
