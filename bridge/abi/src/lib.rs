//! What the compiler plugin tells the other programs of an install: flags for the runtime, and a report for `fxla`.

mod flags;
mod native_code;
pub mod report;

pub use flags::{LoopFlags, MapFlags, SiteFlags, SpanFlags, SpanState, ThreadFlags};
pub use native_code::NativeCode;
