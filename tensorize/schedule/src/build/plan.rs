//! Chooses between a pass over memory for each group of nests, and one sweep for them all.

use fxla_ir::FlatKernel;

use super::blocks;
use super::footprint::footprint;
use super::phases::{Pass, Phases, passes, tasks};
use super::sweep::{Sweep, Trips};
use crate::schedule::Schedule;

/// Schedules a flat kernel, cutting loops so that they share evenly among `threads`. The passes `isolate_in_place`,
/// `hoist` and `separate` must have run.
pub fn schedule(mut kernel: FlatKernel, threads: i64) -> Schedule {
    let untouched = kernel.clone();
    blocks::split_reductions(&mut kernel, threads);
    let (tasks, work) = tasks(&mut kernel);
    let passes = passes(&kernel, tasks, threads);
    if let Some(bytes) = bytes_to_sweep(&kernel, &passes)
        && let Some(sweep) = Sweep::new(untouched, Trips::ONE)
        && sweep.depth(bytes, threads as usize) > 0
    {
        return sweep.schedule(threads);
    }
    let mut phases = Phases::new(kernel, threads);
    passes.into_iter().for_each(|pass| phases.add_pass(pass));
    phases.finish(work)
}

/// The memory that the passes touch, if they fetch much of it more than once.
fn bytes_to_sweep(kernel: &FlatKernel, passes: &[Pass]) -> Option<i64> {
    let groups: Vec<_> = passes
        .iter()
        .map(|pass| if let Pass::Nests(nests) = pass { Some(nests) } else { None })
        .collect::<Option<_>>()?;
    let apart = groups.iter().map(|nests| footprint(kernel, *nests) as f64).sum::<f64>();
    let together = footprint(kernel, groups.into_iter().flatten());
    (together >= Sweep::LEAST_BYTES && together as f64 <= (1.0 - Sweep::LEAST_SHARE_SAVED) * apart).then_some(together)
}
