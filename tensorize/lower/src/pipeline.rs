//! The passes, in order. The verifier runs after each, and `FXLA_DUMP` shows what each has made.

use fxla_ir::{Dump, FlatKernel, Invalid};
use fxla_math::Flavour;
use fxla_passes::{Operands, expand, hoist, isolate_routines, key_extrema, separate, simplify};
use fxla_schedule::schedule;
use fxla_stablehlo::{Tiled, Whole, WholeOptions};

/// What a flat kernel is lowered for.
#[derive(Clone, Copy)]
pub enum Target {
    /// The CPU, in the program's own memory. Loops are cut so that they share evenly among `threads`.
    Tiled { threads: usize },
    /// A device whose compiler does its own tiling. Every extent of the kernel must be a constant.
    Whole(WholeOptions),
    /// One stage of a standalone module.
    Standalone,
}

/// What [`lower`] gives for the [`Target`] of the same name.
pub enum Lowered {
    Tiled(Tiled),
    Whole(Whole),
    Standalone(FlatKernel),
}

/// Runs the passes that `target` needs, and writes the result.
pub fn lower(kernel: FlatKernel, target: Target) -> Result<Lowered, Miscompiled> {
    let mut lowering = Lowering::start(kernel)?;
    lowering.run(SIMPLIFY)?;
    match target {
        Target::Tiled { threads } => {
            lowering.run(ISOLATE_IN_PLACE)?;
            lowering.run(HOIST)?;
            lowering.run(SEPARATE)?;
            lowering.schedule_and_write(threads)
        }
        Target::Whole(_) | Target::Standalone => {
            lowering.run(ISOLATE)?;
            // The CPU's own exponential and logarithm mishandle subnormals.
            let is_for_cpu = matches!(target, Target::Whole(options) if options.is_for_cpu);
            lowering.run(if is_for_cpu { EXPAND_FOR_CPU } else { EXPAND })?;
            lowering.run(KEY_EXTREMA)?;
            Ok(lowering.write_whole(target))
        }
    }
}

/// A rewrite of a flat kernel, with the name that dumps and file tests know it by.
#[derive(Clone, Copy)]
pub struct Pass {
    pub name: &'static str,
    pub run: fn(&mut FlatKernel),
}

const SIMPLIFY: Pass = Pass { name: "simplify", run: simplify };
const ISOLATE_IN_PLACE: Pass =
    Pass { name: "isolate_in_place", run: |kernel| isolate_routines(kernel, Operands::InPlace) };
const HOIST: Pass = Pass { name: "hoist", run: hoist };
const SEPARATE: Pass = Pass { name: "separate", run: separate };
const ISOLATE: Pass = Pass { name: "isolate", run: |kernel| isolate_routines(kernel, Operands::Copied) };
const EXPAND: Pass = Pass { name: "expand", run: |kernel| expand(kernel, Flavour::Library) };
const EXPAND_FOR_CPU: Pass = Pass { name: "expand_for_cpu", run: |kernel| expand(kernel, Flavour::Vector) };
const KEY_EXTREMA: Pass = Pass { name: "key_extrema", run: key_extrema };

/// For tests, which find a pass by its name.
pub const PASSES: [Pass; 8] =
    [SIMPLIFY, ISOLATE_IN_PLACE, HOIST, SEPARATE, ISOLATE, EXPAND, EXPAND_FOR_CPU, KEY_EXTREMA];

/// A pass has made an invalid program, which is a bug in fxla.
#[derive(Debug, thiserror::Error)]
#[error("a bug in fxla: after the pass `{pass}`, {invalid}")]
pub struct Miscompiled {
    pass: &'static str,
    invalid: Invalid,
}

fn blame(pass: &'static str) -> impl Fn(Invalid) -> Miscompiled {
    move |invalid| Miscompiled { pass, invalid }
}

/// A kernel on its way through the passes.
struct Lowering {
    kernel: FlatKernel,
    dump: Dump,
}

impl Lowering {
    fn start(kernel: FlatKernel) -> Result<Self, Miscompiled> {
        let dump = Dump::start("specialise", &kernel);
        kernel.verify().map_err(blame("specialise"))?;
        Ok(Self { kernel, dump })
    }

    fn run(&mut self, Pass { name, run }: Pass) -> Result<(), Miscompiled> {
        run(&mut self.kernel);
        self.dump.write(name, &self.kernel);
        self.kernel.verify().map_err(blame(name))
    }

    fn schedule_and_write(mut self, threads: usize) -> Result<Lowered, Miscompiled> {
        let schedule = schedule(self.kernel, threads as i64);
        self.dump.write("schedule", &schedule);
        schedule.verify().map_err(blame("schedule"))?;
        let tiled = Tiled::new(schedule);
        tiled.phases.iter().for_each(|phase| self.dump.write("stablehlo", &phase.stablehlo));
        Ok(Lowered::Tiled(tiled))
    }

    fn write_whole(mut self, target: Target) -> Lowered {
        let Target::Whole(options) = target else { return Lowered::Standalone(self.kernel) };
        let whole = Whole::new(self.kernel, options);
        self.dump.write("stablehlo", &whole.stablehlo);
        Lowered::Whole(whole)
    }
}
