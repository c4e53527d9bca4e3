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
    /// Adds what `now` has more than `before`, and takes off what it has less.
    pub fn follow(&mut self, before: &Self, now: &Self) {
        self.counts += now.counts;
        self.counts -= before.counts;
        self.shared_bytes = (self.shared_bytes + now.shared_bytes).saturating_sub(before.shared_bytes);
        for (&device, &bytes) in now.device_bytes.iter().filter(|(device, bytes)| before.on(**device) != **bytes) {
            let own = self.device_bytes.entry(device).or_default();
            *own = (*own + bytes).saturating_sub(before.on(device));
        }
    }

    pub fn on(&self, device: Device) -> u64 {
        self.device_bytes.get(&device).copied().unwrap_or(0)
    }
}
