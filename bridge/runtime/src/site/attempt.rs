//! Runs one call of a segment on one device, stage by stage, compiling what it lacks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fxla_bind::{Launch, Stage, Template};
use fxla_ir::Kernel;
use fxla_pjrt::Handle;
use parking_lot::Mutex;

use super::call::Call;
use super::launch;
use super::memory::Memory;
use super::resident::is_resident;
use crate::data::{FreeReads, Mapping, Memo, Trail};
use crate::device::{Failure, Target};
use crate::host::descriptor::Variable;
use crate::host::messages::{Place, stop, stop_with};
use crate::host::offload::fall_back;
use crate::host::profile;
use crate::placement::{Compiler, Executables, Refusal};

/// A segment's state on one device.
pub(super) struct Backend {
    pub executables: Executables,
    has_failed: AtomicBool,
    /// On the CPU, the stages of the last few calls that had only one.
    only_stage: Mutex<Memo<Arc<Stage>>>,
}

/// A call of one stage that has run on resident data.
pub(super) struct Known {
    stage: Arc<Stage>,
    free: FreeReads,
    executable: Handle,
    mappings: Vec<Arc<Mapping>>,
}

impl Backend {
    pub fn new(kernel: &Kernel, target: Target) -> Self {
        Self {
            executables: Executables::new(&kernel.graph, target),
            has_failed: AtomicBool::new(false),
            only_stage: Mutex::new(Memo::new(true)),
        }
    }

    /// Whether the call has run. If not, nothing was stored. `gain` is what the call would save, or `None` if the
    /// call must run here. `template` is the same at each call.
    pub fn run(
        &self,
        template: &Template,
        call: &Call,
        gain: Option<f64>,
        line: u32,
        memo: Option<&mut Memo<Known>>,
    ) -> bool {
        let mut attempt = Attempt { backend: self, template, call, gain, line, has_stored: false };
        if self.has_failed.load(Ordering::Relaxed) {
            profile::note(attempt.place(), "avoided a device on which it had failed");
            return false;
        }
        attempt.run_stages(memo).unwrap_or_else(|failure| self.fail(failure, attempt.has_stored, attempt.place()))
    }

    /// Runs a call as an earlier one ran, if its data is still on the device. Returns whether it has run.
    ///
    /// # Safety
    /// `known` is what the memo of this backend's site has for the running call.
    pub unsafe fn repeat(&self, kernel: &Kernel, known: &mut Known) -> bool {
        let Known { stage, free, executable, mappings } = known;
        let Some(stage) = Arc::get_mut(stage) else { return false };
        if self.has_failed.load(Ordering::Relaxed) || !mappings.iter().all(|it| it.lock().is_on_device()) {
            return false;
        }
        // SAFETY: the caller's promise.
        if unsafe { free.repeat(|position, bits| stage.numbers.set_scalar(position, bits)) }.is_none() {
            return false;
        }
        // SAFETY: binding would give the same stage.
        let launched = unsafe { launch::run(Target::Separate, executable, stage, kernel, mappings) };
        launched.map_or_else(|it| self.fail(it, false, Place { file: &kernel.file, line: stage.line }), |()| true)
    }

    /// An executable for a call's only stage. `None` if the device has failed, or if `gain` does not pay for a compile.
    pub fn executable_for(&self, template: &Template, stage: &Stage, gain: Option<f64>) -> Option<Handle> {
        let place = Place { file: &template.kernel().file, line: stage.line };
        if self.has_failed.load(Ordering::Relaxed) {
            return None;
        }
        let chosen = self.executables.choose(&Compiler { template, stage, place }, gain);
        chosen.map_err(|failure| self.fail(failure, false, place)).ok()?
    }

    /// Returns false, unless it stops the program.
    fn fail(&self, Failure { cause, is_clean }: Failure, has_stored: bool, place: Place) -> bool {
        if !is_clean || has_stored {
            stop(Some(place), format_args!("{cause}; the region's results are incomplete"));
        }
        self.has_failed.store(true, Ordering::Relaxed);
        fall_back(Some(place), &cause);
        false
    }
}

/// One try at running a call on a device.
struct Attempt<'a> {
    backend: &'a Backend,
    template: &'a Template,
    call: &'a Call<'a>,
    /// What the call would save. `None` once the call must run here.
    gain: Option<f64>,
    /// The source line of the stage in hand.
    line: u32,
    has_stored: bool,
}

impl<'a> Attempt<'a> {
    fn target(&self) -> Target {
        self.backend.executables.target()
    }

