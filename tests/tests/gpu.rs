//! Finding a GPU, and doing without one. Drivers are mocks, and each plugin is a library that is no plugin, so the
//! message tells which was chosen and how far it got.

use std::process::Command;

use fxla_tests::{Outcome, Program, checkout, finish, staged};

const NVIDIA: (&str, &str) = ("MOCK_NODE", "/dev/nvidiactl");
const AMD: (&str, &str) = ("MOCK_NODE", "/dev/kfd");
const MANDATORY: (&str, &str) = ("OMP_TARGET_OFFLOAD", "mandatory");
const LOADED: &str = "plugin.so: it does not export GetPjrtApi";

/// With an argument, it has too little work for XLA.
const SOURCE: &str = "real(8), allocatable :: x(:)
allocate(x(merge(10, 1000000, command_argument_count() > 0)), source=0d0)
!$omp target data map(x)
do i = 1, 2
  !$omp target teams workdistribute
  x = x + exp(0*x)*cos(0*x)
  !$omp end target teams workdistribute
end do
!$omp end target data
print *, nint(x(7))
end
";

struct Machine(Program);

impl Machine {
    fn new() -> Self {
        let machine = Self(Program::from_text(SOURCE, &[]));
        machine.library("machine.c", "machine.so", &[]);
        machine.library("driver.c", "lib/libcuda.so.1", &[]);
        machine
    }

    fn library(&self, source: &str, path: &str, needs: &[&str]) {
        let file = self.0.sandbox.write(path, "");
        let mut cc = self.0.sandbox.command("cc");
        cc.args(["-shared", "-fPIC", "-o", path]).arg(checkout("fixtures/gpu").join(source));
        cc.arg(format!("-Wl,--no-as-needed,-soname,{}", file.file_name().unwrap().display()));
        finish(cc.args(needs)).success();
    }

    fn install(&self, set: &str, needs: &[&str]) {
        self.library("driver.c", &format!("data/fxla/{set}/jax_plugins/xla_{set}/xla_{}_plugin.so", &set[..4]), needs);
    }

    fn run_command(&self, mut command: Command, variables: &[(&str, &str)]) -> Outcome {
        command.env("LD_PRELOAD", self.0.sandbox.path("machine.so")).env("LD_LIBRARY_PATH", self.0.sandbox.path("lib"));
        finish(command.env_remove("FXLA_DEVICE").env_remove("ROCM_PATH").envs(variables.iter().copied()))
    }

    fn program(&self) -> Command {
        self.0.sandbox.command(self.0.sandbox.path("program"))
    }

    fn fxla(&self, arguments: &[&str], variables: &[(&str, &str)]) -> Outcome {
        let mut command = self.0.sandbox.command(staged("bin/fxla"));
        command.args(arguments);
        self.run_command(command, variables)
    }

    /// By default there is one warning and the right answer, and under `mandatory` the program stops.
    #[track_caller]
    fn assert_reported(&self, variables: &[(&str, &str)], cause: &str) {
        let Outcome { stdout, stderr, .. } = self.run_command(self.program(), variables).success();
        assert!(stdout == " 2\n" && stderr.lines().count() == 1 && stderr.contains(cause), "{stdout}{stderr}");
        assert_eq!(self.run_command(self.program(), &[variables, &[MANDATORY]].concat()).failure(cause).stdout, "");
    }

    #[track_caller]
    fn assert_quiet(&self, variables: &[(&str, &str)]) {
        let run = self.run_command(self.program(), &[variables, &[MANDATORY]].concat()).success();
        assert_eq!((&*run.stdout, &*run.stderr), (" 2\n", ""));
    }
}

#[test]
fn a_gpu_that_fails_is_reported_and_a_job_without_a_card_is_not() {
    let machine = Machine::new();
    machine.install("cuda13", &[]);
    machine.assert_reported(&[NVIDIA], LOADED);
    machine.assert_reported(&[NVIDIA, ("MOCK_STATUS", "803")], "the driver's own words (status 803)");
    machine.assert_quiet(&[NVIDIA, ("MOCK_STATUS", "100")]);
    machine.assert_quiet(&[NVIDIA, ("FXLA_DEVICE", "cpu")]);
    machine.0.sandbox.write("lib/libcuda.so.1", "");
    machine.assert_reported(&[NVIDIA], "no cuda driver");
    machine.assert_quiet(&[("MOCK_NODE", "/dev/dxg")]);
}

