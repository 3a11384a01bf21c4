//! Gives each call a forecast. A survey takes tens of microseconds, so a thread's short calls of one site share one.

use std::cell::RefCell;

use fxla_bind::{Launch, Template};
use rustc_hash::FxHashMap;

use super::call::Call;
use super::memory::Memory;
use crate::data::Trail;
use crate::host::messages::Place;
use crate::host::team::OpenMp;
use crate::placement::{Forecast, NativeCopy};

/// The nanoseconds of calls that one forecast serves. Masks may have changed by then.
const LIFETIME: f64 = 5e6;
/// The same for each value of a long kernel, whose survey would otherwise take a noticeable share of the time.
const LIFETIME_PER_VALUE: f64 = 1e5;
/// A forecast is scaled to calls with up to this many times its work, or as many times less.
const REACH: f64 = 1.5;
/// A call with less work than this cannot pay for a compile by itself, nor for a survey of its own.
const LEAST_WORK_ALONE: f64 = 3e7;

struct Kept {
    forecast: Forecast,
    work: f64,
    threads: usize,
    time_left: f64,
}

thread_local! {
    /// By the address of the site's template, which is never freed.
    static KEPT: RefCell<FxHashMap<usize, Kept>> = RefCell::default();
}

/// `work` is the call's, as [`Launch::work`] gives it.
pub(super) fn get(template: &Template, native_copy: &NativeCopy, call: &Call, work: f64, place: Place) -> Forecast {
    let threads = OpenMp::threads();
    let survey = || {
        // SAFETY: only a launch on the call's views is given this.
        let mut memory = unsafe { Memory::new(place, None, Trail::default()) };
        let surveys = Launch::new(template, call.views().to_vec()).survey(&mut memory);
        Forecast::new(template.kernel(), &surveys, native_copy, threads)
    };
    // Which calls a thread of a team makes is chance, so each goes by itself alone.
    if OpenMp::in_any_parallel_region() {
        return if work < LEAST_WORK_ALONE { Forecast::default() } else { survey() };
    }
    let with_history = |all: &RefCell<FxHashMap<usize, Kept>>| {
        let lifetime = || LIFETIME.max(LIFETIME_PER_VALUE * template.kernel().graph.values().count() as f64);
        let fresh = || Kept { forecast: survey(), work, threads, time_left: lifetime() };
        let mut all = all.borrow_mut();
        let kept = all.entry(std::ptr::from_ref(template).addr()).or_insert_with(fresh);
        if kept.time_left < 0.0 || kept.threads != threads || !(1.0 / REACH..=REACH).contains(&(work / kept.work)) {
            *kept = fresh();
        }
        let forecast = kept.forecast.times(work / kept.work);
        kept.time_left -= forecast.native.min(forecast.xla);
        forecast
    };
    // An exit handler may run a region after the thread's variables have gone.
    KEPT.try_with(with_history).unwrap_or_else(|_| survey())
}