    fn place(&self) -> Place<'a> {
        Place { file: &self.template.kernel().file, line: self.line }
    }

    fn run_stages(&mut self, mut memo: Option<&mut Memo<Known>>) -> Result<bool, Failure> {
        let kernel = self.template.kernel();
        let views = self.call.views();
        let variables = self.call.variables();
        let mappings = (self.target() == Target::Separate).then(|| self.call.mappings());
        let backend = self.backend;
        let only_stage = || backend.only_stage.try_lock().filter(|_| mappings.is_none());
        // SAFETY: a backend serves one kernel, and binding would give the stage that is found.
        unsafe {
            if let Some(stage) = only_stage().and_then(|mut memo| memo.find(self.call.words).cloned()) {
                return self.run_stage(&stage).map(|ran| ran.is_some());
            }
        }
        let trail = if mappings.is_none() || memo.is_some() { Trail::new() } else { Trail::default() };
        // SAFETY: only launches on the call's views are given this.
        let mut memory = unsafe { Memory::new(self.place(), mappings, trail) };
        let mut launch = Launch::new(self.template, views.to_vec());
        loop {
            let stage = launch.next_stage(&mut memory).map(Arc::new).map_err(|error| {
                self.line = error.line;
                if let Some(status) = error.exit_status {
                    stop_with(status, Some(self.place()), &error);
                }
                Failure::before_storing(error)
            })?;
            let mut trail = std::mem::take(&mut memory.trail);
            let is_only = trail.is_kept() && stage.is_last && stage.reallocation.is_none();
            if let Some(mut memo) = only_stage().filter(|_| is_only) {
                memo.keep(self.call.words, std::mem::take(&mut trail), stage.clone());
            }
            // SAFETY: the stage has just been bound.
            let Some(executable) = unsafe { self.run_stage(&stage) }? else { return Ok(false) };
            if let Some((memo, executable)) = memo.take().zip(executable).filter(|_| is_only && is_resident(&stage)) {
                let free = trail.take_free(stage.numbers.scalars.iter().cloned());
                let known = Known { stage: stage.clone(), free, executable, mappings: self.call.mappings().to_vec() };
                memo.keep(self.call.words, trail, known);
            }
            if let Some((array, view)) = &stage.reallocation {
                let position = kernel.variables().position(|id| id == *array).expect("only variables are reallocated");
                let variable = &variables[position];
                let array = kernel.array(*array);
                if variable.view().is_some_and(|old| crate::data::release(old.address, || 1).is_err()) {
                    return Err(Failure::while_storing(format_args!(
                        "{} is mapped, so a region cannot change its shape",
                        array.name
                    )));
                }
                let before: Vec<_> = variables.iter().map(Variable::view).collect();
                // SAFETY: binding allocated the view through `memory`, which hands it over below.
                unsafe { variable.reallocate(view, array.element.bytes()) };
                // Roots such as `t(i)%u` and `t(j)%u` may be one descriptor.
                for ((id, variable), before) in kernel.variables().zip(variables).zip(before) {
                    if variable.view() != before {
                        launch.set_view(id, variable.view());
                    }
                }
                memory.hand_over(view.address);
                self.has_stored = true;
                self.gain = None;
            }
            if stage.is_last {
                return Ok(true);
            }
        }
    }

    /// `None` if the stage has not run. Otherwise its executable, if it needs one.
    ///
    /// # Safety
    /// `stage` is the call's next, bound for this device.
    unsafe fn run_stage(&mut self, stage: &Stage) -> Result<Option<Option<Handle>>, Failure> {
        self.line = stage.line;
        if stage.form.is_empty() {
            return Ok(Some(None));
        }
        let Some(executable) = self.executable(stage)? else { return Ok(None) };
        // SAFETY: the caller's promise, and the executable was chosen for this stage.
        unsafe { launch::run(self.target(), &executable, stage, self.template.kernel(), self.call.mappings()) }?;
        self.has_stored = true;
        self.gain = None;
        Ok(Some(Some(executable)))
    }

    /// `None` if the calls so far have not earned a compile.
    fn executable(&self, stage: &Stage) -> Result<Option<Handle>, Failure> {
        let compiler = Compiler { template: self.template, stage, place: self.place() };
        let executable = self.backend.executables.choose(&compiler, self.gain)?;
        if executable.is_none() {
            profile::note(self.place(), Refusal::NotYetEarned.note());
        }
        Ok(executable)
    }
}
