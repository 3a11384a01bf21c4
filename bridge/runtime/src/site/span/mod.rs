//! A *span* is a stretch of a program whose native code touches no array. A large call on the CPU can then be *held*:
//! it is bound at once, and launched when the span ends. Held calls that share their arrays run as one sweep.

mod held;
mod sweeps;

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::atomic::{AtomicI32, Ordering};

use fxla_abi::{SpanFlags, SpanState};
use fxla_bind::{Host, Launch, Resident, Stage};
use fxla_ir::{ArrayId, View};
use fxla_pjrt::DefaultArithmetic;

pub(super) use self::held::Member;
use self::held::{Held, is_large};
use self::sweeps::{LONGEST_TRIP, Sweeps};
use super::memory::Memory;
use crate::data::Trail;
use crate::device::engine;
use crate::host::descriptor::Variable;
use crate::host::process;
use crate::host::team::OpenMp;
use crate::placement::Forecast;

/// The most calls that wait at once.
const MOST_HELD: usize = 256;

/// The words that one object file has for its spans.
#[derive(Clone, Copy)]
pub(crate) struct Unit {
    /// A [`SpanState`].
    pub state: &'static AtomicI32,
    /// How many threads are holding calls.
    pub holders: &'static AtomicI32,
}

/// A thread's outermost span.
#[derive(Clone, Copy)]
struct Span {
    unit: Unit,
    flags: SpanFlags,
    depth: usize,
}

#[derive(Default)]
struct Holder {
    /// Invariant: the memory of each call is live, and no native code has touched it since the call.
    held: Vec<Held>,
    sweeps: Sweeps,
}

thread_local! {
    static SPAN: Cell<Option<Span>> = const { Cell::new(None) };
    static IS_HOLDING: Cell<bool> = const { Cell::new(false) };
    static HOLDER: RefCell<Holder> = RefCell::default();
}

pub(crate) fn begin(unit: Unit, flags: SpanFlags) {
    let inner = SPAN.get().map(|outer| Span { depth: outer.depth + 1, ..outer });
    SPAN.set(inner.or(Some(Span { unit, flags, depth: 1 })));
}

pub(crate) fn end() {
    let Some(span) = SPAN.get() else { return };
    if span.depth > 1 {
        return SPAN.set(Some(Span { depth: span.depth - 1, ..span }));
    }
    wait();
    SPAN.set(None);
    let [untried, idle] = [SpanState::Untried, SpanState::Idle].map(|state| state as i32);
    if span.unit.state.load(Ordering::Relaxed) == untried {
        // A guard that has met large work meanwhile has the last word.
        _ = span.unit.state.compare_exchange(untried, idle, Ordering::Relaxed, Ordering::Relaxed);
    }
}

/// Runs the calls that this thread holds.
pub(crate) fn wait() {
    if IS_HOLDING.get() {
        with_holder(|holder, _| holder.run_all());
    }
}

/// Whether the call has been held, or has run. If not, every earlier call has run. Without `forecast`, the call must
/// run on XLA.
pub(super) fn hold(member: Member, variables: &[Variable], forecast: Option<&dyn Fn() -> Forecast>) -> bool {
    let may_hold = |_: &Span| !engine::is_separate() && !OpenMp::in_any_parallel_region();
    SPAN.get().filter(may_hold).is_some()
        && with_holder(|holder, flags| {
            let is_held = holder.hold(member, variables, forecast, flags).is_some();
            if !is_held {
                holder.run_all();
            }
            is_held
        }) == Some(true)
}

/// `None` in an exit handler, which may run after the thread's variables have gone, or while a held call stops the
/// program.
fn with_holder<T>(action: impl FnOnce(&mut Holder, SpanFlags) -> T) -> Option<T> {
    let span = SPAN.get()?;
    let act = |holder: &RefCell<Holder>| {
        let mut holder = holder.try_borrow_mut().ok()?;
        let result = action(&mut holder, span.flags);
        let is_holding = !holder.held.is_empty();
        if IS_HOLDING.replace(is_holding) != is_holding {
            span.unit.holders.fetch_add(if is_holding { 1 } else { -1 }, Ordering::Relaxed);
        }
        Some(result)
    };
    HOLDER.try_with(act).ok()?
}

