//! Facts about subscripts, addresses and cost.

mod dependence;
mod extents;
mod footprint;
mod interval;
mod polynomial;
mod product;
mod work;

pub(crate) use dependence::Use;
pub use footprint::Footprint;
pub(crate) use interval::{Interval, Intervals};
pub(crate) use polynomial::Polynomial;
pub(crate) use product::Product;
