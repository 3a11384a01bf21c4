//! The CPU's schedule: loops over tiles that stay in cache, with one share of each loop for each thread.
//! A step touches only its own elements, so threads may share arrays, and arrays may have any alignment.

mod build;
mod interpret;
mod schedule;
mod text;
mod verify;

pub use build::{Sweep, Trips, schedule, stores_past_cache};
pub use schedule::{
    Body, Lanes, MIN_SHARED_WORK, Phase, Product, RoutineCall, STRIDE_MULTIPLE, Schedule, Step, Strided, written,
};