impl Holder {
    fn hold(
        &mut self,
        member: Member,
        variables: &[Variable],
        forecast: Option<&dyn Fn() -> Forecast>,
        flags: SpanFlags,
    ) -> Option<()> {
        let kernel = member.template.kernel();
        let views = || variables.iter().map(Variable::view);
        let bytes = |(id, view): (ArrayId, Option<View>)| {
            view.map_or(0, |view| view.elements().abs().saturating_mul(kernel.array(id).element.bytes() as i64))
        };
        let may_be_large = || is_large(kernel.variables().zip(views()).map(bytes).fold(0, i64::saturating_add));
        if !(self.leader().is_some() || member.is_promising() && may_be_large())
            || process::must_run_natively()
            || !engine::has_cpu()
        {
            return None;
        }

        let _arithmetic = DefaultArithmetic::enter();
        // SAFETY: only a launch on the call's views is given this.
        let memory = unsafe { Memory::new(member.place(), None, Trail::default()) };
        let stage = Launch::new(member.template, views()).next_stage(&mut Current { memory, holder: self });
        let stage = stage.ok().filter(|stage| stage.is_last && stage.reallocation.is_none());
        let Some(stage) = stage.filter(|stage| self.leader().is_some() || is_large(stage.bytes())) else {
            member.miss();
            return None;
        };
        if stage.form.is_empty() {
            return Some(());
        }
        let forecast = forecast.map(|forecast| forecast());
        let gain = match forecast {
            Some(forecast) => Some(self.gain(&stage, forecast)?),
            None => None,
        };
        // A held call can no longer run natively, so it must be sure of an executable.
        let Some(executable) = member.backend.executable_for(member.template, &stage, gain) else {
            self.held.iter_mut().for_each(|held| held.is_excused = true);
            return None;
        };
        self.held.push(Held { member, stage, executable, forecast, is_excused: false });

        let is_result = |id: ArrayId| kernel.array(id).extents.is_empty() && kernel.stores(id);
        if !flags.contains(SpanFlags::RESULTS_MAY_WAIT) && kernel.variables().any(is_result) {
            self.run_all();
        } else if self.held.len() >= MOST_HELD {
            // SAFETY: the invariant of `held`.
            unsafe { self.sweeps.run(&mut self.held, LONGEST_TRIP) };
        }
        Some(())
    }

    /// The last large call, if it is so near that a small one, such as a boundary condition, may be part of its trip.
    fn leader(&self) -> Option<&Held> {
        self.held.iter().rev().take(LONGEST_TRIP - 1).find(|held| held.is_large())
    }

    /// What holding a call would save. A small call saves nothing itself, but lets its leader's sweep go on.
    fn gain(&self, stage: &Stage, forecast: Forecast) -> Option<f64> {
        if is_large(stage.bytes()) {
            return forecast.gain_in_sweep();
        }
        let gain = self.leader()?.forecast?.gain_in_sweep()? + forecast.native - forecast.swept;
        (gain > 0.0).then_some(gain)
    }

    fn run_all(&mut self) {
        // SAFETY: the invariant of `held`.
        unsafe { self.sweeps.run(&mut self.held, 0) };
    }
}

/// The program's memory as it would be if no call were held.
struct Current<'a> {
    memory: Memory<'a>,
    holder: &'a mut Holder,
}

impl Host for Current<'_> {
    fn read(&mut self, address: i64, name: &str, into: &mut [u8]) -> Result<(), String> {
        if self.holder.held.iter().any(|held| held.may_store(address..address + into.len() as i64)) {
            self.holder.run_all();
        }
        self.memory.read(address, name, into)
    }

    /// A call that allocates is not held.
    fn allocate(&mut self, _: usize) -> Option<i64> {
        None
    }

    fn is_separate(&self) -> bool {
        false
    }

    fn resident(&self, _: Range<i64>) -> Option<Resident> {
        None
    }
}
