//! The calls through which a program runs a segment, or says that a statement runs natively.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicPtr, Ordering};

use fxla_abi::{LoopFlags, SiteFlags};

use crate::data::Region;
use crate::device::engine;
use crate::host::descriptor::Variable;
use crate::host::messages::{Place, guarded, stop};
use crate::host::offload::{Offload, offload};
use crate::host::profile::{self, Ran};
use crate::host::team::OpenMp;
use crate::loops::{LoopSite, RawEntry};
use crate::site::{Code, Site, span, with_variables};

/// One for each segment, in the program's data.
#[repr(C)]
pub struct RawSite {
    /// The program runs the native copy, without calling, when the segment has fewer points than this.
    native_below: AtomicI64,
    state: State<Site>,
    code: Code,
    flags: SiteFlags,
}

impl RawSite {
    /// What the plugin emits for an encoded kernel.
    pub fn new(kernel: &'static [u8]) -> Self {
        Self {
            native_below: AtomicI64::default(),
            state: State(AtomicPtr::default()),
            code: Code::new(kernel),
            flags: SiteFlags::empty(),
        }
    }

    /// `None` if the kernel cannot be used, and the native copy will do.
    fn site(&self) -> Option<&'static Site> {
        if self.state.get().is_none() {
            let site = Site::new(&self.code, self.flags);
            // Under separate memory even the native copy needs the runtime, to fetch the device's data.
            let always_calls =
                !self.flags.contains(SiteFlags::ON_HOST) && engine::is_separate() && offload() != Offload::Disabled;
            let native_below = site.as_ref().map_or(Some(i64::MAX), Site::native_below).filter(|_| !always_calls);
            self.native_below.store(native_below.unwrap_or(i64::MIN), Ordering::Relaxed);
            self.state.set(site?);
        }
        self.state.get()
    }
}

/// A word of the program's data, null at first, that is set once. What it points to is never freed.
#[repr(transparent)]
struct State<T>(AtomicPtr<T>);

impl<T: 'static> State<T> {
    fn get(&self) -> Option<&'static T> {
        // SAFETY: once set, the state is never changed or freed.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    fn set(&self, state: T) {
        let state = Box::into_raw(Box::new(state));
        if self.0.compare_exchange(std::ptr::null_mut(), state, Ordering::AcqRel, Ordering::Acquire).is_err() {
            // SAFETY: another thread was first, so nothing else has seen this box.
            drop(unsafe { Box::from_raw(state) });
        }
    }
}

/// One for each `target` construct that has a loop form, in the program's data.
#[repr(C)]
pub struct RawLoopSite {
    /// Once this is set, no device has memory of its own, and the program need not call.
    is_idle: AtomicI32,
    state: State<LoopSite>,
    entry: RawEntry,
    flags: LoopFlags,
}

/// Comes between a construct's calls of `fxla_map_begin` and `fxla_map_end`. Returns 1 if the construct has run, and 0 if
/// nothing was stored and the construct's own function must run.
///
/// # Safety
/// `arguments` has the address of each of that function's arguments, or the argument itself if it is an address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxla_run_loops(site: &RawLoopSite, arguments: *const i64) -> i32 {
    guarded(|| {
        if !engine::is_separate() || offload() == Offload::Disabled {
            site.is_idle.store(1, Ordering::Relaxed);
            return 0;
        } else if !Region::is_about_to_run() {
            return 0;
        }
        if site.state.get().is_none() {
            site.state.set(LoopSite::new(&site.entry, site.flags));
        }
        let state = site.state.get().expect("it has been set");
        // SAFETY: the caller's promise.
        let ran = unsafe { state.run(std::slice::from_raw_parts(arguments, state.argument_count())) };
        if !ran && site.flags.contains(LoopFlags::HAS_NATIVE_CODE) {
            Region::pin();
        }
        ran.into()
    })
}

/// Returns 1 if the segment has run, and 0 if nothing was stored and the native copy must run.
///
/// # Safety
/// `variables` has one entry for each variable of the site's kernel: null if it is absent, else the address of a
/// scalar or of an array's descriptor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxla_run(site: &RawSite, variables: *const *mut c_void) -> i32 {
    guarded(|| {
        let ran = site.site().is_some_and(|site| {
            let kernel = site.kernel();
            let own = kernel.variables().count() - site.providers.iter().map(|provider| provider.count).sum::<usize>();
            // SAFETY: the caller's promise.
            let pointers = (0..own).map(|position| unsafe { *variables.add(position) }).collect();
            let run = |pointers: Vec<*mut c_void>| {
                // SAFETY: the caller's promise, and the same from the procedures that the kernel calls.
                let variable = |(pointer, id)| unsafe { Variable::new(pointer, kernel.array(id)) };
                site.run(&pointers.into_iter().zip(kernel.variables()).map(variable).collect::<Vec<_>>())
            };
            with_variables(&site.providers, pointers, &run)
        });
        if !ran {
            span::wait();
            Region::pin();
        }
        ran.into()
    })
}

/// Returns 1, on all threads alike, if the team that meets a `workshare` region is to run its native copy together.
/// A kernel launched from inside that team would have one thread.
#[unsafe(no_mangle)]
pub extern "C" fn fxla_team_runs_natively() -> i32 {
    guarded(|| (OpenMp::in_parallel_region() && offload() != Offload::Mandatory).into())
}

/// Comes before an array statement that could not be lifted, while `seen` is zero.
///
/// # Safety
/// `file` and `reason` are C strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxla_not_lifted(seen: &AtomicI32, file: *const c_char, line: i32, reason: *const c_char) {
    // SAFETY: the caller's promise.
    let [file, reason] = [file, reason].map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy());
    let place = Place { file: &file, line: line as u32 };
    guarded(|| {
        if offload() == Offload::Mandatory {
            let message = format!("OMP_TARGET_OFFLOAD is mandatory, but this statement cannot be lifted: {reason}");
            stop(Some(place), message);
        }
        record_native(seen, place, &reason);
    });
}

/// As [`fxla_not_lifted`], for a target region's loops and serial code. Mandatory placement lets those run natively.
///
/// # Safety
/// `file` and `reason` are C strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxla_runs_natively(seen: &AtomicI32, file: *const c_char, line: i32, reason: *const c_char) {
    // SAFETY: the caller's promise.
    let [file, reason] = [file, reason].map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy());
    guarded(|| record_native(seen, Place { file: &file, line: line as u32 }, &reason));
}

fn record_native(seen: &AtomicI32, place: Place, reason: &str) {
    profile::call(place, Ran::Native);
    if !Region::is_explained() {
        profile::note(place, &format!("was not lifted: {reason}"));
    }
    seen.store((!profile::is_on()).into(), Ordering::Relaxed);
}
