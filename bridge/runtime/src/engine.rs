//! The CPU, and the device that `FXLA_DEVICE` names. Each is opened when a segment first needs it.

use std::sync::LazyLock;

use fxla_bind::Stage;
use fxla_pjrt::{Ahead, Cache, Choice, Device, Error, Handle, InPlace, Separate, Vendor, shards_from_env};
use fxla_remote::{Address, Remote};

use crate::messages::{Place, fall_back_to, warn};
use crate::process;
use crate::team::OpenMp;

/// Why a stage or a copy did not run to its end.
pub(crate) struct Failure {
    pub cause: String,
    /// Whether the program's data is still as it was before.
    pub is_clean: bool,
}

impl Failure {
    pub fn before_storing(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), is_clean: true }
    }

    pub fn while_storing(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), is_clean: false }
    }
}

static CHOICE: LazyLock<Result<Choice, Error>> = LazyLock::new(Choice::from_env);

/// The choice, if it has memory of its own.
static SEPARATE: LazyLock<Option<Choice>> = LazyLock::new(|| match CHOICE.as_ref().ok()? {
    choice @ Choice::Auto => choice.gpu().map(Choice::Gpu),
    choice => (!choice.is_cpu()).then(|| choice.clone()),
});

fn cache() -> Cache {
    static AHEAD: LazyLock<Ahead> = LazyLock::new(|| Ahead::from_env(|message| warn(None, message)));
    Cache::from_env().with(&AHEAD)
}

static CPU: LazyLock<Result<InPlace, Error>> = LazyLock::new(|| {
    process::watch_for_forks();
    let choice = CHOICE.as_ref().map_err(Error::clone)?;
    let choice = if choice.is_cpu() { choice } else { &Choice::Cpu };
    Ok(InPlace::new(choice.open(OpenMp::widest())?, cache()))
});

static DEVICE: LazyLock<Result<Box<dyn Device>, Error>> = LazyLock::new(|| {
    process::watch_for_forks();
    let choice = SEPARATE.as_ref().ok_or(Error::NoGpu("no device has memory of its own".into()))?;
    if let Choice::Remote(url) = choice {
        return Ok(Box::new(Remote::connect(&Address::from_env(url))?));
    }
    let shards = shards_from_env()?;
    let device = Separate::new(choice.open_several(OpenMp::widest(), shards)?, cache(), shards)?;
    // Registered after the plugin's own handlers, so that it runs before them.
    process::at_exit(finish_launches);
    Ok(Box::new(device))
});

extern "C" fn finish_launches() {
    if let Ok(Err(error)) = device().map(Device::finish) {
        warn(None, format_args!("the device's last launch failed: {error}"));
    }
}

/// Whether target constructs have a data environment of their own. This does not load XLA.
pub(crate) fn is_separate() -> bool {
    SEPARATE.is_some()
}

pub(crate) fn is_remote() -> bool {
    matches!(*SEPARATE, Some(Choice::Remote(_)))
}

/// Loads XLA. False if `auto` found a GPU's driver and plugin, and the GPU does not work or is not this job's.
pub(crate) fn has_device() -> bool {
    if process::is_forked() {
        return false;
    }
    match matches!(*CHOICE, Ok(Choice::Auto)).then(|| &*DEVICE) {
        None | Some(Ok(_)) => true,
        Some(Err(Error::NoGpu(_))) if has_cpu() => false,
        Some(Err(fault)) => {
            do_without_gpu(None, fault);
            false
        }
    }
}

/// Call when a target region with enough work goes to the CPU: `auto` may have passed over a card for want of a plugin.
pub(crate) fn report_idle_gpu(place: Place) {
    static IDLE: LazyLock<Option<Vendor>> = LazyLock::new(Vendor::with_usable_card);
    if matches!(*CHOICE, Ok(Choice::Auto))
        && !is_separate()
        && let Some(vendor) = *IDLE
    {
        do_without_gpu(Some(place), &Error::NoPlugin(vendor.name()));
    }
}

fn do_without_gpu(place: Option<Place>, cause: &Error) {
    fall_back_to("using the CPU", place, &format!("the GPU cannot be used: {cause} (FXLA_DEVICE=cpu does without it)"));
}

/// False if the machine is set up for a GPU alone. This does not load XLA.
pub(crate) fn has_cpu() -> bool {
    static HAS_CPU: LazyLock<bool> = LazyLock::new(|| !is_separate() || fxla_pjrt::cpu_plugin().is_ok());
    *HAS_CPU
}

pub(crate) fn device() -> Result<&'static dyn Device, Failure> {
    if process::is_forked() {
        return Err(Failure::before_storing("a forked child cannot use its parent's device"));
    }
    DEVICE.as_deref().map_err(Failure::before_storing)
}

pub(crate) fn cpu() -> Result<&'static InPlace, Failure> {
    CPU.as_ref().map_err(Failure::before_storing)
}

pub(crate) fn run_in_place(executable: &Handle, stage: &Stage) -> Result<(), Failure> {
    let executable = executable.downcast_ref().expect("the executable is the CPU's");
    let addresses = stage.blocks.iter().map(|block| block.span.start as usize);
    let launch =
        cpu()?.prepare(executable, addresses, stage.numbers.values(), &OpenMp).map_err(Failure::before_storing)?;
    // SAFETY: the executable's pattern accepts the stage, and the statements that the serial program would run here
    // touch the same elements.
    unsafe { launch.run(&OpenMp) }.map_err(Failure::while_storing)
}
