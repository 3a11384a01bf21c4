//! From a kernel and the addresses of one call to programs over flat blocks of memory.
//!
//! A [`Template`] is made once for each kernel. A [`Launch`] cuts one call into stages, each the longest run of
//! statements whose shapes the host can know. A [`Stage`] has a [`Form`], which with a [`Pattern`] of its numbers
//! gives the specialised kernel that a device compiles.

mod before;
mod bind;
mod bounds;
mod copy;
mod form;
mod group;
mod pattern;
mod specialise;
mod template;

use std::ops::Range;

pub use bind::Launch;
pub use form::Form;
pub use pattern::{Numbers, Pattern};
pub use template::Template;
pub(crate) use template::give_own_variables;

use crate::{ArrayId, Footprint, Type, View};

/// What binding needs from the process.
pub trait Host {
    /// The current bytes at an address in the named variable, wherever they are kept.
    fn read(&mut self, address: i64, name: &str, bytes: &mut [u8]) -> Result<(), String>;

    /// Fresh memory, aligned for any type, that lasts until the launch ends.
    fn allocate(&mut self, bytes: usize) -> Option<i64>;

    /// Whether kernels work on device buffers rather than on the program's memory.
    fn is_separate(&self) -> bool;

    /// The device buffer that holds any part of this range.
    fn resident(&self, span: Range<i64>) -> Option<Resident>;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Resident {
    pub span: Range<i64>,
    /// The type of its elements, once it has any.
    pub unit: Option<Type>,
    /// Whether the program has been given its address.
    pub is_exposed: bool,
}

pub struct Stage {
    pub form: Form,
    pub numbers: Numbers,
    /// One for each variable of the specialised kernel.
    pub blocks: Vec<Block>,
    /// The memory that a variable must be given once the stage has run.
    pub reallocation: Option<(ArrayId, View)>,
    /// Of the first statement.
    pub line: u32,
    /// Whether nothing is left to do after this stage.
    pub is_last: bool,
}

/// Memory that a specialised kernel sees as one vector. Two blocks share no element that either stores.
#[derive(Clone, Debug)]
pub struct Block {
    /// An array that lies in it, for messages.
    pub array: ArrayId,
    pub span: Range<i64>,
    pub unit: Type,
    /// Whether `span` is a device buffer's.
    pub is_resident: bool,
    /// Whether anything depends on what it holds before the stage.
    pub is_read: bool,
    pub stores: Vec<Footprint>,
    /// Whether a mask or a vector subscript may leave some elements of `stores` alone.
    pub may_skip: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct BindError {
    pub line: u32,
    pub cause: String,
    /// The status to exit with, if running the statement natively would not help.
    pub exit_status: Option<i32>,
}
