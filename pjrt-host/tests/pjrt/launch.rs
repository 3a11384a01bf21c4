//! What a launch on the CPU does to the calling thread.

use std::ffi::c_int;

use fxla_ir::Type;
use fxla_pjrt::{Access, CompileOptions, Executable};

use crate::{Aligned, CLIENT};

unsafe extern "C" {
    safe fn feclearexcept(flags: c_int) -> c_int;
    safe fn fetestexcept(flags: c_int) -> c_int;
}

fn compile() -> Executable {
    let options = CompileOptions::default().with("xla_disable_hlo_passes", "algsimp,cpu-parallel-task-assigner");
    CLIENT.compile(include_str!("inline.mlir"), &options).unwrap()
}

/// Doubles the second half of `x`, and tells whether that was done by the time that the launch returned.
fn double_half(client: &fxla_pjrt::Client, executable: &Executable, x: &mut Aligned<[f64; 4096]>) -> bool {
    let parameters = Aligned([2048_i64, 0, 0, 0]);
    // SAFETY: both arrays outlive the launch.
    let arguments = unsafe {
        [
            client.wrap(0, Type::I64, parameters.0.as_ptr().cast(), 4, Access::Read).unwrap(),
            client.wrap(0, Type::F64, x.0.as_mut_ptr().cast(), 4096, Access::Write).unwrap(),
        ]
    };
    let (_results, done) = client.execute(executable, 0, &arguments).unwrap();
    let inline = done.is_ready().unwrap();
    done.wait().unwrap();
    inline
}

#[test]
fn a_kernel_runs_on_the_calling_thread_and_keeps_subnormals() {
    // A launch waits its turn behind other tests' unless it has a client to itself.
    let client = fxla_pjrt::Choice::Plugin(crate::PLUGIN.into()).open(1).unwrap();
    let saved = compile().serialize().unwrap();
    // SAFETY: the same plugin has just serialised it.
    let executable = unsafe { client.deserialize(&saved) }.unwrap();
    let mut x = Aligned([f64::from_bits(1); 4096]);
    for _ in 0..40 {
        assert!(double_half(&client, &executable, &mut x));
    }
    assert_eq!((x.0[2047].to_bits(), x.0[2048].to_bits()), (1, 1 << 40));
}

#[test]
fn overflow_in_a_kernel_raises_no_flag_in_the_caller() {
    let mut x = Aligned([f64::MAX; 4096]);
    feclearexcept(-1);
    double_half(&CLIENT, &compile(), &mut x);
    assert_eq!(fetestexcept(-1), 0);
    assert_eq!(x.0[4095], f64::INFINITY);
    assert!(std::hint::black_box(f64::MIN_POSITIVE) / 2.0 > 0.0, "subnormals are still on");
}
