//! Sets of array elements, with known subscripts.

use std::fmt::{self, Display, Formatter};

use crate::random::dice::Dice;

/// The subscripts `first:last:step`. A span is never empty, `step` is positive, and `last` is one of the subscripts.
#[derive(Clone, Copy, PartialEq)]
pub struct Span {
    pub first: i64,
    pub last: i64,
    pub step: i64,
}

/// A section of a matrix, or of a vector, which counts as a matrix of one column.
#[derive(Clone, Copy, PartialEq)]
pub struct Section {
    pub rows: Span,
    pub columns: Span,
}

impl Span {
    pub fn dense(first: i64, count: i64) -> Self {
        Self { first, last: first + count - 1, step: 1 }
    }

    pub fn count(self) -> i64 {
        (self.last - self.first) / self.step + 1
    }

    fn values(self) -> impl Iterator<Item = i64> {
        (self.first..=self.last).step_by(self.step as usize)
    }

    fn has(self, value: i64) -> bool {
        (self.first..=self.last).contains(&value) && (value - self.first) % self.step == 0
    }

    /// A part of a dense span: all of it, its interior, a few elements or a strided run.
    fn part(self, dice: &Dice) -> Self {
        if dice.chance(35) {
            return self;
        }
        let margin = (self.count() - 1) / 2;
        let first = self.first + dice.between(0..=margin.min(2));
        if dice.chance(25) {
            let first = dice.pick(&[first, self.last, dice.between(self.first..=self.last)]);
            return Self::dense(first, dice.between(1..=3).min(self.last - first + 1));
        }
        let step = dice.pick(&[1, 1, 2, 2, 3]);
        let steps = (self.last - dice.between(0..=margin.min(2)) - first) / step;
        Self { first, last: first + steps * step, step: if steps == 0 { 1 } else { step } }
    }
}

impl Display for Span {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.first, self.last)?;
        if self.step == 1 { Ok(()) } else { write!(f, ":{}", self.step) }
    }
}

impl Section {
    pub fn meets(self, other: Self) -> bool {
        let meet = |a: Span, b: Span| a.values().any(|value| b.has(value));
        meet(self.columns, other.columns) && meet(self.rows, other.rows)
    }

    pub fn contains(self, other: Self) -> bool {
        let contain = |a: Span, b: Span| b.values().all(|value| a.has(value));
        contain(self.columns, other.columns) && contain(self.rows, other.rows)
    }

    /// The least contiguous section that contains this one, in an array with these bounds.
    pub fn hull(self, bounds: Self) -> Self {
        let rows = if self.columns.count() == 1 { Span { step: 1, ..self.rows } } else { bounds.rows };
        Self { rows, columns: Span { step: 1, ..self.columns } }
    }

    /// A part of a dense section.
    pub fn part(self, dice: &Dice) -> Self {
        if dice.chance(15) { self } else { Self { rows: self.rows.part(dice), columns: self.columns.part(dice) } }
    }
}
