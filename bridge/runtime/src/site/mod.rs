//! A *site* is the runtime's state for one segment: its kernel, and its executables on each device. This module decides
//! where each call runs.

mod attempt;
mod call;
mod forecasts;
mod launch;
mod memory;
mod procedures;
mod resident;
mod snapshot;
pub(crate) mod span;

use std::sync::atomic::AtomicU32;

use fxla_abi::SiteFlags;
use fxla_bind::{Launch, Template};
use fxla_ir::{Dump, Kernel};
use fxla_pjrt::DefaultArithmetic;
use parking_lot::Mutex;

use self::attempt::{Backend, Known};
use self::call::Call;
use self::memory::Memory;
use self::procedures::Provider;
pub(crate) use self::procedures::{Code, with_variables};
use self::span::Member;
use crate::data::{Memo, Region, Trail};
use crate::device::{Target, engine};
use crate::host::descriptor::Variable;
use crate::host::messages::Place;
use crate::host::offload::{Offload, fall_back, offload};
use crate::host::process;
use crate::host::profile::{self, Ran};
use crate::host::team::OpenMp;
use crate::placement::{NativeCopy, Purse};

pub(crate) struct Site {
    template: Template,
    flags: SiteFlags,
    native_copy: NativeCopy,
    /// Supply the module variables of the procedures that were inlined from other files.
    pub providers: Vec<Provider>,
    separate: Backend,
    in_place: Backend,
    /// The last call's estimate of work.
    work: Mutex<Memo<f64>>,
    /// How many calls in a row a span has tried to sweep, in vain.
    misses: AtomicU32,
}

impl Site {
    pub fn new(code: &Code, flags: SiteFlags) -> Option<Self> {
        if offload() == Offload::Disabled {
            return None;
        }
        let _arithmetic = DefaultArithmetic::enter();
        let kernel = code.decode().inspect_err(|cause| fall_back(None, cause)).ok()?;
        let file = kernel.file.clone();
        let line = kernel.line();
        let prepare = |(kernel, providers)| {
            Dump::start("link", &kernel);
            let native_copy = NativeCopy::new(&kernel, flags);
            let template = Template::new(kernel).map_err(|error| error.to_string())?;
            let [separate, in_place] =
                [Target::Separate, Target::InPlace].map(|target| Backend::new(template.kernel(), target));
            Ok(Self {
                template,
                flags,
                native_copy,
                providers,
                separate,
                in_place,
                work: Mutex::new(Memo::new(true)),
                misses: AtomicU32::new(0),
            })
        };
        code.link(kernel)
            .and_then(prepare)
            .inspect_err(|cause| fall_back(Some(Place { file: &file, line }), cause))
            .ok()
    }

    pub fn kernel(&self) -> &Kernel {
        self.template.kernel()
    }

    /// The number of points below which the program may run the native copy without calling; `None` if it must call.
    pub fn native_below(&self) -> Option<i64> {
        let _arithmetic = DefaultArithmetic::enter();
        let points = self.native_copy.least_work / self.template.work_per_point();
        (offload() == Offload::Default && !profile::is_on()).then_some(points as i64)
    }

    /// Whether the segment has run, or will by the end of its span. If not, nothing was stored.
    pub fn run(&'static self, variables: &[Variable]) -> bool {
        let line = self.kernel().line();
        let place = Place { file: &self.kernel().file, line };
        let ran = if self.hold(variables, place) {
            self.report_idle_gpu(place);
            Ran::Cpu
        } else if process::must_run_natively() {
            profile::note(place, "ran natively for its floating-point mode");
            Ran::Native
        } else if self.flags.contains(SiteFlags::IS_AUTOMATIC)
            && offload() == Offload::Default
            && OpenMp::in_parallel_region()
        {
            profile::note(place, "ran natively inside a parallel region");
            Ran::Native
        } else if self.flags.contains(SiteFlags::IS_AUTOMATIC) && self.uses_mapped_data(variables) {
            // The native copy of a `do concurrent` tells the data environment what it reads and writes.
            profile::note(place, "ran natively on the host's copy of a mapped array");
            Ran::Native
        } else {
            self.repeat_or_place(variables, place)
        };
        profile::call(place, ran);
        !matches!(ran, Ran::Native)
    }

    /// Whether the running span has taken the call. If not, every earlier call has run.
    fn hold(&'static self, variables: &[Variable], place: Place) -> bool {
        let may_choose = offload() == Offload::Default;
        if may_choose && (self.native_copy.is_ragged || self.flags.most_calls() == Some(1.0)) {
            span::wait();
            return false;
        }
        let forecast = || {
            let words = Variable::words(variables);
            let call = Call::locate(&self.template, variables, &words, false);
            forecasts::get(&self.template, &self.native_copy, &call, self.work(&call, false, place), place)
        };
        let member = Member { template: &self.template, backend: &self.in_place, misses: &self.misses };
        span::hold(member, variables, may_choose.then_some(&forecast))
    }

