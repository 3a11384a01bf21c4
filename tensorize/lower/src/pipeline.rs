//! The passes, in order. The verifier runs after each, and `FXLA_DUMP` shows what each has made.

use fxla_ir::{Dump, FlatKernel, Invalid};
use fxla_math::Flavour;
use fxla_passes::{Operands, expand, hoist, isolate_routines, key_extrema, real_products, separate, simplify};
use fxla_schedule::{Schedule, Sweep, Trips, schedule};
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

/// The passes that a target needs, in order.
pub fn passes(target: Target) -> Vec<Pass> {
    match target {
        // Scheduling expands each statement itself, once it has seen which are products and rolling updates.
        Target::Tiled { .. } => vec![SIMPLIFY, ISOLATE_IN_PLACE, HOIST, SEPARATE],
        // The CPU's own exponential and logarithm mishandle subnormals.
        Target::Whole(WholeOptions { is_for_cpu: true, .. }) => {
            vec![SIMPLIFY, ISOLATE, REAL_PRODUCTS, EXPAND_FOR_CPU, KEY_EXTREMA]
        }
        Target::Whole(_) => vec![SIMPLIFY, ISOLATE, REAL_PRODUCTS, EXPAND, KEY_EXTREMA],
        Target::Standalone => vec![SIMPLIFY, ISOLATE, EXPAND, KEY_EXTREMA],
    }
}

/// Runs a target's passes, and writes the result.
pub fn lower(mut kernel: FlatKernel, target: Target) -> Result<Lowered, Miscompiled> {
    let mut dump = run_passes(&mut kernel, target)?;
    Ok(match target {
        Target::Tiled { threads } => Lowered::Tiled(write_tiled(schedule(kernel, threads as i64), &mut dump)?),
        Target::Whole(options) => {
            let whole = Whole::new(kernel, options);
            dump.write("stablehlo", &whole.stablehlo);
            Lowered::Whole(whole)
        }
        Target::Standalone => Lowered::Standalone(kernel),
    })
}

/// A flat kernel that has had its passes, and can run as a sweep on the CPU.
pub struct SweepPlan {
    pub sweep: Sweep,
    threads: usize,
    dump: Dump,
}

impl SweepPlan {
    /// `None` if the kernel cannot be swept.
    pub fn new(mut kernel: FlatKernel, trips: Trips, threads: usize) -> Result<Option<Self>, Miscompiled> {
        let dump = run_passes(&mut kernel, Target::Tiled { threads })?;
        Ok(Sweep::new(kernel, trips).map(|sweep| Self { sweep, threads, dump }))
    }

    pub fn lower(mut self) -> Result<Tiled, Miscompiled> {
        write_tiled(self.sweep.schedule(self.threads as i64), &mut self.dump)
    }
}

fn run_passes(kernel: &mut FlatKernel, target: Target) -> Result<Dump, Miscompiled> {
    let mut dump = Dump::start("specialise", kernel);
    kernel.verify().map_err(blame("specialise"))?;
    for Pass { name, run } in passes(target) {
        run(kernel);
        dump.write(name, kernel);
        kernel.verify().map_err(blame(name))?;
    }
    Ok(dump)
}

fn write_tiled(schedule: Schedule, dump: &mut Dump) -> Result<Tiled, Miscompiled> {
    dump.write("schedule", &schedule);
    schedule.verify().map_err(blame("schedule"))?;
    let tiled = Tiled::new(schedule);
    tiled.phases.iter().for_each(|phase| dump.write("stablehlo", &phase.stablehlo));
    Ok(tiled)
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
const REAL_PRODUCTS: Pass = Pass { name: "real_products", run: real_products };
const EXPAND: Pass = Pass { name: "expand", run: |kernel| expand(kernel, Flavour::Library) };
const EXPAND_FOR_CPU: Pass = Pass { name: "expand_for_cpu", run: |kernel| expand(kernel, Flavour::Vector) };
const KEY_EXTREMA: Pass = Pass { name: "key_extrema", run: key_extrema };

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
