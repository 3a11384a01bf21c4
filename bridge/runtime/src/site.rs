//! One segment of a region: its kernel, its executables, and what happens when it is called.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fxla_abi::SiteFlags;
use fxla_bind::{Launch, Stage, Template};
use fxla_ir::{Dump, Kernel, View};
use fxla_pjrt::{DefaultArithmetic, Handle, Origin};

use crate::data::{Mapping, Region};
use crate::descriptor::Variable;
use crate::engine::{self, Failure};
use crate::executables::{Executables, Order};
use crate::memory::Memory;
use crate::messages::{Place, fall_back, stop, stop_with};
use crate::placement::{MIN_WORK, Offload, Traffic, offload};
use crate::procedures::{Code, Provider};
use crate::profile::{self, Activity, Ran};
use crate::recall::Recall;
use crate::team::OpenMp;
use crate::{process, transfer};

pub(crate) struct Site {
    template: Template,
    flags: SiteFlags,
    pub providers: Vec<Provider>,
    on_device: Backend,
    on_cpu: Backend,
    work: Recall<f64>,
    /// The last call's stage, if it had only one.
    only_stage: Recall<Arc<Stage>>,
}

/// The segment's state on one device.
struct Backend {
    executables: Executables,
    has_failed: AtomicBool,
}

/// One try at running a call on XLA.
struct Attempt<'a> {
    site: &'a Site,
    variables: &'a [Variable],
    /// `None` on the CPU.
    mappings: Option<&'a [Arc<Mapping>]>,
    /// What the call would save. `None` once it must run here.
    gain: Option<f64>,
    line: u32,
    has_stored: bool,
}

impl Site {
    pub fn new(code: &Code, flags: SiteFlags) -> Option<Self> {
        if offload() == Offload::Disabled {
            return None;
        }
        let _arithmetic = DefaultArithmetic::enter();
        let kernel = code.decode().inspect_err(|cause| fall_back(None, cause)).ok()?;
        let (file, line) = (kernel.file.clone(), kernel.line());
        let prepare = |(kernel, providers)| {
            Dump::start("link", &kernel);
            let template = Template::new(kernel).map_err(|error| error.to_string())?;
            let backend = |on_cpu| Backend {
                executables: Executables::new(&template.kernel().graph, on_cpu),
                has_failed: AtomicBool::new(false),
            };
            let [on_device, on_cpu] = [false, true].map(backend);
            let (work, only_stage) = Default::default();
            Ok(Self { template, flags, providers, on_device, on_cpu, work, only_stage })
        };
        code.link(kernel)
            .and_then(prepare)
            .inspect_err(|cause| fall_back(Some(Place { file: &file, line }), cause))
            .ok()
    }

    pub fn kernel(&self) -> &Kernel {
        self.template.kernel()
    }

