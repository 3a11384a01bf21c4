//! Tells without a lock that a range of addresses meets none of a set of spans, so that the program's `free` seldom
//! needs the table of mappings.
//!
//! Each *level* divides the address space into cells of one size, and counts the spans that touch each cell. A span is
//! counted on the level where it touches a few cells. Cells far apart share a counter, which only costs a needless lock.

use std::ops::{Range, RangeInclusive};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// The cells of the finest level have two to this power bytes.
const FINEST: u32 = 8;
/// Each level's cells are two to this power times as long as the last level's.
const STEP: u32 = 3;
const LEVELS: usize = 12;
const COUNTERS: usize = 1 << 15;
/// Beyond this many cells of one level, the lock is cheaper than the search.
const MOST_SEARCHED: i64 = 256;

/// Relaxed order is enough: a program that frees what another thread mapped has synchronised with that thread.
pub(super) struct Filter {
    /// How many spans each level has.
    spans: [AtomicU32; LEVELS],
    counters: [[AtomicU32; COUNTERS]; LEVELS],
}

fn cells(level: usize, span: &Range<i64>) -> RangeInclusive<i64> {
    let shift = FINEST + STEP * level as u32;
    span.start >> shift..=(span.end - 1).max(span.start) >> shift
}

impl Filter {
    pub const fn new() -> Self {
        Self { spans: [const { AtomicU32::new(0) }; _], counters: [const { [const { AtomicU32::new(0) }; _] }; _] }
    }

    pub fn insert(&self, span: Range<i64>) {
        self.counters_of(span).for_each(|counter| _ = counter.fetch_add(1, Relaxed));
    }

    /// `span` was inserted.
    pub fn remove(&self, span: Range<i64>) {
        self.counters_of(span).for_each(|counter| _ = counter.fetch_sub(1, Relaxed));
    }

    /// False only if `range` certainly meets no span.
    pub fn may_meet(&self, range: Range<i64>) -> bool {
        (0..LEVELS).filter(|level| self.spans[*level].load(Relaxed) > 0).any(|level| {
            let mut cells = cells(level, &range);
            cells.end() - cells.start() >= MOST_SEARCHED
                || cells.any(|cell| self.counter(level, cell).load(Relaxed) > 0)
        })
    }

    fn counter(&self, level: usize, cell: i64) -> &AtomicU32 {
        &self.counters[level][cell as usize % COUNTERS]
    }

    fn counters_of(&self, span: Range<i64>) -> impl Iterator<Item = &AtomicU32> {
        // Above the finest level a cell is at most a quarter of the span, so little beside the span is counted.
        let quarter = ((span.end - span.start) / 4).max(1 << FINEST);
        let level = (((quarter.ilog2() - FINEST) / STEP) as usize).min(LEVELS - 1);
        cells(level, &span).map(move |cell| self.counter(level, cell)).chain([&self.spans[level]])
    }
}

#[cfg(test)]
mod tests {
    use super::Filter;

    #[test]
    fn each_byte_of_a_span_is_met_until_it_is_removed_and_nothing_far_from_it() {
        static FILTER: Filter = Filter::new();
        for length in (0..44).flat_map(|power| [1 << power, (3 << power) - 1]) {
            let start = 0x1234_5678_9abc_i64;
            let end = start + length;
            FILTER.insert(start..end);
            FILTER.insert(start..end);
            FILTER.remove(start..end);
            for met in
                [start - 99..start + 1, start + length / 2..start + length / 2 + 1, end - 1..end + 99, 0..1 << 47]
            {
                assert!(FILTER.may_meet(met.clone()), "{length}: {met:?}");
            }
            let margin = (length / 4).max(256);
            assert!(!FILTER.may_meet(start - margin - 99..start - margin), "{length}");
            assert!(!FILTER.may_meet(end + margin..end + margin + 99), "{length}");
            FILTER.remove(start..end);
            assert!(!FILTER.may_meet(0..1 << 47), "{length}");
        }
    }
}
