//! The order in which a kernel's statements run.

use crate::program::Program;

/// The repeats that have begun, outermost first.
#[derive(Default)]
pub struct Repeats {
    /// Each one's position, and its trips.
    open: Vec<(usize, i64)>,
    /// The trips that each has finished.
    pub done: Vec<i64>,
}

impl Repeats {
    /// Meets the `Repeat` at `position`, and returns the statement to go on after.
    pub fn begin<L>(&mut self, kernel: &Program<L>, position: usize, trips: i64) -> usize {
        if trips <= 0 {
            return kernel.end_of_repeat(position).expect("the verifier pairs each repeat with its end");
        }
        self.open.push((position, trips));
        self.done.push(0);
        position
    }

    /// The same for an `Again`.
    pub fn end(&mut self, position: usize) -> usize {
        let (Some(&(start, trips)), Some(done)) = (self.open.last(), self.done.last_mut()) else { return position };
        *done += 1;
        if *done < trips {
            return start;
        }
        self.open.pop();
        self.done.pop();
        position
    }
}