    fn place(&self, line: u32) -> Place<'_> {
        Place { file: &self.kernel().file, line }
    }

    fn first_line(&self) -> u32 {
        self.kernel().statements.first().map_or(0, |first| first.line)
    }

    /// In points, which is what the program's inline test counts; `None` if every call must come here.
    pub fn native_below(&self) -> Option<i64> {
        let _arithmetic = DefaultArithmetic::enter();
        (offload() == Offload::Default && !profile::is_on()).then(|| (MIN_WORK / self.template.work_per_point()) as i64)
    }

    /// Whether the segment has run. If not, nothing was stored.
    pub fn run(&self, variables: &[Variable]) -> bool {
        let place = self.place(self.first_line());
        let ran = if process::must_run_natively() {
            profile::note(place, "ran natively for its floating-point mode");
            Ran::Native
        } else if self.flags.contains(SiteFlags::IS_AUTOMATIC) && offload() == Offload::Default && OpenMp::has_company()
        {
            profile::note(place, "ran natively inside a parallel region");
            Ran::Native
        } else if self.flags.contains(SiteFlags::IS_AUTOMATIC) && self.uses_mapped_data(variables) {
            // The native copy of a `do concurrent` tells the data environment what it reads and writes.
            profile::note(place, "ran natively on the host's copy of a mapped array");
            Ran::Native
        } else {
            self.place_and_run(variables, place)
        };
        profile::call(place, ran);
        !matches!(ran, Ran::Native)
    }

    fn uses_mapped_data(&self, variables: &[Variable]) -> bool {
        self.kernel().variables().zip(variables).any(|(id, variable)| {
            crate::data::is_mapped(|| variable.view()?.footprint(self.kernel().array(id).element.bytes()))
        })
    }

    /// Where the variables are, and the mappings that they lie in.
    fn locate(&self, variables: &[Variable], in_region: bool) -> (Vec<Option<View>>, Vec<Arc<Mapping>>, Traffic) {
        let mut views: Vec<Option<View>> = variables.iter().map(Variable::view).collect();
        let (mut mappings, mut traffic) = (Vec::new(), Traffic::default());
        for (id, view) in self.kernel().variables().zip(&mut views).filter(|_| in_region) {
            let (Some(view), element_bytes) = (view, self.kernel().array(id).element.bytes()) else { continue };
            match Region::find(view, element_bytes) {
                Some(mapping) if mappings.iter().any(|known| Arc::ptr_eq(known, &mapping)) => {}
                Some(mapping) => {
                    traffic.add_mapped(&mapping);
                    mappings.push(mapping);
                }
                None if view.elements() < 0 && self.template.has_unknown_reach(id) => traffic.is_unbounded = true,
                None => traffic.add_unmapped(view.elements().abs() * element_bytes as i64),
            }
        }
        (views, mappings, traffic)
    }

    fn work(&self, views: &[Option<View>], mut memory: Memory) -> f64 {
        self.work.find(views, &memory).unwrap_or_else(|| {
            let work = Launch::new(&self.template, views.to_vec()).work(&mut memory);
            if let Some(reads) = memory.take_reads() {
                self.work.keep(views, reads, &work);
            }
            work
        })
    }

    fn place_and_run(&self, variables: &[Variable], place: Place) -> Ran {
        let _arithmetic = DefaultArithmetic::enter();
        let in_region = engine::is_separate() && Region::is_running() && !self.flags.contains(SiteFlags::IS_AUTOMATIC);
        let (mut views, mappings, traffic) = self.locate(variables, in_region);
        let is_free = offload() == Offload::Default;
        let work = is_free.then(|| self.work(&views, Memory::new(place, in_region.then_some(&mappings))));
        let attempt =
            |mappings, gain| Attempt { site: self, variables, mappings, gain, line: place.line, has_stored: false };
        if in_region {
            let gain = work.map(|work| traffic.gain_on_device(work, OpenMp::threads()));
            let is_worth_it = !traffic.is_unbounded && gain.is_none_or(|gain| gain > 0.0);
            if is_worth_it && engine::has_device() && attempt(Some(&mappings), gain).run(&views) {
                return Ran::Device;
            }
            Region::pin();
            // That may have moved globals to the host's addresses.
            (views, ..) = self.locate(variables, in_region);
        }
        if work.is_some_and(|work| work < MIN_WORK) {
            profile::note(place, "was too small to offload");
            return Ran::Native;
        } else if !self.flags.intersects(SiteFlags::ON_HOST | SiteFlags::IS_AUTOMATIC) {
            engine::report_idle_gpu(place);
        }
        if is_free && self.flags.contains(SiteFlags::IS_BETTER_NATIVE) {
            profile::note(place, "ran as OpenMP's own loop, which is faster on the CPU");
        } else if engine::has_cpu() && attempt(None, work).run(&views) {
            return Ran::Cpu;
        }
        Ran::Native
    }
}

