//! The CPU, working in the program's own memory: each thread launches its share of each phase on a device of its own.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use fxla_ir::{ArrayId, FlatKernel, Input, Type};
use fxla_library::Team;
use fxla_lower::{Lowered, Target, lower};
use fxla_stablehlo::{TILED_LENGTH, TILED_MARGIN, Tiled, TiledPhase};
use parking_lot::Mutex;

use super::scratch::{self, Arena, Pool};
use super::wraps::{Line, Place, Wraps};
use crate::{Access, Cache, Client, CompileOptions, Error, Executable, Origin, Result};

/// The plugin copies a buffer that is aligned to less.
const ALIGNMENT: usize = 64;

/// The schedule is already explicit. These passes would change its arithmetic or its order, or only take time.
const DISABLED_PASSES: &str = "algsimp,simplification,post_scatter_expansion_simplification,\
    simplification_after_layout_assignment,fusion,fusion-wrapper,layout-assignment,cpu-parallel-task-assigner,\
    small-while-loop-hoisting";

pub struct InPlace {
    client: Client,
    cache: Cache,
    scratch: Pool,
    /// One for each of the client's devices.
    wraps: Vec<Mutex<Wraps>>,
}

pub struct InPlaceExecutable {
    tiled: Tiled,
    phases: Vec<Executable>,
}

/// A launch that has all it needs, and has stored nothing yet.
pub struct Prepared<'a> {
    device: &'a InPlace,
    executable: &'a InPlaceExecutable,
    operands: &'a [i64],
    parts: usize,
    addresses: Vec<(ArrayId, usize)>,
    arena: Option<Arena>,
}

impl InPlace {
    /// `client` is the CPU's.
    pub fn new(client: Client, cache: Cache) -> Self {
        let wraps = (0..client.device_count()).map(|_| Mutex::default()).collect();
        Self { client, cache, scratch: Pool::default(), wraps }
    }

    /// The origin is that of the phase that was hardest to get.
    pub fn compile(&self, kernel: FlatKernel, threads: usize) -> Result<(InPlaceExecutable, Origin)> {
        let options = CompileOptions::default()
            .with("xla_disable_hlo_passes", DISABLED_PASSES)
            .with("xla_cpu_copy_insertion_use_region_analysis", true)
            .with("xla_cpu_parallel_codegen_split_count", 1);
        let unoptimised = options.clone().with("xla_backend_optimization_level", 0);
        let Lowered::Tiled(mut tiled) = lower(kernel, Target::Tiled { threads })? else {
            unreachable!("the target is tiled")
        };
        let mut phases = Vec::new();
        let mut origin = Origin::Bundle;
        for phase in &mut tiled.phases {
            let (executable, from) = self.cache.compile_cached(
                &self.client,
                &std::mem::take(&mut phase.stablehlo),
                if phase.is_trivial { &unoptimised } else { &options },
            )?;
            if executable.temporary_bytes()? >= TILED_LENGTH as usize {
                return Err(Error::NotInPlace);
            }
            phases.push(executable);
            origin = origin.min(from);
        }
        Ok((InPlaceExecutable { tiled, phases }, origin))
    }

    /// `variables` are the addresses of the kernel's variables.
    pub fn prepare<'a>(
        &'a self,
        executable: &'a InPlaceExecutable,
        variables: impl IntoIterator<Item = usize>,
        operands: &'a [i64],
        team: &dyn Team,
    ) -> Result<Prepared<'a>> {
        let parts = executable.tiled.parts(operands, team.size());
        let temporaries = executable.tiled.scratch(operands, parts);
        let (offsets, bytes) = scratch::lay_out(temporaries.iter().map(|(_, bytes, life)| (*bytes, life.clone())));
        let mut arena = self.scratch.take(bytes)?;
        let base = arena.as_mut().map_or(2 * ALIGNMENT, Arena::address);
        let temporaries = temporaries.iter().zip(offsets).map(|((array, ..), offset)| (*array, base + offset));
        let addresses = executable.tiled.variables().zip(variables).chain(temporaries).collect();
        Ok(Prepared { device: self, executable, operands, parts, addresses, arena })
    }
}

impl Prepared<'_> {
    /// # Safety
    /// The addresses and operands are those of a stage that the executable was specialised for, and nothing else
    /// touches the elements that it stores, or stores those that it loads.
    pub unsafe fn run(self, team: &'static dyn Team) -> Result<()> {
        crate::routines::TEAM.set(team);
        let failure = OnceLock::new();
        for (phase, executable) in self.executable.tiled.phases.iter().zip(&self.executable.phases) {
            let parts = self.executable.tiled.parts_of(phase, self.operands, self.parts);
            let share = |part| {
                // SAFETY: the caller's promise. The schedule gives the parts of a phase different elements to store.
                if let Err(error) = unsafe { self.launch(phase, executable, part, parts) } {
                    failure.get_or_init(|| error);
                }
            };
            if phase.is_parallel && parts > 1 {
                team.run(parts, &share)
            } else {
                share(0)
            }
            if let Some(error) = failure.get() {
                return Err(error.clone());
            }
        }
        self.device.scratch.put_back(self.arena);
        Ok(())
    }

    fn address(&self, array: ArrayId) -> usize {
        self.addresses.iter().find(|(id, _)| *id == array).expect("each array of a phase has an address").1
    }

    fn wrapped_at(&self, array: ArrayId) -> usize {
        self.address(array) / ALIGNMENT * ALIGNMENT - TILED_MARGIN as usize
    }

    unsafe fn launch(&self, phase: &TiledPhase, executable: &Executable, part: usize, parts: usize) -> Result<()> {
        let client = &self.device.client;
        let device = own_device() % client.device_count();
        let mut wraps = self.device.wraps[device].lock();
        let given = |input| match input {
            Input::Part => part as i64,
            Input::Parts => parts as i64,
            Input::Start(array) => {
                let unit = self.executable.tiled.array(array).element;
                ((self.address(array) - self.wrapped_at(array)) / unit.bytes()) as i64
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
            Place { unit, address: self.wrapped_at(array), count: TILED_LENGTH as usize, access }
        });
        let address = wraps.words.as_ptr().expose_provenance();
        let words = Place { unit: Type::I64, address, count, access: Access::Read };
        // SAFETY: the launch touches only the words and the stage's own elements.
        unsafe { wraps.run(client, device, executable, &[words].into_iter().chain(arrays).collect::<Vec<_>>()) }
    }
}

/// Two threads on one device would take turns.
fn own_device() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static OWN: usize = NEXT.fetch_add(1, Ordering::Relaxed));
    OWN.with(|own| *own)
}
