//! When a thread can afford a compile.
//!
//! All of a thread's segments compile for the CPU out of one *purse*. It opens with enough for a large kernel's first
//! call, and fills with a share of the time that the program has spent and saved, so compiles never add much to a run.
//! Times are forecasts in nanoseconds, for an empty cache: neither the clock nor the cache may decide anything.

use std::cell::Cell;

use fxla_bind::{Stage, Template};

use super::compile_time::{self, MILLISECOND};

/// What is left of a fifth of a second once XLA has been loaded.
const OPENING_BALANCE: f64 = 175.0 * MILLISECOND;
/// The debt that is allowed for a compile which is likely to be repaid.
const OVERDRAFT: f64 = 500.0 * MILLISECOND;
/// The share of native time that may go on compiles.
const SHARE_OF_NATIVE_TIME: f64 = 0.08;
/// The share of what XLA saves that may go on further compiles. The rest allows for a forecast that is wrong.
const SHARE_OF_GAINS: f64 = 0.5;
/// A segment compiles at once if this many calls would repay that.
const CALLS_EXPECTED: f64 = 200.0;
/// Otherwise the segment waits until it has missed this share of the price, which leaves the purse to larger gains.
const SHARE_TO_MISS: f64 = 0.05;
/// As `CALLS_EXPECTED`, for a call that is placed by itself alone, where no purse limits the loss.
const CALLS_EXPECTED_IN_TEAM: f64 = 20.0;

thread_local! {
    static BALANCE: Cell<f64> = const { Cell::new(OPENING_BALANCE) };
}

/// The calling thread's purse. Calls inside a parallel region must leave it alone, since which thread makes them is
/// chance.
pub(crate) struct Purse;

impl Purse {
    pub fn add_native_time(time: f64) {
        BALANCE.set(BALANCE.get() + SHARE_OF_NATIVE_TIME * time);
    }

    pub fn add_gain(gain: f64) {
        BALANCE.set(BALANCE.get() + SHARE_OF_GAINS * gain);
    }

    pub fn pay(price: f64) {
        BALANCE.set(BALANCE.get() - price);
    }

    /// Whether there is enough for a compile that is sure to gain `at_once`.
    fn holds(price: f64, at_once: f64, may_overdraw: bool) -> bool {
        let overdraft = if may_overdraw { OVERDRAFT } else { 0.0 };
        BALANCE.get() + overdraft + SHARE_OF_GAINS * at_once >= price
    }
}

/// Whether one call that would gain this much is worth a compile, whatever came before it.
pub(super) fn pays_alone(gain: f64, price: f64) -> bool {
    gain * CALLS_EXPECTED_IN_TEAM >= price
}

/// Why a call cannot have a compile.
#[derive(Clone, Copy)]
pub(crate) enum Refusal {
    TooFewCalls,
    NotYetEarned,
}

impl Refusal {
    /// For the profile.
    pub fn note(self) -> &'static str {
        match self {
            Self::TooFewCalls => "ran natively, since too few calls were left to repay a compile",
            Self::NotYetEarned => "had not yet done enough work to pay for a compile",
        }
    }
}

/// What one thread's calls of a segment would have gained, had they had an executable.
#[derive(Default)]
pub(crate) struct Credit {
    forgone: f64,
    compiles: u32,
    calls: f64,
    /// With the latest call, if the compiler has found a bound that still holds.
    calls_left: Option<f64>,
}

impl Credit {
    pub fn count_call(&mut self, most_calls: Option<f64>) {
        self.calls_left = most_calls.map(|most| most - self.calls).filter(|left| *left >= 1.0);
        self.calls += 1.0;
    }

    /// Whether to compile for the CPU, for a call that would gain this much. A call that is refused counts as missed.
    pub fn ask_for_cpu(&mut self, gain: f64, price: f64) -> Result<(), Refusal> {
        if self.calls_left.is_some_and(|left| gain * left < price) {
            return Err(Refusal::TooFewCalls);
        }
        let is_likely = self.is_likely_to_repay(gain, price);
        let is_worth_it = is_likely || self.forgone >= SHARE_TO_MISS * price;
        if is_worth_it && Purse::holds(price, gain, is_likely && BALANCE.get() > 0.0) {
            return Ok(());
        }
        self.forgone += gain;
        Err(Refusal::NotYetEarned)
    }

    /// Whether to compile a sweep for `trips` that are waiting, each of which would gain this much. A loop's odd ends
    /// make sweeps that never come again, so a sweep must first miss part of its price. It may overdraw a purse that is
    /// in debt, since the calls' own executables were compiled for its sake.
    pub fn affords_sweep(&mut self, trips: f64, gain: f64, price: f64) -> bool {
        self.forgone += trips * gain;
        self.forgone >= SHARE_TO_MISS * price && Purse::holds(price, trips * gain, self.is_likely_to_repay(gain, price))
    }

    /// A loop that has gone on for long is likely to go on for as long again.
    fn is_likely_to_repay(&self, gain: f64, price: f64) -> bool {
        self.forgone.max(gain * CALLS_EXPECTED) >= price
    }

    /// The later stages of a call that has begun must be compiled, so the balance may fall below zero.
    pub fn pay_for(&mut self, template: &Template, stage: &Stage) {
        self.forgone = 0.0;
        Purse::pay(compile_time::of_stage(template, stage));
    }

    /// Whether to compile for a device with memory of its own, with the gain in work. A few executables usually come to
    /// serve every shape, but StableHLO needs one for each. The price soon rises, so that changing shapes do not keep
    /// compiling.
    pub fn affords_device(&mut self, gain: f64) -> bool {
        const FREE_COMPILES: u32 = 8;
        /// Twice what a compile really costs.
        const WORK_PER_COMPILE: f64 = 1e10;
        self.forgone += gain;
        let price = if self.compiles < FREE_COMPILES { 0.0 } else { WORK_PER_COMPILE };
        let affords = self.forgone >= price;
        if affords {
            self.forgone -= price;
            self.compiles += 1;
        }
        affords
    }
}
