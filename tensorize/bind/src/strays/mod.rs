//! Reasoning about *strays*: accesses with a subscript out of range.

mod inequalities;
mod refute;
mod trace;

pub(crate) use inequalities::interval;
pub(crate) use refute::never_holds;
pub(crate) use trace::Tracer;
