//! Steps through a kernel's repeats, for the interpreter and for binding.

use crate::program::Program;

/// The repeats that have begun, outermost first.
#[derive(Default)]
pub struct Repeats {
    /// For each repeat, the position of its `Repeat` and its total of trips.
    open: Vec<(usize, i64)>,
    /// For each repeat, the trips that it has finished.
    pub done: Vec<i64>,
}

impl Repeats {
    /// Enters the `Repeat` at `position`, or skips it if there are no trips. Execution goes on after the statement
    /// whose position is returned.
    pub fn begin<L>(&mut self, kernel: &Program<L>, position: usize, trips: i64) -> usize {
        if trips <= 0 {
            return kernel.end_of_repeat(position).expect("the verifier pairs each repeat with its end");
        }
        self.open.push((position, trips));
        self.done.push(0);
        position
    }

    /// Ends a trip at the `Again` at `position`. Execution goes on after the statement whose position is returned.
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
