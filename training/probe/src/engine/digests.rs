//! Takes digests of the trained parameters, by which a comparison tells whether its lanes train the same.

use crate::gate::{DRAIN_PATIENCE, Gate};
use crate::ledger::Ledger;

/// A digest reads every parameter, so beyond this many bytes it is taken on every so many steps only.
const DIGEST_BYTES_PER_STEP: u64 = 16 << 20;
const LONGEST_DIGEST_INTERVAL: u64 = 32;

pub struct Digests {
    /// The steps between two. It is settled at the first one.
    every: Option<u64>,
}

impl Digests {
    pub fn new(is_for_every_step: bool) -> Self {
        Self { every: is_for_every_step.then_some(1) }
    }

    pub fn take(&mut self, ledger: &Ledger, gate: &Gate) -> Option<String> {
        let step = Some(ledger.step()).filter(|&step| step > 1)?;
        let steps_per_digest = (ledger.tally.totals.counts.bytes / DIGEST_BYTES_PER_STEP).next_power_of_two();
        let every = *self.every.get_or_insert(steps_per_digest.min(LONGEST_DIGEST_INTERVAL));
        let held = step.is_multiple_of(every).then(|| gate.hold(DRAIN_PATIENCE))??;
        Some(format!("{:016x}", ledger.digest(&held)?))
    }
}
