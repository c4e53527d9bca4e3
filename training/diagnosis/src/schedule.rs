//! When the costly work is done: snapshots of the live objects, and walks over the program's own.
//!
//! It counts steps and objects and reads no clock, so the same samples give the same verdict on any machine.

use std::collections::BTreeSet;

use crate::policy::pace::REVIEW_EVERY;
use crate::policy::work::{OBJECTS_PER_STEP, STEPS_PER_WALK, WALKS_PER_DOUBLING};
use crate::series::{Counter, Measurements};
use crate::snapshot::Snapshot;

#[derive(Debug, Default)]
pub struct Schedule {
    /// The growing counters that the last snapshot was asked to explain.
    examined: BTreeSet<Counter>,
    next_snapshot: u64,
    walks: u64,
}

impl Schedule {
    /// Forgets the counters that have stopped growing, so that they are examined again if they start.
    pub fn review(&mut self, measured: &Measurements) {
        self.examined.retain(|counter| measured.trends.contains_key(counter));
    }

    /// Whether something grows that no snapshot has seen.
    pub fn has_unexamined(&self, measured: &Measurements) -> bool {
        measured.trends.keys().any(|counter| !self.examined.contains(counter))
    }

    pub fn allows_snapshot(&self, step: u64) -> bool {
        step >= self.next_snapshot
    }

    pub fn took_snapshot(&mut self, snapshot: &Snapshot, measured: &Measurements) {
        let size = snapshot.nodes.len() + snapshot.tensors.len();
        self.examined = measured.trends.keys().copied().collect();
        self.next_snapshot = measured.step + REVIEW_EVERY + (size / OBJECTS_PER_STEP) as u64;
    }

    /// Only a program in which something new grows all the time uses the allowance up. It is then `growing` for longer.
    pub fn allows_walk(&self, step: u64) -> bool {
        self.walks < WALKS_PER_DOUBLING * u64::from((step / REVIEW_EVERY).max(1).ilog2()) + step / STEPS_PER_WALK
    }

    /// The snapshot has had too few of these counters' objects to explain them, so the next is to try again.
    pub fn examine_again(&mut self, is_unexplained: impl Fn(&Counter) -> bool) {
        self.examined.retain(|counter| !is_unexplained(counter));
    }

    pub fn walked(&mut self) {
        self.walks += 1;
    }
}
