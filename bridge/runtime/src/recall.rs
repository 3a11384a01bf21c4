//! What a segment's last call worked out from its variables. A time loop would work out the same at every step.

use fxla_ir::View;
use parking_lot::Mutex;

use crate::memory::{Memory, Read};

pub(crate) struct Recall<T>(Mutex<Option<Finding<T>>>);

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
    /// The last answer, if all that it came from is unchanged.
    pub fn find(&self, views: &[Option<View>], memory: &Memory) -> Option<T> {
        let last = self.0.try_lock()?;
        let last = last.as_ref()?;
        (last.views == views && memory.would_repeat(&last.reads)).then(|| last.answer.clone())
    }

    /// `answer` came from `views` and `reads`, and from nothing else.
    pub fn keep(&self, views: &[Option<View>], reads: Vec<Read>, answer: &T) {
        if let Some(mut last) = self.0.try_lock() {
            *last = Some(Finding { views: views.to_vec(), reads, answer: answer.clone() });
        }
    }
}
