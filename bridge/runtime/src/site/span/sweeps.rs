//! Cuts held calls into sweeps, and compiles and launches those.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use fxla_bind::{Chain, Form, Pattern};
use fxla_lower::{Sweep, SweepPlan, Trips};
use fxla_pjrt::{DefaultArithmetic, Device, Error, Handle, Variables};
use itertools::Itertools;

use super::held::Held;
use crate::device::{Failure, Target, engine};
use crate::host::offload::fall_back_to;
use crate::host::profile::{self, Activity};
use crate::placement::{Credit, Purse, compile_time};

/// The most calls in one trip of a sweep.
pub(super) const LONGEST_TRIP: usize = 16;
const MOST_TRIPS: usize = 16;
/// Past this many sweeps, a thread forgets its oldest.
const MOST_KNOWN: usize = 256;
/// The share of a compile that it takes to find that some calls make no sweep.
const SHARE_OF_PLAN: f64 = 0.02;

/// Everything that a sweep's executable depends on.
#[derive(PartialEq)]
struct Key {
    /// For each call of a trip: the address of its template, and its stage.
    stages: Vec<(usize, Form, Pattern)>,
    places: Vec<(usize, i64)>,
    trips: Trips,
    threads: usize,
}

#[derive(Clone)]
struct Compiled {
    executable: Handle,
    /// The most trips that a launch should make.
    depth: usize,
}

/// Why some calls do not run as a sweep.
enum Refusal {
    Unfit,
    /// The calls have come only once, and may never again.
    New,
    Unpaid,
}

enum State {
    Unpaid(Credit),
    Unfit,
    Compiled(Compiled),
}

/// The sweeps that a thread has met.
#[derive(Default)]
pub(super) struct Sweeps(VecDeque<(Key, State)>);

impl Sweeps {
    /// Runs and removes the first calls, until at most `spare` are left. Those may be the start of another trip.
    ///
    /// # Safety
    /// The memory of each call is live, and nothing else is using it.
    pub unsafe fn run(&mut self, held: &mut Vec<Held>, spare: usize) {
        if held.is_empty() {
            return;
        }
        let _arithmetic = DefaultArithmetic::enter();
        let mut done = 0;
        while held.len() - done > spare {
            // SAFETY: the caller's promise, and the earlier calls have run.
            done += unsafe { self.run_first(&mut held[done..]) };
        }
        held.drain(..done);
    }

    /// Runs the longest sweep that starts with the first call, or else some calls alone. Returns how many calls have run.
    ///
    /// # Safety
    /// As for [`Self::run`], and all earlier calls have run.
    unsafe fn run_first(&mut self, held: &mut [Held]) -> usize {
        let repeated = period(held).map(|length| {
            let later = held[length..].iter().zip(&*held).take_while(|(later, earlier)| later.repeats(earlier));
            (length, 1 + later.count() / length)
        });
        // A single trip stops short of a loop that follows, which would otherwise start in the middle of its body.
        let longest = repeated.map_or_else(
            || (1..held.len().min(LONGEST_TRIP)).take_while(|at| period(&held[*at..]).is_none()).count() + 1,
            |(length, _)| length,
        );
        for (length, trips) in repeated.into_iter().chain((2..=longest).rev().map(|length| (length, 1))) {
            // SAFETY: the caller's promise.
            match unsafe { self.sweep(&held[..length * trips], length) } {
                Ok(()) => return length * trips,
                Err(Refusal::Unfit) => {}
                Err(refusal) => {
                    for held in &mut held[..length * trips] {
                        held.is_excused |= matches!(refusal, Refusal::Unpaid);
                        // SAFETY: the caller's promise, and the earlier calls have run.
                        unsafe { held.run_alone() };
                    }
                    return length * trips;
                }
            }
        }
        // SAFETY: the caller's promise.
        unsafe { held[0].run_alone() };
        1
    }

    /// Runs `calls`, which are whole trips of `length` calls.
    ///
    /// # Safety
    /// As for [`Self::run_first`].
    unsafe fn sweep(&mut self, calls: &[Held], length: usize) -> Result<(), Refusal> {
        let trip = &calls[..length];
        let chain = Chain::new(trip.iter().map(|held| &held.stage)).ok_or(Refusal::Unfit)?;
        let saved = share_saved(calls, &chain);
        if !trip.iter().any(Held::is_large) || saved < Sweep::LEAST_SHARE_SAVED {
            return Err(Refusal::Unfit);
        }
        let numbers = |trip: &[Held]| trip.iter().flat_map(|held| held.stage.numbers.values()).copied().collect_vec();
        let numbers = calls.chunks(length).map(numbers).collect_vec();
        let operands = numbers[0].len();
        let varying = (0..operands).filter(|at| !numbers.iter().map(|trip| trip[*at]).all_equal()).collect();
        let trips = Trips { most: if numbers.len() > 1 { MOST_TRIPS } else { 1 }, operands, varying };
        let forecasts: Option<Vec<_>> = trip.iter().map(|held| held.forecast).collect();
        let gain = forecasts.map(|all| saved * all.iter().map(|it| it.native.min(it.xla) - it.swept).sum::<f64>());
        let Compiled { executable, depth } = self.find(trip, &chain, &trips, numbers.len(), gain)?;
        Purse::add_gain(gain.unwrap_or(0.0) * numbers.len() as f64);

        let start = profile::is_on().then(Instant::now);
        // Launches of equal depth leave no trip on its own at the end.
        let depth = numbers.len().div_ceil(numbers.len().div_ceil(depth));
        for numbers in numbers.chunks(depth) {
            let mut addresses = chain.variables.iter().map(|span| span.start as usize);
            // SAFETY: the caller's promise, and the sweep touches only what its calls would.
            let variables = unsafe { Variables::in_host_memory(&mut addresses) };
            let launched = engine::cpu().and_then(|cpu| {
                cpu.launch(&executable, variables, &trips.operands(numbers)).map_err(Failure::while_storing)
            });
            launched.unwrap_or_else(|failure| trip[0].stop(&failure));
        }
        trip.iter().for_each(|held| held.member.hit());
        if let Some(start) = start {
            profile::share(trip.iter().map(|held| held.member.place()), Activity::Compute, start..Instant::now());
            let note = format!("was swept through the cache in {}", describe(trip, depth));
            calls.iter().for_each(|held| profile::note(held.member.place(), &note));
        }
        Ok(())
    }

