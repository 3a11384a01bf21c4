//! What the runtime is told about a segment's native copy and its calls, so that it can tell whether XLA would pay.

use crate::SiteFlags;

/// These bits hold `1 + 2 log2(calls)`, rounded up, or zero if the calls have no known bound.
const FIRST_CALLS_BIT: usize = 3;
const CALLS_MASK: i64 = (1 << (FIRST_BIT - FIRST_CALLS_BIT)) - 1;
const FIRST_BIT: usize = 9;
const BITS: usize = 3;
/// The flags have room for this many lines. The last stands for any later ones too.
const LINES: usize = 18;

/// The code that a statement runs natively. Object files hold these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NativeCode {
    /// One pass over the arrays, on one thread.
    Serial = 0,
    /// One pass that threads share, in which reductions vectorise too.
    Shared = 1,
    /// Part of a loop that does all its statements in one pass, on one thread.
    SerialLoop = 2,
    /// Part of such a loop that threads share.
    SharedLoop = 3,
    /// A pass into a new array, and then a copy, on one thread.
    Temporary = 4,
    /// As `Temporary`, with arrays that flang's runtime builds one element at a time.
    Library = 5,
    /// As `Temporary`, with a `matmul`, whose loops vectorise.
    Product = 6,
}

impl NativeCode {
    const ALL: [Self; 7] =
        [Self::Serial, Self::Shared, Self::SerialLoop, Self::SharedLoop, Self::Temporary, Self::Library, Self::Product];

    pub fn has_threads(self) -> bool {
        matches!(self, Self::Shared | Self::SharedLoop)
    }

    pub fn is_in_loop(self) -> bool {
        matches!(self, Self::SerialLoop | Self::SharedLoop)
    }
}

impl SiteFlags {
    /// Flags that say how often the program reaches the site at most, as far as the site's file shows.
    pub fn of_most_calls(calls: Option<f64>) -> Self {
        let number = calls.map(|calls| 1 + (2.0 * calls.max(1.0).log2()).ceil() as i64);
        Self::from_bits_retain(number.filter(|number| *number <= CALLS_MASK).unwrap_or(0) << FIRST_CALLS_BIT)
    }

    pub fn most_calls(self) -> Option<f64> {
        let number = self.bits() >> FIRST_CALLS_BIT & CALLS_MASK;
        (number > 0).then(|| ((number - 1) as f64 / 2.0).exp2())
    }

    /// Flags that hold the native code for each distinct line of a kernel, in order.
    pub fn of_lines(lines: &[NativeCode]) -> Self {
        let field = |(at, code): (usize, &NativeCode)| (*code as i64) << (FIRST_BIT + BITS * at);
        Self::from_bits_retain(lines.iter().take(LINES).enumerate().map(field).sum())
    }

    /// The native code for the kernel's distinct line at this position.
    pub fn native_code(self, position: usize) -> NativeCode {
        let number = self.bits() >> (FIRST_BIT + BITS * position.min(LINES - 1)) & ((1 << BITS) - 1);
        NativeCode::ALL.get(number as usize).copied().unwrap_or(NativeCode::Serial)
    }
}
