//! How much a case holds, which tells at its end whether it was given back or has only stopped growing.

use leaktop_protocol::event::Counts;

use crate::policy::pace::OBJECT_WEIGHT;

#[derive(Clone, Copy, Debug, Default)]
pub struct Level {
    now: f64,
    most: f64,
    most_bytes: u64,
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
}
