//! Facts about subscripts, addresses and cost.

mod dependence;
mod extents;
mod footprint;
mod inequalities;
mod interval;
mod polynomial;
mod product;
mod refute;
mod strays;
mod work;

pub(crate) use dependence::Use;
pub use footprint::Footprint;
pub(crate) use inequalities::interval;
pub(crate) use interval::{Interval, Intervals};
pub(crate) use polynomial::Polynomial;
pub(crate) use product::Product;
pub(crate) use refute::never_holds;
pub(crate) use strays::Strays;