#[test]
fn a_missing_plugin_is_reported_only_if_a_card_could_have_done_real_work() {
    let machine = Machine::new();
    machine.assert_reported(&[NVIDIA], "run `fxla setup cuda`");
    machine.assert_quiet(&[NVIDIA, ("MOCK_STATUS", "100")]);
    machine.assert_quiet(&[NVIDIA, ("MOCK_CAPABILITY", "35")]);
    machine.0.sandbox.write("lib/libamdhip64.so.7", "");
    machine.assert_quiet(&[AMD]);
    let mut small = machine.program();
    small.arg("small");
    assert_eq!(machine.run_command(small, &[NVIDIA]).success().stderr, "");
}

#[test]
fn an_old_card_or_driver_gets_cuda_12() {
    let machine = Machine::new();
    let olds = [("MOCK_CAPABILITY", "70"), ("MOCK_CUDA", "12080")];
    let turing = ("MOCK_CAPABILITY", "75");
    for (setting, set) in olds.map(|old| (old, "cuda12")).into_iter().chain([(turing, "cuda13")]) {
        // The index is no address, so the first wheel is named and nothing is fetched.
        let setup = machine.fxla(&["setup", "cuda"], &[NVIDIA, setting, ("PIP_INDEX_URL", "none")]);
        setup.failure(&format!("cannot fetch jax_{set}_pjrt"));
    }
    machine.install("cuda13", &[]);
    olds.into_iter().for_each(|old| machine.assert_reported(&[NVIDIA, old], "run `fxla setup cuda12`"));
    machine.install("cuda12", &[]);
    olds.into_iter().for_each(|old| machine.assert_reported(&[NVIDIA, old], &format!("xla_cuda12/xla_cuda_{LOADED}")));
    machine.assert_reported(&[NVIDIA, turing], &format!("xla_cuda13/xla_cuda_{LOADED}"));
}

#[test]
fn blackwell_needs_cublas_13_2() {
    let machine = Machine::new();
    machine.install("cuda13", &[]);
    machine.library("driver.c", "data/fxla/cuda13/nvidia/cu13/lib/libcublas.so.13", &[]);
    let old = ("MOCK_CUBLAS_MINOR", "1");
    let blackwell = ("MOCK_CAPABILITY", "100");
    machine.assert_reported(&[NVIDIA, blackwell, old], "cuBLAS 13.1 can corrupt data");
    machine.assert_reported(&[NVIDIA, blackwell], LOADED);
    machine.assert_reported(&[NVIDIA, ("MOCK_CAPABILITY", "120"), old], LOADED);
    let report = machine.fxla(&["doctor"], &[NVIDIA, blackwell, old]).failure("problem").stdout;
    assert!(report.lines().any(|line| line.starts_with("problem  cuda") && line.contains("13.2 or later")), "{report}");
}

#[test]
fn rocm_is_found_in_rocm_path_and_in_pips_sdk() {
    let machine = Machine::new();
    for library in ["opt/lib/libamdhip64.so.7", "opt/lib/librocblas.so.5"] {
        machine.library("driver.c", library, &[]);
    }
    machine.install("rocm7", &["opt/lib/libamdhip64.so.7", "opt/lib/librocblas.so.5"]);
    let path = |name| machine.0.sandbox.path(name).into_os_string().into_string().unwrap();
    machine.assert_reported(&[AMD, ("ROCM_PATH", &path("opt"))], LOADED);
    for library in ["_rocm_sdk_core/lib/libamdhip64.so.7", "_rocm_sdk_libraries_gfx90a/lib/librocblas.so.5"] {
        machine.library("driver.c", &format!("venv/lib/python3.13/site-packages/{library}"), &[]);
    }
    machine.assert_reported(&[AMD, ("VIRTUAL_ENV", &path("venv"))], LOADED);
}

#[test]
fn a_plugin_that_jax_has_started_is_not_used_in_silence() {
    let machine = Machine::new();
    machine.install("cuda13", &[]);
    let loaded = ("LD_PRELOAD", "./machine.so ./data/fxla/cuda13/jax_plugins/xla_cuda13/xla_cuda_plugin.so");
    let stderr = machine.run_command(machine.program(), &[NVIDIA, loaded]).success().stderr;
    let flag = stderr.lines().find_map(|line| line.split_once("unless XLA_FLAGS has ")).expect(&stderr).1;
    let stderr = machine.run_command(machine.program(), &[NVIDIA, loaded, ("XLA_FLAGS", flag)]).success().stderr;
    assert!(!stderr.contains("JAX"), "{stderr}");
}
