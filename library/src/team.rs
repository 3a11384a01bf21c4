//! The threads that share a piece of work. The caller supplies them, so that this crate starts none of its own.

/// The threads that share a launch.
pub trait Team: Sync {
    /// How many threads the calling thread may use.
    fn size(&self) -> usize;

    /// Calls `share` once for each of `0..parts`, and returns when all have.
    fn run(&self, parts: usize, share: &(dyn Fn(usize) + Sync));

    /// As [`Self::run`] for each round in turn. `share` is given the round's position in `parts`, and then the part.
    fn run_rounds(&self, parts: &[usize], share: &(dyn Fn(usize, usize) + Sync)) {
        parts.iter().enumerate().for_each(|(round, parts)| self.run(*parts, &|part| share(round, part)));
    }
}

/// The calling thread by itself.
pub struct Alone;

impl Team for Alone {
    fn size(&self) -> usize {
        1
    }

    fn run(&self, parts: usize, share: &(dyn Fn(usize) + Sync)) {
        (0..parts).for_each(share);
    }
}

/// Calls `share` with each part and the number of parts, on as many threads as `flops` are worth.
pub(crate) fn divide(team: &dyn Team, flops: usize, most: usize, share: impl Fn(usize, usize) + Sync) {
    const FLOPS_PER_THREAD: usize = 100_000;
    match (flops / FLOPS_PER_THREAD).min(most).min(team.size()) {
        ..=1 => share(0, 1),
        parts => team.run(parts, &|part| share(part, parts)),
    }
}
