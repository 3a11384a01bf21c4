//! From a kernel and the addresses of one call to flat kernels over blocks of memory.
//!
//! A [`Template`] is made once for each kernel. A [`Launch`] cuts one call into stages, each the longest run of
//! statements whose shapes the host can know. A [`Stage`] has a [`Form`], which with a [`Pattern`] of its numbers
//! gives the flat kernel that a device compiles.

mod before;
mod bound;
mod bounds_check;
mod chain;
mod copy;
mod error;
mod form;
mod group;
mod host;
mod launch;
mod outline;
mod pattern;
mod proof;
mod specialise;
mod stage;
mod statement;
mod strays;
mod survey;
mod template;

pub use chain::Chain;
pub use copy::SectionCopy;
pub use error::BindError;
pub use form::Form;
pub use host::{Host, Resident};
pub use launch::Launch;
pub use pattern::{Numbers, Pattern};
pub use stage::{Block, Stage};
pub use survey::{Count, Pace, Stream, Survey};
pub use template::Template;
