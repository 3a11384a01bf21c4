//! Seeded choices.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::rc::Rc;

use fastrand::Rng;

/// A source of random choices. Clones share one sequence: when `Builder::attempt` restores a clone of the builder, the
/// next attempt must make other choices.
#[derive(Clone, Default)]
pub struct Dice(Rc<RefCell<Rng>>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Rc::new(Rng::with_seed(seed).into()))
    }

    pub fn between(&self, range: RangeInclusive<i64>) -> i64 {
        self.0.borrow_mut().i64(range)
    }

    pub fn below(&self, count: usize) -> usize {
        self.between(0..=count as i64 - 1) as usize
    }

    pub fn chance(&self, percent: i64) -> bool {
        self.between(1..=100) <= percent
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn shuffled<T>(&self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut items: Vec<_> = items.into_iter().collect();
        self.0.borrow_mut().shuffle(&mut items);
        items
    }
}
