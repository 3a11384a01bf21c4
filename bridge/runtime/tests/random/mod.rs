//! Random kernels on overlapping, strided and misaligned views, run by the runtime and by the interpreter.
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` choose another batch.

use std::ffi::c_void;

use fxla_ir::{View, interpret};
use fxla_random_kernels::Case;
use fxla_runtime::{RawSite, fxla_run};
use proptest::prelude::any;
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestRunner};

pub fn check_on(device: &str) {
    // The plugin goes where `fxla setup cpu` would put it.
    let home = tempfile::tempdir().unwrap();
    let wheel = home.path().join("fxla/cpu/xla_plugins");
    std::fs::create_dir_all(&wheel).unwrap();
    std::os::unix::fs::symlink(env!("FXLA_BUILD_PJRT_DIR"), wheel.join("xla_cpu_pjrt")).unwrap();
    let (home, device) = (home.path().to_str().unwrap(), std::env::var("FXLA_DEVICE").unwrap_or(device.into()));
    let settings = [
        ("FXLA_DEVICE", &*device),
        ("OMP_TARGET_OFFLOAD", "mandatory"),
        ("FXLA_CACHE_DIR", home),
        ("XDG_DATA_HOME", home),
    ];
    for (name, value) in settings {
        // SAFETY: this is the only test in its program.
        unsafe { std::env::set_var(name, value) };
    }
    let mut config = Config { failure_persistence: None, max_shrink_iters: 0, ..Config::default() };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        (config.cases, config.rng_seed) = (24, RngSeed::Fixed(1));
    }
    if let Err(failure) = TestRunner::new(config).run(&any::<u64>(), |seed| check(seed).map_err(TestCaseError::fail)) {
        panic!("{failure}");
    }
}

fn check(seed: u64) -> Result<(), String> {
    let case = Case::new(seed);
    case.kernel.verify().map_err(|invalid| format!("{invalid}\n{}", case.kernel))?;
    let site = RawSite::new(case.kernel.encode().leak());
    for (call, (memory, views)) in case.calls.iter().enumerate() {
        let mut expected = memory.clone();
        let mut variables: Vec<_> = views.iter().cloned().map(Some).collect();
        interpret(&case.kernel, &mut expected, &mut variables, &[])
            .map_err(|fault| format!("{fault}\n{}", case.kernel))?;

        let mut actual = memory.clone();
        let base = actual.as_mut_ptr().expose_provenance() as i64;
        let mut descriptors: Vec<Vec<i64>> = views.iter().map(|view| descriptor(base, view)).collect();
        let pointer = |descriptor: &mut Vec<i64>| match descriptor[..] {
            [address, _, _] => std::ptr::with_exposed_provenance_mut(address as usize),
            _ => descriptor.as_mut_ptr().cast::<c_void>(),
        };
        let pointers: Vec<_> = descriptors.iter_mut().map(pointer).collect();
        // SAFETY: each view lies within `actual`.
        assert_eq!(unsafe { fxla_run(&site, pointers.as_ptr()) }, 1);
        if let Some(byte) = actual.iter().zip(&expected).position(|(actual, expected)| actual != expected) {
            return Err(format!("call {call} differs at byte {byte}\n{}{views:?}", case.kernel));
        }
    }
    Ok(())
}

fn descriptor(base: i64, view: &View) -> Vec<i64> {
    let dims = view.dims.iter().flat_map(|dim| [dim.lower, dim.extent, dim.stride]);
    [base + view.address, 0, (view.dims.len() as i64) << 32].into_iter().chain(dims).collect()
}
