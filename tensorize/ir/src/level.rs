//! The levels that a program passes through, and what each may contain. The verifier enforces these rules.
//!
//! | Level | Type | Made by | Arrays | Code |
//! |---|---|---|---|---|
//! | Symbolic | [`Kernel`] | the lifter | Fortran's, of any rank and with descriptors | stores, checks and repeats |
//! | Flat | [`FlatKernel`] | specialising one call | vectors of real or integer units | stores |
//! | Scheduled | `fxla_schedule::Schedule` | scheduling for the CPU | the same, and locals | loops over tiles |

use crate::expression::{Input, Op};
use crate::program::{Action, Array, Program, Storage};

/// What the compiler stores in an object file. It serves every call, whatever the shapes and addresses.
pub type Kernel = Program<Symbolic>;

/// Some statements of a [`Kernel`], specialised for calls that have one layout in memory. Every array is a vector, and
/// each access has one subscript, its address.
pub type FlatKernel = Program<Flat>;

/// How far a program has come on its way to a device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    /// A kernel whose calls have been linked. Before linking it may also have [`Op::Call`], and a procedure's kernel
    /// has [`Storage::Argument`] and [`Storage::Result`]. Binding adds [`Input::Limit`] to its private copy.
    Symbolic,
    /// A kernel that has been specialised. The passes work on this level.
    Flat,
    /// The CPU's schedule. The StableHLO writer adds [`Input::Start`] to its private copy.
    Scheduled,
}

/// Ties a [`Program`]'s type to its level.
pub trait Marker: Clone + Default {
    const LEVEL: Level;
}

/// The [`Marker`] of a [`Kernel`].
#[derive(Clone, Debug, Default)]
pub struct Symbolic;

impl Marker for Symbolic {
    const LEVEL: Level = Level::Symbolic;
}

/// The [`Marker`] of a [`FlatKernel`].
#[derive(Clone, Debug, Default)]
pub struct Flat;

impl Marker for Flat {
    const LEVEL: Level = Level::Flat;
}

impl Level {
    pub fn allows_op(self, op: &Op) -> bool {
        match op {
            Op::Call(_) | Op::Input(Input::Limit(_) | Input::Start(_)) => false,
            Op::Trip(_) | Op::Extent(..) | Op::Lower(..) | Op::Present(_) => self == Self::Symbolic,
            Op::Input(Input::Operand(_) | Input::OpaqueZero) => self != Self::Symbolic,
            Op::Input(Input::Part | Input::Parts) => self == Self::Scheduled,
            // A schedule turns these operations into steps and phases.
            Op::Reduce(..) | Op::Prefix { .. } | Op::Loop(_) | Op::Rarely(..) | Op::Apply(_) => self != Self::Scheduled,
            _ => true,
        }
    }

    pub fn allows_array(self, array: &Array) -> bool {
        let allows_storage = match array.storage {
            Storage::Variable | Storage::Temporary | Storage::Table(_) => true,
            Storage::Argument(_) | Storage::Result => false,
            Storage::Dummy => self == Self::Symbolic,
            Storage::Shared => self != Self::Symbolic,
            Storage::Local => self == Self::Scheduled,
        };
        allows_storage && (self == Self::Symbolic || array.extents.len() == 1 && !array.element.is_complex())
    }

    pub fn allows_action(self, action: &Action) -> bool {
        self == Self::Symbolic || matches!(action, Action::Store(store) if store.reallocate.is_none())
    }
}
