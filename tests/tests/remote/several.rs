//! One region on several devices, and one program on several ranks.

use std::fs;

use fxla_tests::{Program, Sandbox, checkout, finish};

use crate::daemon::Daemon;

#[test]
fn sharded_products_stencils_and_reductions_match_one_device() {
    let program = Program::from_file(&checkout("fixtures/remote/sharded.f90"), &["-O1"]);
    let expected = program.serial_output();
    let four = [("FXLA_DEVICE", "cpu-discrete"), ("FXLA_SHARDS", "4"), ("FXLA_PROFILE", "1")];
    let run = finish(&mut program.command(&four)).success();
    assert_eq!(run.stdout, expected);
    let dumps = fs::read_dir(program.sandbox.path("dump")).unwrap().map(|file| file.unwrap().path());
    let optimised = dumps.filter(|path| path.to_string_lossy().ends_with("after_optimizations.txt"));
    let text: String = optimised.map(|path| fs::read_to_string(path).unwrap()).collect();
    // Each device has a quarter of a 512 by 512 matrix.
    assert!(text.contains("entry_computation_layout={(s64[1]{0}, f64[65536]{0}") && text.contains("all-reduce"));
    assert_eq!(program.run(&four).stdout, expected, "from the cache");

    let daemon = Daemon::start_in(Sandbox::default(), &[], &[("FXLA_SHARDS", "4")]);
    let remote = program.run(&[("FXLA_DEVICE", &daemon.url()), ("FXLA_TOKEN_FILE", &daemon.token_file())]);
    assert_eq!((remote.stdout, daemon.counts().device.as_str()), (expected, "4 x cpu"));
    finish(&mut program.command(&[four[0], ("FXLA_SHARDS", "many")])).failure("FXLA_SHARDS is \"many\"");
}

#[test]
fn four_mpi_ranks_share_a_cache_and_give_the_serial_answer() {
    let sandbox = Sandbox::default();
    let flags = |part| finish(sandbox.command("mpifort").arg(format!("--showme:{part}"))).success().stdout;
    let run = |mut compiler: std::process::Command, ranks| {
        compiler.args(flags("compile").split_whitespace()).arg(checkout("examples/halo.f90"));
        finish(compiler.args(flags("link").split_whitespace()).args(["-O1", "-o", "halo"])).success();
        let mut mpirun = sandbox.command("mpirun");
        mpirun.args("--allow-run-as-root --oversubscribe --mca btl self,vader --mca oob_tcp_if_include lo".split(' '));
        finish(mpirun.args(["-n", ranks, "./halo"]).env("OMP_TARGET_OFFLOAD", "mandatory").env("OMP_NUM_THREADS", "1"))
            .success()
            .stdout
    };
    let serial = run(sandbox.command(fxla_tests::FLANG), "1");
    let mut ours = sandbox.fxla_flang();
    ours.arg("-fopenmp");
    assert_eq!((run(ours, "4"), serial.split_whitespace().count()), (serial.clone(), 3));
    assert!(fxla_pjrt::Cache::new(&sandbox.path("cache"), u64::MAX).usage().entries > 0);
}
