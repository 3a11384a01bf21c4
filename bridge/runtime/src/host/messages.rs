//! Warnings and fatal errors. All go to stderr, since stdout is the program's.

use std::fmt::{self, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use fxla_pjrt::write_stderr;
use parking_lot::Mutex;

static IS_STOPPING: AtomicBool = AtomicBool::new(false);

/// The source line that a message or a row of the profile is about.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub file: &'a str,
    /// Zero for an OpenMP routine, whose name is then in `file`.
    pub line: u32,
}

impl Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.line == 0 { f.write_str(self.file) } else { write!(f, "{}:{}", self.file, self.line) }
    }
}

fn say(place: Option<Place>, severity: &str, message: impl Display) {
    let place = place.map(|place| format!("{place}: ")).unwrap_or_default();
    write_stderr(&format!("fxla: {place}{severity}: {message}\n"));
}

pub(crate) fn warn(place: Option<Place>, message: impl Display) {
    say(place, "warning", message);
}

pub(crate) fn stop(place: Option<Place>, message: impl Display) -> ! {
    stop_with(1, place, message)
}

/// Ends the program through `exit`, so that its Fortran units are flushed.
pub(crate) fn stop_with(status: i32, place: Option<Place>, message: impl Display) -> ! {
    static STOPPING: Mutex<()> = Mutex::new(());
    let _first = STOPPING.lock();
    IS_STOPPING.store(true, Ordering::Relaxed);
    say(place, if status == 0 { "note" } else { "error" }, message);
    std::process::exit(status)
}

/// Whether a thread is ending the program. That thread may hold any lock, so callers must take none.
pub(crate) fn is_stopping() -> bool {
    IS_STOPPING.load(Ordering::Relaxed)
}

/// Stops the program if `call` panics: no panic may unwind into the program, and what was stored is unknown.
pub(crate) fn guarded<T>(call: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|_| stop(None, "an internal error in fxla; please report it"))
}
