//! What the runtime says. It all goes to stderr: stdout is the program's.

use std::fmt::{self, Display};
use std::sync::atomic::{AtomicBool, Ordering};

use fxla_pjrt::write_stderr;
use parking_lot::Mutex;

use crate::placement::{Offload, offload};

static IS_STOPPING: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub file: &'a str,
    /// Zero for a routine, whose name stands in place of the file's.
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

/// Whoever is stopping may hold any lock.
pub(crate) fn is_stopping() -> bool {
    IS_STOPPING.load(Ordering::Relaxed)
}

/// Says once for each cause that the host does the work instead, unless the user has forbidden that.
pub(crate) fn fall_back(place: Option<Place>, cause: &str) {
    fall_back_to("running natively", place, cause);
}

pub(crate) fn fall_back_to(instead: &str, place: Option<Place>, cause: &str) {
    static SAID: Mutex<Vec<String>> = Mutex::new(Vec::new());
    if offload() == Offload::Mandatory {
        stop(place, cause);
    }
    let mut said = SAID.lock();
    if !said.iter().any(|earlier| earlier == cause) {
        warn(place, format_args!("{cause}; {instead}"));
        said.push(cause.to_owned());
    }
}
