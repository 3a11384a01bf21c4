//! Which numbers of a stage an executable has compiled in, and which it takes as operands.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::form::Slot;

/// The sizes, offsets and scalars of one stage, which a launch passes as operands. The first is always zero: a
/// daemon of another version may take its opaque zero from there, and refuses a launch without it.
#[derive(Clone, Debug)]
pub struct Numbers {
    values: Vec<i64>,
    roles: Vec<Role>,
    /// The position of each scalar of the program's that fits one number, with its memory.
    pub scalars: Vec<(usize, Range<i64>)>,
}

/// What a number is for, which decides whether it may be compiled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    /// An extent, a stride or a length.
    Size,
    Offset,
    /// The user's data, which is never compiled in.
    Data,
}

impl Numbers {
    pub(crate) fn new() -> Self {
        const USUAL: usize = 48;
        let mut numbers =
            Self { values: Vec::with_capacity(USUAL), roles: Vec::with_capacity(USUAL), scalars: Vec::new() };
        numbers.push(Role::Data, 0);
        numbers
    }

    pub fn values(&self) -> &[i64] {
        &self.values
    }

    /// Gives one of the scalars other bits. No pattern depends on those.
    pub fn set_scalar(&mut self, position: usize, bits: i64) {
        self.values[position] = bits;
    }

    /// Adds a number. A size of -1, 0 or 1 becomes part of the form instead.
    pub(crate) fn push(&mut self, role: Role, value: i64) -> Slot {
        if role == Role::Size && (-1..=1).contains(&value) {
            return Slot::Fixed(value);
        }
        self.values.push(value);
        self.roles.push(role);
        Slot::Number(self.values.len() as u32 - 1)
    }
}

/// For each of a stage's [`Numbers`], whether an executable has it as a constant or reads it from an operand.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern(pub(crate) Vec<Known>);

/// What an executable assumes of one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Known {
    Constant(i64),
    /// The number equals the one at this position, which may be its own.
    Operand(u32),
}

impl Pattern {
    /// The pattern in which every number but the user's data is a constant.
    pub fn exact(numbers: &Numbers) -> Self {
        let known = |(position, (value, role)): (u32, (&i64, &Role))| match role {
            Role::Data => Known::Operand(position),
            _ => Known::Constant(*value),
        };
        Self((0..).zip(numbers.values.iter().zip(&numbers.roles)).map(known).collect())
    }

    /// A pattern for many calls that depends on `numbers` alone, not on earlier calls. Small numbers, such as a
    /// stencil's reach, stay constants.
    pub fn general(numbers: &Numbers, sizes_may_vary: bool) -> Self {
        const SMALL: u64 = 8;
        let mut first = FxHashMap::default();
        let known = |(position, (&value, &role)): (u32, (&i64, &Role))| match role {
            Role::Data => Known::Operand(position),
            Role::Size if !sizes_may_vary => Known::Constant(value),
            _ if value.unsigned_abs() <= SMALL => Known::Constant(value),
            _ => Known::Operand(*first.entry(value).or_insert(position)),
        };
        Self((0..).zip(numbers.values.iter().zip(&numbers.roles)).map(known).collect())
    }

    /// Whether an executable with this pattern can run a stage with these numbers.
    pub fn accepts(&self, numbers: &Numbers) -> bool {
        (0..self.0.len()).all(|position| self.holds(position, numbers))
    }

    /// As [`Self::accepts`], looking only at the sizes.
    pub fn accepts_sizes(&self, numbers: &Numbers) -> bool {
        (0..self.0.len()).all(|position| numbers.roles[position] != Role::Size || self.holds(position, numbers))
    }

    /// Whether some extent, stride or length is an operand.
    pub fn has_free_sizes(&self, numbers: &Numbers) -> bool {
        self.0.iter().zip(&numbers.roles).any(|pair| matches!(pair, (Known::Operand(_), Role::Size)))
    }

    fn holds(&self, position: usize, numbers: &Numbers) -> bool {
        numbers.values[position]
            == match self.0[position] {
                Known::Constant(value) => value,
                Known::Operand(twin) => numbers.values[twin as usize],
            }
    }

    /// The narrowest pattern that accepts whatever either pattern accepts. Numbers that are equal in both stay one
    /// operand, so that statements still fuse.
    pub fn join(&self, other: &Self) -> Self {
        let mut first = FxHashMap::default();
        let join = |(position, (ours, theirs)): (u32, (&Known, &Known))| match ours {
            Known::Constant(_) if ours == theirs => *ours,
            _ => Known::Operand(*first.entry((*ours, *theirs)).or_insert(position)),
        };
        Self((0..).zip(self.0.iter().zip(&other.0)).map(join).collect())
    }
}
