//! The CPU, working in the program's own memory: each thread launches its share of each phase on a device of its own.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use fxla_ir::{ArrayId, FlatKernel, Input, Type};
use fxla_library::Team;
use fxla_lower::{Lowered, SweepPlan, Target, lower};
use fxla_stablehlo::{TILED_LENGTH, TILED_MARGIN, Tiled, TiledPhase};
use itertools::Itertools;
use parking_lot::Mutex;

use super::scratch::{self, Arena, Pool};
use super::wraps::{HostVector, Line, Wraps};
use crate::{
    Access, Cache, Client, CompileOptions, Device, Error, Executable, Handle, Origin, Result, Variables, uncached,
};

/// The plugin copies a buffer that is aligned to less.
const ALIGNMENT: usize = 64;
/// The bytes of address space whose variables share a buffer.
const REACH: usize = 1 << 32;

/// The schedule is already explicit. These passes would change its arithmetic or its order, or only take time.
const DISABLED_PASSES: &str = "algsimp,simplification,post_scatter_expansion_simplification,\
    simplification_after_layout_assignment,fusion,fusion-wrapper,layout-assignment,cpu-parallel-task-assigner,\
    small-while-loop-hoisting";

/// Runs the tiled schedule on the caller's threads.
pub struct InPlace {
    client: Client,
    cache: Cache,
    team: &'static dyn Team,
    scratch: Pool,
    /// One for each of the client's devices.
    wraps: Vec<Mutex<Wraps>>,
}

struct Compiled {
    tiled: Tiled,
    phases: Vec<Executable>,
}

/// One launch, with an address for each variable and temporary.
struct Execution<'a> {
    device: &'a InPlace,
    executable: &'a Compiled,
    operands: &'a [i64],
    parts: usize,
    addresses: Vec<(ArrayId, usize)>,
}

impl InPlace {
    /// `client` is the CPU's.
    pub fn new(client: Client, cache: Cache, team: &'static dyn Team) -> Self {
        let wraps = (0..client.device_count()).map(|_| Mutex::default()).collect();
        Self { client, cache, team, scratch: Pool::default(), wraps }
    }

    /// A launch of the result takes the operands that the plan's `Trips` give.
    pub fn compile_sweep(&self, plan: SweepPlan) -> Result<(Handle, Origin)> {
        self.compile_phases(plan.lower()?)
    }

    /// The origin is that of the phase that was hardest to get.
    fn compile_phases(&self, mut tiled: Tiled) -> Result<(Handle, Origin)> {
        let options = CompileOptions::default()
            .with("xla_disable_hlo_passes", DISABLED_PASSES)
            .with("xla_cpu_copy_insertion_use_region_analysis", true)
            .with("xla_cpu_parallel_codegen_split_count", 1);
        let [unoptimised, options] = [0, 3].map(|level| options.clone().with("xla_backend_optimization_level", level));
        if tiled.phases.iter().any(|phase| phase.stores_uncached) {
            uncached::prepare_to_compile(self.client.plugin().path());
        }
        let compile = |phase: &TiledPhase| {
            let options = if phase.is_trivial { &unoptimised } else { &options };
            let (executable, origin) = self.cache.compile_cached(&self.client, &phase.stablehlo, options)?;
            let is_in_place = executable.temporary_bytes()? < TILED_LENGTH as usize;
            if is_in_place { Ok((executable, origin)) } else { Err(Error::NotInPlace) }
        };
        let compiled: Result<Vec<_>> = side_by_side(self.team, &tiled.phases, compile).into_iter().collect();
        let (phases, origins): (Vec<_>, Vec<_>) = compiled?.into_iter().unzip();
        let origin = origins.into_iter().fold(Origin::Bundle, Origin::min);
        tiled.phases.iter_mut().for_each(|phase| phase.stablehlo = String::new());
        Ok((Arc::new(Compiled { tiled, phases }), origin))
    }
}

impl Device for InPlace {
    fn compile(&self, kernel: FlatKernel, threads: usize) -> Result<(Handle, Origin)> {
        let Lowered::Tiled(tiled) = lower(kernel, Target::Tiled { threads })? else {
            unreachable!("the target is tiled")
        };
        self.compile_phases(tiled)
    }

    fn launch(&self, executable: &Handle, variables: Variables, operands: &[i64]) -> Result<()> {
        let executable: &Compiled = executable.downcast_ref().expect("the executable is this device's");
        let parts = executable.tiled.parts(operands, self.team.size());
        let temporaries = executable.tiled.scratch(operands, parts);
        let (offsets, bytes) = scratch::lay_out(temporaries.iter().map(|(_, bytes, life)| (*bytes, life.clone())));
        let mut arena = self.scratch.take(bytes)?;
        let base = arena.as_mut().map_or(2 * ALIGNMENT, Arena::address);
        let temporaries = temporaries.iter().zip(offsets).map(|((array, ..), offset)| (*array, base + offset));
        let addresses = executable.tiled.variables().zip(variables.addresses()?).chain(temporaries).collect();
        let launch = Execution { device: self, executable, operands, parts, addresses };
        // SAFETY: whoever made `variables` vouches for them, and the arena is this launch's alone.
        unsafe { launch.run() }?;
        self.scratch.put_back(arena);
        Ok(())
    }
}