    fn uses_mapped_data(&self, variables: &[Variable]) -> bool {
        self.kernel().variables().zip(variables).any(|(id, variable)| {
            crate::data::is_mapped(|| variable.view()?.footprint(self.kernel().array(id).element.bytes()))
        })
    }

    fn work(&self, call: &Call, in_region: bool, place: Place) -> f64 {
        let mut memo = self.work.try_lock().filter(|_| !in_region);
        // SAFETY: the memo is this kernel's.
        if let Some(work) = memo.as_mut().and_then(|memo| unsafe { memo.find(call.words) }) {
            return *work;
        }
        let trail = if memo.is_some() { Trail::new() } else { Trail::default() };
        // SAFETY: only a launch on the call's views is given this.
        let mut memory = unsafe { Memory::new(place, in_region.then(|| call.mappings()), trail) };
        let work = Launch::new(&self.template, call.views().to_vec()).work(&mut memory);
        memo.iter_mut().for_each(|memo| memo.keep(call.words, std::mem::take(&mut memory.trail), work));
        work
    }

    fn repeat_or_place(&self, variables: &[Variable], place: Place) -> Ran {
        let words = &Variable::words(variables);
        if !engine::is_separate() || !Region::is_running() || self.flags.contains(SiteFlags::IS_AUTOMATIC) {
            return self.place_and_run(variables, words, false, None, place);
        }
        Region::with_memo(std::ptr::from_ref(self).addr(), |mut memo| {
            // SAFETY: the memo is this site's, and the words are the running call's.
            let has_run = unsafe {
                let known = memo.as_mut().and_then(|memo| memo.find(words));
                known.is_some_and(|known| self.separate.repeat(self.kernel(), known))
            };
            if has_run { Ran::Device } else { self.place_and_run(variables, words, true, memo, place) }
        })
    }

    /// `in_region` says that a target region is running on separate memory.
    fn place_and_run(
        &self,
        variables: &[Variable],
        words: &[i64],
        in_region: bool,
        memo: Option<&mut Memo<Known>>,
        place: Place,
    ) -> Ran {
        let _arithmetic = DefaultArithmetic::enter();
        let mut call = Call::locate(&self.template, variables, words, in_region);
        let work = (offload() == Offload::Default).then(|| self.work(&call, in_region, place));
        if in_region {
            let gain = work.map(|work| call.traffic.gain_on_device(work, OpenMp::threads()));
            let is_worth_it = !call.traffic.is_unbounded && gain.is_none_or(|gain| gain > 0.0);
            if is_worth_it && engine::has_device() && self.separate.run(&self.template, &call, gain, place.line, memo) {
                return Ran::Device;
            }
            Region::pin();
            // Pinning may have moved globals to the host's addresses.
            call = Call::locate(&self.template, variables, words, in_region);
        }
        if work.is_some_and(|work| work < self.native_copy.least_work) {
            profile::note(place, "was too small to offload");
            return Ran::Native;
        }
        self.report_idle_gpu(place);
        let has_run = match work {
            Some(work) => self.run_if_it_pays(&call, work, place),
            None => self.run_on_cpu(&call, None, place),
        };
        if has_run { Ran::Cpu } else { Ran::Native }
    }

    fn report_idle_gpu(&self, place: Place) {
        if !self.flags.intersects(SiteFlags::ON_HOST | SiteFlags::IS_AUTOMATIC) {
            engine::report_idle_gpu(place);
        }
    }

    fn run_on_cpu(&self, call: &Call, gain: Option<f64>, place: Place) -> bool {
        engine::has_cpu() && self.in_place.run(&self.template, call, gain, place.line, None)
    }

    fn run_if_it_pays(&self, call: &Call, work: f64, place: Place) -> bool {
        if self.native_copy.is_ragged {
            profile::note(place, "ran natively, since its inner loops differ in length");
            return false;
        }
        let forecast = forecasts::get(&self.template, &self.native_copy, call, work, place);
        if forecast.gain().is_none() {
            profile::note(place, "ran natively, since XLA would be no faster");
        }
        if OpenMp::in_any_parallel_region() {
            return forecast.gain().is_some_and(|gain| self.run_on_cpu(call, Some(gain), place));
        }
        let is_admitted = |gain: &f64| {
            let answer = self.in_place.executables.admit(&self.template, work, *gain, self.flags.most_calls());
            answer.inspect_err(|refusal| profile::note(place, refusal.note())).is_ok()
        };
        let gained = forecast.gain().filter(is_admitted).filter(|gain| self.run_on_cpu(call, Some(*gain), place));
        gained.map_or_else(|| Purse::add_native_time(forecast.native), Purse::add_gain);
        gained.is_some()
    }
}
