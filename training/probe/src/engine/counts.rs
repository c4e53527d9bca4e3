//! Gives each step its totals: from the ledger where that has seen the whole step, and else from the counters.
//!
//! The counters also count what no operator returns, such as scratch space and the copies that nodes save. So their own
//! figures are never shown. A step that was not traced gets those of the last one that was, plus the counters' change.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use super::process::Process;
use crate::counters::{self, Reading, Totals};
use crate::shim::Device;

/// A device's peak in the last step that was traced, as it was shown and as it was counted.
#[derive(Clone, Copy, Default)]
struct Peak {
    shown: u64,
    counted: u64,
    /// The highest that was counted in any traced step.
    most_counted: u64,
}

#[derive(Default)]
pub struct StepCounts {
    /// Of the step that has just ended: the totals to show, and what the counters say.
    pub totals: Totals,
    pub reading: Reading,
    /// The nodes that backward has run in it.
    pub nodes_run: u64,
    /// What the counters said of the step before.
    earlier: Reading,
    peaks: BTreeMap<Device, Peak>,
}

impl StepCounts {
    /// `is_whole` says that the step was traced from its start.
    pub fn end_step(&mut self, Process { ledger, observer, .. }: &Process, is_whole: bool) {
        let (traced_nodes, counted_nodes) = (observer.backward_nodes.swap(0, Relaxed), counters::take_nodes_run());
        self.nodes_run = if is_whole { traced_nodes } else { counted_nodes };
        std::mem::swap(&mut self.reading, &mut self.earlier);
        let mut book = counters::book();
        book.end_step(observer.runtime.interpreter.is_some(), |storage| ledger.has_storage(storage));
        book.read(&mut self.reading);
        drop(book);
        if is_whole {
            self.totals.clone_from(&ledger.tally.totals);
            self.totals.follow(&Totals::default(), &self.reading.untraced);
        } else if !self.is_unchanged() {
            self.totals.follow(&self.earlier.all, &self.reading.all);
        }
    }

    /// Whether the counters say of this step what they said of the one before, its peaks included.
    pub fn is_unchanged(&self) -> bool {
        self.reading == self.earlier
    }

    /// Takes in the peaks that were measured in the step that has just ended.
    pub fn take_peaks(&mut self, peaks: &[(Device, u64)]) {
        for &(device, shown) in peaks {
            let (counted, peak) = (self.counted_peak(device), self.peaks.entry(device).or_default());
            *peak = Peak { shown, counted, most_counted: peak.most_counted.max(counted) };
        }
    }

    /// Whether a device has shown in the samples. A program on an accelerator also has a few numbers on the host.
    pub fn is_in_use(&self, device: Device) -> bool {
        self.peaks.contains_key(&device) || self.totals.device_bytes.contains_key(&device)
    }

    fn counted_peak(&self, device: Device) -> u64 {
        self.reading.peaks.iter().find(|peak| peak.0 == device).map_or(0, |peak| peak.1)
    }

    /// The peak of a step that was not traced. It is above the `record` only by as much as the counters' own is.
    pub fn peak(&self, device: Device, record: u64) -> u64 {
        let (now, last) = (self.counted_peak(device), self.peaks.get(&device).copied().unwrap_or_default());
        (last.shown + now).saturating_sub(last.counted).min(record + now.saturating_sub(last.most_counted))
    }
}
