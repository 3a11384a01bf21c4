//! The CPU, and the device that `FXLA_DEVICE` names. Each is opened when a segment first needs it.

use std::sync::LazyLock;

use fxla_pjrt::{Ahead, Cache, Choice, Device, Error, InPlace, OwnMemory, Separate, Vendor, shards_from_env};
use fxla_remote::{Address, Remote};

use super::Failure;
use super::observer::Program;
use crate::host::messages::{Place, is_stopping, warn};
use crate::host::offload::fall_back_to;
use crate::host::process;
use crate::host::profile::{self, Activity};
use crate::host::team::OpenMp;

/// One of the two devices that a segment can run on. Asking about a target does not load XLA; only `open` does.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Target {
    /// The CPU, working in the program's memory.
    InPlace,
    /// The device with memory of its own: a GPU, a daemon, or the CPU standing in for one.
    Separate,
}

impl Target {
    pub fn open(self) -> Result<&'static dyn Device, Failure> {
        Ok(match self {
            Self::InPlace => cpu()?,
            Self::Separate => separate()?,
        })
    }

    /// How many of the program's threads an executable is compiled for.
    pub fn threads(self) -> usize {
        if self == Self::InPlace { OpenMp::usual_threads() } else { 1 }
    }
}

static CHOICE: LazyLock<Result<Choice, Error>> = LazyLock::new(Choice::from_env);

/// The chosen device, if it has memory of its own.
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
    Ok(InPlace::new(choice.open(OpenMp::most_threads())?, cache(), &OpenMp))
});

static DEVICE: LazyLock<Result<Box<dyn OwnMemory>, Error>> = LazyLock::new(|| {
    process::watch_for_forks();
    let choice = SEPARATE.as_ref().ok_or(Error::NoGpu("no device has memory of its own".into()))?;
    if let Choice::Remote(url) = choice {
        let device = Remote::connect(&Address::from_env(url))?;
        process::at_exit(finish_remote_launches);
        return Ok(Box::new(device));
    }
    // Exit handlers run in reverse, and the profile must see the last launches.
    profile::is_on();
    let shards = shards_from_env()?;
    let device = Separate::new(choice.open_several(OpenMp::most_threads(), shards)?, cache(), shards)?;
    let device = device.observed_by(&Program);
    // Registered after the plugin's own handlers, so that it runs before them.
    process::at_exit(finish_launches);
    Ok(Box::new(device))
});

/// The connection needs thread-local variables, and the exiting thread's are gone.
extern "C" fn finish_remote_launches() {
    if !process::is_forked() {
        drop(std::thread::Builder::new().spawn(|| finish_launches()).map(std::thread::JoinHandle::join));
    }
}

extern "C" fn finish_launches() {
    match finish() {
        Err(error) if !is_stopping() => warn(None, format_args!("the device's last launch failed: {error}")),
        _ => {}
    }
}

/// Waits for all launches on [`Target::Separate`]. This does not load XLA.
pub(crate) fn finish() -> Result<(), Error> {
    match LazyLock::get(&DEVICE) {
        Some(Ok(device)) if !process::is_forked() => device.finish(),
        _ => Ok(()),
    }
}

/// Runs a launch on [`Target::Separate`], which is told whether to wait for its end. A local device times its own kernels.
pub(crate) fn timed<T>(place: Place, launch: impl FnOnce(bool) -> T) -> T {
    if profile::is_on() && is_remote() {
        profile::time(place, Activity::Compute, || launch(true))
    } else {
        launch(false)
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

/// Opens [`Target::InPlace`].
pub(crate) fn cpu() -> Result<&'static InPlace, Failure> {
    CPU.as_ref().map_err(Failure::before_storing)
}

/// Opens [`Target::Separate`], with access to its buffers.
pub(crate) fn separate() -> Result<&'static dyn OwnMemory, Failure> {
    if process::is_forked() {
        return Err(Failure::before_storing("a forked child cannot use its parent's device"));
    }
    DEVICE.as_deref().map_err(Failure::before_storing)
}
