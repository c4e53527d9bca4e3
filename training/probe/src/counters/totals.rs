//! How much is alive, by the ledger or by the counters.

use std::collections::BTreeMap;

use leaktop_protocol::event::Counts;

use crate::shim::Device;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    pub counts: Counts,
    /// Every device that has ever had a storage.
    pub device_bytes: BTreeMap<Device, u64>,
    /// The part of the host's that is in shared memory.
    pub shared_bytes: u64,
}

impl Totals {
    pub fn plus(mut self, other: &Self) -> Self {
        self.counts += other.counts;
        self.shared_bytes += other.shared_bytes;
        for (&device, &bytes) in other.device_bytes.iter().filter(|(_, bytes)| **bytes > 0) {
            *self.device_bytes.entry(device).or_default() += bytes;
        }
        self
    }

    pub fn minus(mut self, other: &Self) -> Self {
        self.counts -= other.counts;
        self.shared_bytes = self.shared_bytes.saturating_sub(other.shared_bytes);
        self.device_bytes.iter_mut().for_each(|(device, bytes)| *bytes = bytes.saturating_sub(other.on(*device)));
        self
    }

    pub fn on(&self, device: Device) -> u64 {
        self.device_bytes.get(&device).copied().unwrap_or(0)
    }
}
