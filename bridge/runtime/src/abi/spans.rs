//! The calls that begin and end a span.

use std::sync::atomic::AtomicI32;

use fxla_abi::SpanFlags;

use crate::host::messages::guarded;
use crate::site::span::{self, Unit};

/// Until the matching [`fxla_span_end`], the calling thread's native code touches no array, and calls
/// [`fxla_span_wait`] before it frees one. Its guards call `fxla_run` whenever `holders` is not zero. Spans may nest.
///
/// Each object file has one `state`, which is a `SpanState`, and one `holders`. Both start at zero.
#[unsafe(no_mangle)]
pub extern "C" fn fxla_span_begin(state: &'static AtomicI32, holders: &'static AtomicI32, flags: SpanFlags) {
    guarded(|| span::begin(Unit { state, holders }, flags));
}

/// At the end of the outermost span, returns once every segment that was called in it has run.
#[unsafe(no_mangle)]
pub extern "C" fn fxla_span_end() {
    guarded(span::end);
}

/// Returns once every segment that the thread has called has run.
#[unsafe(no_mangle)]
pub extern "C" fn fxla_span_wait() {
    guarded(span::wait);
}
