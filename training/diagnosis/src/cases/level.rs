//! How much a case holds, which tells at its end whether it was given back or has only stopped growing.

use leaktop_protocol::event::Counts;

use crate::policy::pace::{OBJECT_WEIGHT, REVIEW_EVERY};

#[derive(Clone, Copy, Debug, Default)]
pub struct Level {
    now: f64,
    most: f64,
    most_bytes: u64,
    /// The step at which the monitor last ran the collector, and the level then.
    collected: Option<(u64, f64)>,
}

impl Level {
    pub fn set(&mut self, Counts { tensors, bytes, nodes }: Counts) {
        self.now = bytes as f64 + (tensors + nodes) as f64 * OBJECT_WEIGHT;
        self.most = self.most.max(self.now);
        self.most_bytes = self.most_bytes.max(bytes);
    }

    pub fn most_bytes(&self) -> u64 {
        self.most_bytes
    }

    pub fn is_given_back(&self) -> bool {
        self.now * 2.0 < self.most
    }

    pub fn collector_has_run(&mut self, step: u64) {
        self.collected = Some((step, self.now));
    }

    /// The step of the collection that has just freed most of it.
    pub fn freed_by_collector(&self, now: u64) -> Option<u64> {
        let has_freed = |&(step, before): &(u64, f64)| now <= step + REVIEW_EVERY && self.now * 2.0 < before;
        self.collected.filter(has_freed).map(|(step, _)| step)
    }
}
