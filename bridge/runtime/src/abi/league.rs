//! Teams and threads for the native copy of a target construct. A league is one team with all the threads, or as many
//! teams as threads; libomp knows only of the threads.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicI32, Ordering};

use fxla_abi::ThreadFlags;

use crate::data::icv::{omp_get_max_teams, omp_get_teams_thread_limit};
use crate::host::team::OpenMp;

/// The most teams or threads that a program which counts them can get, unless the machine has more cores.
const MOST_THREADS: c_int = 256;

unsafe extern "C" {
    safe fn omp_get_thread_num() -> c_int;
    safe fn omp_get_num_threads() -> c_int;
    safe fn omp_get_thread_limit() -> c_int;
    safe fn omp_get_active_level() -> c_int;
    safe fn omp_get_max_active_levels() -> c_int;
    safe fn omp_set_max_active_levels(levels: c_int);
    fn __kmpc_global_thread_num(location: *mut c_void) -> c_int;
    fn __kmpc_set_thread_limit(location: *mut c_void, thread: c_int, limit: c_int);
}

/// A team's number and its league's size, as compiled code holds them: in one word.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Team {
    number: c_int,
    count: c_int,
}

struct Settings {
    thread_limit: c_int,
    active_levels: c_int,
}

thread_local! {
    static TEAM: Cell<Team> = const { Cell::new(Team { number: 0, count: 1 }) };
    static EARLIER_SETTINGS: RefCell<Vec<Settings>> = const { RefCell::new(Vec::new()) };
}

/// How many threads a `parallel` construct gets. `wanted` and `limit` are zero where there is no clause.
#[unsafe(no_mangle)]
pub extern "C" fn fxla_thread_count(wanted: c_int, limit: c_int, flags: ThreadFlags) -> c_int {
    let cores = OpenMp::usual_threads() as c_int;
    let given = |clause: c_int, setting: extern "C" fn() -> c_int| if clause > 0 { clause } else { setting() };
    let bounds = match flags.contains(ThreadFlags::IS_LEAGUE) {
        true => [given(wanted, omp_get_max_teams), 0],
        false => [wanted, given(limit, omp_get_teams_thread_limit)],
    };
    let most = match flags.contains(ThreadFlags::IS_EXACT) {
        true => (cores.max(MOST_THREADS) / TEAM.get().count).max(1),
        false => cores,
    };
    bounds.into_iter().filter(|bound| *bound > 0).fold(most, c_int::min)
}

fn set_thread_limit(limit: c_int) {
    // SAFETY: libomp reads no location here, and the thread's number is its own.
    unsafe { __kmpc_set_thread_limit(std::ptr::null_mut(), __kmpc_global_thread_num(std::ptr::null_mut()), limit) }
}

/// Until [`fxla_threads_end`], new teams have at most `limit` threads unless that is zero. With `may_nest`, they have
/// threads even inside an active parallel region.
#[unsafe(no_mangle)]
pub extern "C" fn fxla_threads_begin(limit: c_int, may_nest: c_int) {
    let earlier = Settings { thread_limit: omp_get_thread_limit(), active_levels: omp_get_max_active_levels() };
    set_thread_limit(limit.min(earlier.thread_limit));
    if may_nest != 0 {
        omp_set_max_active_levels(earlier.active_levels.max(omp_get_active_level() + 1));
    }
    EARLIER_SETTINGS.with_borrow_mut(|settings| settings.push(earlier));
}

#[unsafe(no_mangle)]
pub extern "C" fn fxla_threads_end() {
    if let Some(earlier) = EARLIER_SETTINGS.with_borrow_mut(Vec::pop) {
        set_thread_limit(earlier.thread_limit);
        omp_set_max_active_levels(earlier.active_levels);
    }
}

/// The team that the calling thread stands for.
#[unsafe(no_mangle)]
pub extern "C" fn fxla_team_of_thread() -> Team {
    Team { number: omp_get_thread_num(), count: omp_get_num_threads() }
}

#[unsafe(no_mangle)]
pub extern "C" fn fxla_current_team() -> Team {
    TEAM.get()
}

/// Returns the team that the thread was in.
#[unsafe(no_mangle)]
pub extern "C" fn fxla_set_team(team: Team) -> Team {
    TEAM.replace(team)
}

/// How many threads share the innermost parallel region.
#[unsafe(no_mangle)]
pub extern "C" fn fxla_team_size() -> i64 {
    omp_get_num_threads().into()
}

/// Whether other threads share the innermost parallel region.
#[unsafe(no_mangle)]
pub extern "C" fn fxla_in_team() -> c_int {
    OpenMp::in_parallel_region().into()
}

/// Returns once each thread with a lower number has called [`fxla_end_turn`]. The counter starts at zero.
#[unsafe(no_mangle)]
pub extern "C" fn fxla_wait_for_turn(counter: &AtomicI32) {
    let own = omp_get_thread_num();
    let backoff = crossbeam_utils::Backoff::new();
    while counter.load(Ordering::Acquire) != own {
        backoff.snooze();
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn fxla_end_turn(counter: &AtomicI32) {
    counter.store((omp_get_thread_num() + 1) % omp_get_num_threads(), Ordering::Release);
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_team_num() -> c_int {
    TEAM.get().number
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_num_teams() -> c_int {
    TEAM.get().count
}

/// The names that a program reaches when it declares the routines `external`.
#[unsafe(no_mangle)]
pub extern "C" fn omp_get_team_num_() -> c_int {
    omp_get_team_num()
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_num_teams_() -> c_int {
    omp_get_num_teams()
}

/// The threads that stand for a league's teams are no parallel region.
#[unsafe(no_mangle)]
pub extern "C" fn omp_in_parallel() -> c_int {
    (omp_get_active_level() > c_int::from(TEAM.get().count > 1)).into()
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_in_parallel_() -> c_int {
    omp_in_parallel()
}