impl Attempt<'_> {
    fn backend(&self) -> &Backend {
        if self.mappings.is_some() { &self.site.on_device } else { &self.site.on_cpu }
    }

    /// Whether the call has run. If not, nothing was stored.
    fn run(mut self, views: &[Option<View>]) -> bool {
        if self.backend().has_failed.load(Ordering::Relaxed) {
            profile::note(self.site.place(self.line), "avoided a device on which it had failed");
            return false;
        }
        self.run_stages(views).unwrap_or_else(|Failure { cause, is_clean }| {
            let place = self.site.place(self.line);
            if !is_clean || self.has_stored {
                stop(Some(place), format_args!("{cause}; the region's results are incomplete"));
            }
            self.backend().has_failed.store(true, Ordering::Relaxed);
            fall_back(Some(place), &cause);
            false
        })
    }

    fn run_stages(&mut self, views: &[Option<View>]) -> Result<bool, Failure> {
        let (site, kernel) = (self.site, self.site.kernel());
        let mut memory = Memory::new(site.place(self.line), self.mappings);
        if let Some(stage) = site.only_stage.find(views, &memory) {
            return self.run_stage(&stage);
        }
        let mut launch = Launch::new(&site.template, views.to_vec());
        let mut is_first = true;
        loop {
            let stage = launch.next_stage(&mut memory).map(Arc::new).map_err(|error| {
                self.line = error.line;
                if let Some(status) = error.exit_status {
                    stop_with(status, Some(site.place(error.line)), &error);
                }
                Failure::before_storing(error)
            })?;
            let is_only = std::mem::take(&mut is_first) && stage.is_last;
            if let Some(reads) = memory.take_reads().filter(|_| is_only && stage.reallocation.is_none()) {
                site.only_stage.keep(views, reads, &stage);
            }
            if !self.run_stage(&stage)? {
                return Ok(false);
            }
            if let Some((array, view)) = &stage.reallocation {
                let position = kernel.variables().position(|id| id == *array).expect("only variables are reallocated");
                let (variable, array) = (&self.variables[position], kernel.array(*array));
                if variable.view().is_some_and(|old| !crate::data::release(old.address)) {
                    return Err(Failure::while_storing(format_args!(
                        "{} is mapped, so a region cannot change its shape",
                        array.name
                    )));
                }
                let before: Vec<_> = self.variables.iter().map(Variable::view).collect();
                variable.reallocate(view, array.element.bytes());
                // Roots such as `t(i)%u` and `t(j)%u` may be one descriptor.
                for ((id, variable), before) in kernel.variables().zip(self.variables).zip(before) {
                    if variable.view() != before {
                        launch.set_view(id, variable.view());
                    }
                }
                memory.hand_over(view.address);
                (self.has_stored, self.gain) = (true, None);
            }
            if stage.is_last {
                return Ok(true);
            }
        }
    }

    /// Whether it has run.
    fn run_stage(&mut self, stage: &Stage) -> Result<bool, Failure> {
        self.line = stage.line;
        if stage.form.is_empty() {
            return Ok(true);
        }
        let Some(executable) = self.executable(stage)? else { return Ok(false) };
        match self.mappings {
            Some(mappings) => transfer::run(engine::device()?, &executable, stage, self.site.kernel(), mappings)?,
            None => profile::time(self.site.place(stage.line), Activity::Compute, || {
                engine::run_in_place(&executable, stage)
            })?,
        }
        (self.has_stored, self.gain) = (true, None);
        Ok(true)
    }

    /// `None` if the calls so far have not earned a compile.
    fn executable(&self, stage: &Stage) -> Result<Option<Handle>, Failure> {
        let executable = self.backend().executables.choose(stage, self.gain, |order| self.compile(stage, order))?;
        if executable.is_none() {
            profile::note(self.site.place(stage.line), "had not yet done enough work to pay for a compile");
        }
        Ok(executable)
    }

    fn compile(&self, stage: &Stage, Order { pattern, threads, reason }: Order) -> Result<Handle, Failure> {
        let place = self.site.place(stage.line);
        let compile = || {
            let kernel = self.site.template.specialise(&stage.form, pattern);
            let compiled = match self.mappings {
                None => engine::cpu()?
                    .compile(kernel, threads)
                    .map(|(executable, origin)| (Arc::new(executable) as Handle, origin)),
                Some(_) => engine::device()?.compile(kernel),
            };
            compiled.map_err(Failure::before_storing)
        };
        let compiled = profile::time(place, Activity::Compile { reason }, || catch_unwind(AssertUnwindSafe(compile)));
        let (executable, origin) =
            compiled.unwrap_or_else(|_| Err(Failure::before_storing("an internal error in fxla")))?;
        match origin {
            Origin::Bundle => profile::note(place, "found its executable in the bundle"),
            _ => profile::compile(place, reason),
        }
        if origin == Origin::Disk {
            profile::note(place, "found its executable in the disk cache");
        }
        Ok(executable)
    }
}