impl Execution<'_> {
    /// # Safety
    /// The addresses are as [`Variables::in_host_memory`] asks.
    unsafe fn run(&self) -> Result<()> {
        let team = self.device.team;
        crate::routines::TEAM.set(team);
        let failure = OnceLock::new();
        let Compiled { tiled, phases: executables } = self.executable;
        let parts = tiled.phases.iter().map(|phase| tiled.parts_of(phase, self.operands, self.parts)).collect_vec();
        // A phase for one thread is still told of all the parts, whose totals it may combine.
        let launches = tiled
            .phases
            .iter()
            .zip(&parts)
            .map(|(phase, parts)| if phase.is_parallel { *parts } else { 1 })
            .collect_vec();
        let share = |phase: usize, part| {
            // SAFETY: the caller's promise. The schedule gives the parts of a phase different elements to store.
            let run = || unsafe { self.run_part(&tiled.phases[phase], &executables[phase], part, parts[phase]) };
            if failure.get().is_none()
                && let Err(error) = run()
            {
                failure.get_or_init(|| error);
            }
        };
        let mut next = 0;
        while next < parts.len() {
            // The threads are woken for a shared phase, and stay until the last one that follows.
            let reach = (next..parts.len()).take_while(|phase| launches[next] > 1 && !tiled.phases[*phase].forks);
            let last = reach.filter(|phase| launches[*phase] > 1).max();
            match last {
                Some(last) => team.run_rounds(&launches[next..=last], &|round, part| share(next + round, part)),
                None => share(next, 0),
            }
            next = last.unwrap_or(next) + 1;
        }
        failure.into_inner().map_or(Ok(()), Err)?;
        if tiled.phases.iter().any(|phase| phase.stores_uncached) { uncached::check_bound() } else { Ok(()) }
    }

    fn address(&self, array: ArrayId) -> usize {
        self.addresses.iter().find(|(id, _)| *id == array).expect("each array of a phase has an address").1
    }

    /// Where an array's parameter starts. A variable's starts far ahead, so that one kept buffer serves a section that
    /// moves. Only unoptimised code makes the false dependences' load from the start, which must then be valid memory.
    fn wrapped_at(&self, phase: &TiledPhase, array: ArrayId) -> usize {
        let near = self.address(array) / ALIGNMENT * ALIGNMENT - TILED_MARGIN as usize;
        let is_near = phase.is_trivial || !self.executable.tiled.array(array).storage.is_variable();
        if is_near { near } else { (near / REACH * REACH).max(ALIGNMENT) }
    }

    /// # Safety
    /// As for [`Self::run`], and no other thread runs this part.
    unsafe fn run_part(&self, phase: &TiledPhase, executable: &Executable, part: usize, parts: usize) -> Result<()> {
        let client = &self.device.client;
        let device = own_device() % client.device_count();
        let mut wraps = self.device.wraps[device].lock();
        let given = |input| match input {
            Input::Part => part as i64,
            Input::Parts => parts as i64,
            Input::Start(array) => {
                let unit = self.executable.tiled.array(array).element;
                ((self.address(array) - self.wrapped_at(phase, array)) / unit.bytes()) as i64
            }
            _ => input.given(self.operands),
        };
        let words = self.executable.tiled.words(phase, given);
        let count = words.len();
        let lines = count.div_ceil(8).max(wraps.words.len());
        wraps.words.resize(lines, Line([0; 8]));
        wraps.words.iter_mut().flat_map(|line| &mut line.0).zip(words).for_each(|(place, word)| *place = word);
        let arrays = phase.arrays.iter().map(|&(array, unit, is_stored)| {
            let access = if is_stored { Access::Write } else { Access::Read };
            HostVector { unit, address: self.wrapped_at(phase, array), count: TILED_LENGTH as usize, access }
        });
        let address = wraps.words.as_ptr().expose_provenance();
        let words = HostVector { unit: Type::I64, address, count, access: Access::Read };
        // SAFETY: the launch touches only the words and the stage's own elements.
        unsafe { wraps.run(client, device, executable, &[words].into_iter().chain(arrays).collect::<Vec<_>>()) }?;
        if phase.stores_uncached {
            uncached::fence();
        }
        Ok(())
    }
}

/// Maps `items` on the threads of a team, each of which takes the next item when it is free.
fn side_by_side<T: Sync, R: Send>(team: &dyn Team, items: &[T], map: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let results = Mutex::new(Vec::new());
    team.run(team.size().min(items.len()).max(1), &|_| {
        let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|at| *at < items.len());
        for at in std::iter::from_fn(take) {
            let result = map(&items[at]);
            results.lock().push((at, result));
        }
    });
    let mut results = results.into_inner();
    results.sort_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}

/// A PJRT device for the calling thread. Two threads on one device would take turns.
fn own_device() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static OWN: usize = NEXT.fetch_add(1, Ordering::Relaxed));
    OWN.with(|own| *own)
}