    /// `gain` is what each of `count` waiting trips would save, or `None` if any compile is to be made.
    fn find(
        &mut self,
        trip: &[Held],
        chain: &Chain,
        trips: &Trips,
        count: usize,
        gain: Option<f64>,
    ) -> Result<Compiled, Refusal> {
        let stage = |Held { member, stage, .. }: &Held| {
            (std::ptr::from_ref(member.template).addr(), stage.form.clone(), Pattern::exact(&stage.numbers))
        };
        let threads = Target::InPlace.threads();
        let key = Key {
            stages: trip.iter().map(stage).collect(),
            places: chain.places.clone(),
            trips: trips.clone(),
            threads,
        };
        let known = self.0.iter().position(|(known, _)| *known == key);
        let position = known.unwrap_or_else(|| {
            self.0.truncate(MOST_KNOWN - 1);
            self.0.push_front((key, State::Unpaid(Credit::default())));
            0
        });
        let state = &mut self.0[position].1;
        let credit = match state {
            State::Unpaid(credit) => credit,
            State::Unfit => return Err(Refusal::Unfit),
            State::Compiled(compiled) => return Ok(compiled.clone()),
        };
        let price = compile_time::of_sweep(trip.iter().map(|held| (held.member.template, &held.stage)));
        if gain.is_some_and(|gain| !credit.affords_sweep(count as f64, gain, price)) {
            return Err(if known.is_none() && count == 1 { Refusal::New } else { Refusal::Unpaid });
        }
        let compiled = catch_unwind(AssertUnwindSafe(|| compile(trip, chain, trips.clone(), threads)));
        let compiled = compiled.unwrap_or_else(|_| Err(Failure::before_storing("an internal error in fxla")));
        // Each call still has an executable of its own.
        let compiled = compiled.unwrap_or_else(|Failure { cause, .. }| {
            fall_back_to("running its calls one by one", Some(trip[0].member.place()), &cause);
            None
        });
        Purse::pay(if compiled.is_some() { price } else { SHARE_OF_PLAN * price });
        *state = compiled.clone().map_or(State::Unfit, State::Compiled);
        compiled.ok_or(Refusal::Unfit)
    }
}

/// The fewest calls after which the first calls all come again.
fn period(held: &[Held]) -> Option<usize> {
    let comes_again = |length: &usize| (0..*length).all(|at| held[length + at].repeats(&held[at]));
    (1..=LONGEST_TRIP.min(held.len() / 2)).find(comes_again)
}

/// The share of the calls' traffic that one pass over the chain's memory avoids.
fn share_saved(calls: &[Held], chain: &Chain) -> f64 {
    1.0 - chain.bytes() as f64 / calls.iter().map(|held| held.stage.bytes() as f64).sum::<f64>()
}

/// `None` if the calls make no sweep that stays in cache.
fn compile(trip: &[Held], chain: &Chain, trips: Trips, threads: usize) -> Result<Option<Compiled>, Failure> {
    const REASON: &str = "a sweep of several calls";
    let least_depth = trips.most.min(if trip.iter().filter(|held| held.is_large()).count() > 1 { 1 } else { 2 });
    let kernel = chain.kernel(&trip.iter().map(|held| (held.member.template, &held.stage)).collect_vec());
    let plan = SweepPlan::new(kernel, trips, threads).map_err(|bug| Failure::before_storing(Error::from(bug)))?;
    let Some(plan) = plan else { return Ok(None) };
    let depth = plan.sweep.depth(chain.bytes(), threads);
    if depth < least_depth {
        return Ok(None);
    }
    let cpu = engine::cpu()?;
    let place = trip[0].member.place();
    let compiled = profile::time(place, Activity::Compile { reason: REASON }, || cpu.compile_sweep(plan));
    let (executable, origin) = compiled.map_err(Failure::before_storing)?;
    profile::found(place, REASON, origin);
    Ok(Some(Compiled { executable, depth }))
}

/// Such as `4 trips of lines 17, 24`.
fn describe(trip: &[Held], depth: usize) -> String {
    let plural = |count: usize| if count == 1 { "" } else { "s" };
    let lines = trip.iter().map(|held| held.member.place().line).join(", ");
    format!("{depth} trip{} of line{} {lines}", plural(depth), plural(trip.len()))
}
