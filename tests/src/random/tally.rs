//! The results of a batch of random regions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::source::{Region, program};

/// What became of each region in one or more batches.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Tally {
    /// Regions that were compared with the serial build.
    pub regions: usize,
    /// Regions that ran under `mandatory` with no statement left native.
    pub lifted: usize,
    /// Lifted regions for which XLA compiled something. The rest had no element to compute.
    pub on_xla: usize,
    /// Statements left native, by reason. Their regions ran under default placement.
    pub native: BTreeMap<String, usize>,
    /// Regions that fxla got wrong or could not build.
    pub failures: Vec<Failure>,
    /// Regions that plain flang could not build or run.
    pub without_reference: Vec<Failure>,
    /// Regions that plain flang miscompiles. They agree with a serial build that has the plugin's repairs.
    #[serde(default)]
    pub mended: Vec<u64>,
}

/// A region that went wrong. `Region::new(seed)` generates it again.
#[derive(Debug, Deserialize, Serialize)]
pub struct Failure {
    pub seed: u64,
    pub cause: String,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.regions += other.regions;
        self.lifted += other.lifted;
        self.on_xla += other.on_xla;
        for (reason, count) in other.native {
            *self.native.entry(reason).or_default() += count;
        }
        self.failures.extend(other.failures);
        self.mended.extend(other.mended);
        self.without_reference.extend(other.without_reference);
    }
}

impl Failure {
    /// A program of this region alone, under a comment that says what went wrong.
    pub fn program(&self) -> String {
        let cause = self.cause.replace('\n', "\n! ");
        format!("! Seed {}: {cause}\n{}", self.seed, program(&[&Region::new(self.seed)]).0)
    }
}
