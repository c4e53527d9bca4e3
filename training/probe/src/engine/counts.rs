//! Gives each step its totals: from the ledger where that has seen the whole step, and else from the counters.
//!
//! The counters also count what no operator returns, such as scratch space and the copies that nodes save. So their own
//! figures are never shown. A step that was not traced gets those of the last one that was, plus the counters' change.

use std::collections::BTreeMap;

use crate::counters::{self, Reading, Totals};
use crate::ledger::Ledger;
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
    /// Of the step that has just ended.
    pub reading: Reading,
    /// The totals of the last step that was traced from its start, as they were shown and as they were counted.
    shown: Totals,
    counted: Totals,
    peaks: BTreeMap<Device, Peak>,
}

impl StepCounts {
    /// `is_whole` says that the step was traced from its start.
    pub fn end_step(&mut self, ledger: &Ledger, is_python: bool, is_whole: bool) -> Totals {
        self.reading = counters::book().end_step(is_python, |storage| ledger.has_storage(storage));
        if !is_whole {
            return self.shown.clone().plus(&self.reading.all).minus(&self.counted);
        }
        self.shown = ledger.tally.totals.clone().plus(&self.reading.untraced);
        self.counted.clone_from(&self.reading.all);
        self.shown.clone()
    }

    /// Takes in the peaks that were measured in the step that has just ended.
    pub fn take_peaks(&mut self, peaks: &[(Device, u64)]) {
        for &(device, shown) in peaks {
            let (counted, peak) = (self.counted_peak(device), self.peaks.entry(device).or_default());
            *peak = Peak { shown, counted, most_counted: peak.most_counted.max(counted) };
        }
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
