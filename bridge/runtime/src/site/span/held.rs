//! A call that has been bound, and not yet launched.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use fxla_bind::{Pattern, Stage, Template};
use fxla_ir::Footprint;
use fxla_lower::Sweep;
use fxla_pjrt::Handle;

use crate::device::{Failure, Target};
use crate::host::messages::{Place, stop};
use crate::host::offload::{Offload, offload};
use crate::host::profile;
use crate::placement::{Forecast, Purse};
use crate::site::attempt::Backend;
use crate::site::launch;

/// After this many calls in a row that led to no sweep, a site starts none.
const MOST_MISSES: u32 = 4;

/// Whether a call that uses this many bytes finds little of them in cache.
pub(super) fn is_large(bytes: i64) -> bool {
    bytes >= if offload() == Offload::Mandatory { 1 << 20 } else { Sweep::LEAST_BYTES }
}

/// What a span needs of a site.
#[derive(Clone, Copy)]
pub(in crate::site) struct Member {
    pub template: &'static Template,
    /// The site's state on the CPU.
    pub backend: &'static Backend,
    pub misses: &'static AtomicU32,
}

impl Member {
    pub(super) fn place(self) -> Place<'static> {
        Place { file: &self.template.kernel().file, line: self.template.kernel().line() }
    }

    pub(super) fn is_promising(self) -> bool {
        self.misses.load(Ordering::Relaxed) < MOST_MISSES
    }

    pub(super) fn miss(self) {
        self.misses.fetch_add(self.is_promising().into(), Ordering::Relaxed);
    }

    pub(super) fn hit(self) {
        self.misses.store(0, Ordering::Relaxed);
    }
}

pub(super) struct Held {
    pub member: Member,
    /// The call's only stage.
    pub stage: Stage,
    /// Runs the stage alone.
    pub executable: Handle,
    /// `None` under mandatory placement.
    pub forecast: Option<Forecast>,
    /// If the call runs alone, that is for want of a compile, and is no miss.
    pub is_excused: bool,
}

impl Held {
    pub fn is_large(&self) -> bool {
        is_large(self.stage.bytes())
    }

    pub fn may_store(&self, bytes: Range<i64>) -> bool {
        let mut spans = self.stage.blocks.iter().flat_map(|block| &block.stores).map(Footprint::span);
        spans.any(|span| span.start < bytes.end && bytes.start < span.end)
    }

    /// Whether the two calls differ at most in the values of scalars.
    pub fn repeats(&self, earlier: &Self) -> bool {
        let [ours, theirs] = [self, earlier].map(|held| held.stage.blocks.iter().map(|block| &block.span));
        std::ptr::eq(self.member.template, earlier.member.template)
            && ours.eq(theirs)
            && self.stage.form == earlier.stage.form
            && Pattern::exact(&earlier.stage.numbers).accepts(&self.stage.numbers)
    }

    /// # Safety
    /// The calls before this one have run, and the memory that it was bound to is live.
    pub unsafe fn run_alone(&self) {
        if self.is_excused {
            profile::note(self.member.place(), "had not yet done enough work to pay for a sweep");
        } else {
            profile::note(self.member.place(), "was not swept, for want of neighbours that use the same planes");
            self.member.miss();
        }
        if let Some(forecast) = self.forecast {
            forecast.gain().map_or_else(|| Purse::add_native_time(forecast.native), Purse::add_gain);
        }
        // SAFETY: the caller's promise, and the executable was chosen for this stage.
        let ran =
            unsafe { launch::run(Target::InPlace, &self.executable, &self.stage, self.member.template.kernel(), &[]) };
        ran.unwrap_or_else(|failure| self.stop(&failure));
    }

    /// The program has gone past the call, so the native copy cannot take over.
    pub fn stop(&self, Failure { cause, .. }: &Failure) -> ! {
        stop(Some(self.member.place()), format_args!("{cause}; the region's results are incomplete"))
    }
}
