//! Kernels run on OpenMP's threads, so that they never fight the program's own parallel regions for cores.

use std::ffi::{c_int, c_uint, c_void};

use fxla_library::Team;

unsafe extern "C" {
    safe fn omp_get_max_threads() -> c_int;
    safe fn omp_get_num_threads() -> c_int;
    safe fn omp_get_thread_num() -> c_int;
    safe fn omp_get_active_level() -> c_int;
    safe fn omp_get_max_active_levels() -> c_int;
    fn GOMP_barrier();
    fn GOMP_parallel(body: unsafe extern "C" fn(*mut c_void), data: *mut c_void, threads: c_uint, flags: c_uint);
}

/// The program's OpenMP runtime, as the calling thread sees it.
pub(crate) struct OpenMp;

struct Job<'a> {
    parts: &'a [usize],
    share: &'a (dyn Fn(usize, usize) + Sync),
}

impl OpenMp {
    /// Whether the innermost parallel region around the calling thread has several threads.
    pub fn in_parallel_region() -> bool {
        omp_get_num_threads() > 1
    }

    /// Whether any parallel region around the calling thread has several threads.
    pub fn in_any_parallel_region() -> bool {
        omp_get_active_level() > 0
    }

    /// How many threads a kernel on the CPU would get.
    pub fn threads() -> usize {
        Self.size()
    }

    /// How many threads a kernel gets outside any parallel region.
    pub fn usual_threads() -> usize {
        omp_get_max_threads().max(1) as usize
    }

    /// The most threads that are likely to launch at once.
    pub fn most_threads() -> usize {
        std::thread::available_parallelism().map_or(1, usize::from).max(Self::usual_threads())
    }
}

impl Team for OpenMp {
    fn size(&self) -> usize {
        if omp_get_active_level() < omp_get_max_active_levels() { Self::usual_threads() } else { 1 }
    }

    fn run(&self, parts: usize, share: &(dyn Fn(usize) + Sync)) {
        self.run_rounds(&[parts], &|_, part| share(part));
    }

    /// One fork serves all the rounds, with a barrier between them.
    fn run_rounds(&self, parts: &[usize], share: &(dyn Fn(usize, usize) + Sync)) {
        unsafe extern "C" fn member(job: *mut c_void) {
            // SAFETY: `run_rounds` passes its job, which outlives the team.
            let job: &Job = unsafe { &*job.cast() };
            for (round, parts) in job.parts.iter().enumerate() {
                if round > 0 {
                    // SAFETY: every member comes here once for each round.
                    unsafe { GOMP_barrier() };
                }
                // The team may be smaller than was asked for.
                let parts = (omp_get_thread_num() as usize..*parts).step_by(omp_get_num_threads() as usize);
                super::messages::guarded(|| parts.for_each(|part| (job.share)(round, part)));
            }
        }
        let threads = parts.iter().copied().max().unwrap_or(1);
        let mut job = Job { parts, share };
        // SAFETY: the call returns once every member has.
        unsafe { GOMP_parallel(member, (&raw mut job).cast(), threads as c_uint, 0) };
    }
}
