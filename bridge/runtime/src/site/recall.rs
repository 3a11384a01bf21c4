//! What a segment's last call worked out from its variables. A time loop would redo that work at every step.

use fxla_ir::View;
use parking_lot::Mutex;

use super::memory::{Memory, Read};

/// One answer, with the views and the scalars that it was worked out from.
pub(super) struct Recall<T>(Mutex<Option<Finding<T>>>);

struct Finding<T> {
    views: Vec<Option<View>>,
    reads: Vec<Read>,
    answer: T,
}

impl<T> Default for Recall<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> Recall<T> {
    /// The last answer, if those views and scalars are unchanged.
    ///
    /// # Safety
    /// `memory` was made for a launch on `views`, and this record serves one kernel.
    pub unsafe fn find(&self, views: &[Option<View>], memory: &Memory) -> Option<T> {
        let last = self.0.try_lock()?;
        let last = last.as_ref()?;
        // SAFETY: the caller's promise, and the views are the same.
        (last.views == views && unsafe { memory.would_repeat(&last.reads) }).then(|| last.answer.clone())
    }

    /// `answer` came from `views` and `reads`, and from nothing else.
    pub fn keep(&self, views: &[Option<View>], reads: Vec<Read>, answer: &T) {
        if let Some(mut last) = self.0.try_lock() {
            *last = Some(Finding { views: views.to_vec(), reads, answer: answer.clone() });
        }
    }
}
