//! The memory that a regular access touches, and whether two of them meet.

use std::ops::Range;

use num_integer::Integer;
use smallvec::SmallVec;

use crate::expression::Type;

/// Past this many steps, two footprints are taken to meet.
const FUEL: u32 = 200;

/// A set of addresses: runs of length `width` that begin at `start + Σ stride · i`, for each `i` below its count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Footprint {
    start: i64,
    width: i64,
    /// Strides and counts, by rising stride. Strides are positive and counts above one.
    dims: SmallVec<[(i64, i64); 3]>,
}

impl Footprint {
    /// `first` is the address of the first element. `dims` has strides of any sign, and counts above zero.
    pub fn new(first: i64, width: i64, dims: impl IntoIterator<Item = (i64, i64)>) -> Self {
        let mut footprint = Self { start: first, width, dims: SmallVec::new() };
        for (stride, count) in dims.into_iter().filter(|&(stride, count)| stride != 0 && count > 1) {
            footprint.start = footprint.start.saturating_add(stride.min(0).saturating_mul(count - 1));
            footprint.dims.push((stride.saturating_abs(), count));
        }
        footprint.dims.sort_unstable();
        while let Some(&(_, count)) = footprint.dims.first().filter(|(stride, _)| *stride == footprint.width) {
            footprint.width = footprint.width.saturating_mul(count);
            footprint.dims.remove(0);
        }
        footprint
    }

    /// From the lowest address to just past the highest.
    pub fn span(&self) -> Range<i64> {
        let reach = |end: i64, &(stride, count): &(i64, i64)| end.saturating_add(stride.saturating_mul(count - 1));
        self.start..self.dims.iter().fold(self.start.saturating_add(self.width), reach)
    }

    pub fn shift(&mut self, distance: i64) {
        self.start += distance;
    }

    pub fn spans_overlap(&self, other: &Self) -> bool {
        self.width > 0 && other.width > 0 && self.start < other.span().end && other.start < self.span().end
    }

    /// True only if every byte of `other` is certainly in `self`.
    pub fn covers(&self, other: &Self) -> bool {
        self == other || self.dims.is_empty() && self.start <= other.start && other.span().end <= self.span().end
    }

    pub fn is_contiguous(&self) -> bool {
        self.dims.is_empty()
    }

    /// The bytes in all the runs together.
    pub fn size(&self) -> i64 {
        self.dims.iter().fold(self.width, |size, (_, count)| size * count)
    }

    /// Whether the start, the width and every stride are multiples of the size of `unit`.
    pub fn is_made_of(&self, unit: Type) -> bool {
        self.dims
            .iter()
            .map(|(stride, _)| stride)
            .chain([&self.start, &self.width])
            .all(|bytes| bytes % unit.bytes() as i64 == 0)
    }

    /// Strides and counts in elements of type `unit`: first those within a run, and then those of the runs, fastest
    /// first.
    pub fn dims_in(&self, unit: Type) -> Vec<(i64, i64)> {
        let bytes = unit.bytes() as i64;
        [(1, self.width / bytes)]
            .into_iter()
            .chain(self.dims.iter().map(|(stride, count)| (stride / bytes, *count)))
            .collect()
    }

    /// Each contiguous run.
    pub fn runs(&self) -> impl Iterator<Item = Range<i64>> {
        (0..self.dims.iter().map(|(_, count)| count).product()).map(|mut number: i64| {
            let start = self.dims.iter().fold(self.start, |start, (stride, count)| {
                let position = number % count;
                number /= count;
                start + stride * position
            });
            start..start + self.width
        })
    }

    /// False only if the two footprints certainly share no address.
    pub fn may_meet(&self, other: &Self) -> bool {
        if !self.spans_overlap(other) {
            return false;
        }
        // The footprints meet if some offset in `self`, less some offset in `other`, bridges the gap between their
        // starts.
        let mut terms = SmallVec::<[Term; 4]>::new();
        let ours = self.dims.iter().map(|&(stride, count)| (stride, 0, count - 1));
        for (stride, low, high) in ours.chain(other.dims.iter().map(|&(stride, count)| (stride, 1 - count, 0))) {
            let (stride, low, high) = (i128::from(stride), i128::from(low), i128::from(high));
            match terms.iter_mut().find(|term| term.stride == stride) {
                Some(term) => (term.low, term.high) = (term.low + low, term.high + high),
                None => terms.push(Term { stride, low, high }),
            }
        }
        terms.sort_unstable_by_key(|term| term.stride);
        let gap = i128::from(other.start) - i128::from(self.start);
        reaches(&terms, gap - i128::from(self.width) + 1, gap + i128::from(other.width) - 1, &mut FUEL.clone())
    }
}

/// `stride` times any whole number from `low` to `high`.
struct Term {
    stride: i128,
    low: i128,
    high: i128,
}

/// Whether the terms may add up to something in `low..=high`.
fn reaches(terms: &[Term], low: i128, high: i128, fuel: &mut u32) -> bool {
    let Some((widest, rest)) = terms.split_last() else { return low <= 0 && 0 <= high };
    let step = terms.iter().fold(0, |step: i128, term| step.gcd(&term.stride));
    if high.div_euclid(step) * step < low {
        return false;
    }
    let (least, most) =
        rest.iter().fold((0, 0), |(least, most), t| (least + t.stride * t.low, most + t.stride * t.high));
    let first = Integer::div_ceil(&(low - most), &widest.stride).max(widest.low);
    let last = (high - least).div_euclid(widest.stride).min(widest.high);
    (first..=last).any(|multiple| {
        *fuel = fuel.saturating_sub(1);
        *fuel == 0 || reaches(rest, low - multiple * widest.stride, high - multiple * widest.stride, fuel)
    })
}
