//! A run of steps that are traced in full, and when it has shown what it can.

use leaktop_protocol::event::Sample;

use crate::policy::pace::OLD_AGE;
use crate::policy::trend::QUIET_PERIODS;

#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    pub began: u64,
    /// It ends no sooner than this, and goes on up to the second step while nothing explains a gauge's growth.
    pub earliest_end: u64,
    pub latest_end: u64,
    pub is_for_survivors: bool,
    /// The usual wait between two rises of the gauges that it is for.
    period: u64,
    /// The most objects and bytes that one of its steps has left alive, and the last step that raised either.
    most: (u64, u64),
    rose_at: Option<u64>,
}

impl Window {
    /// One that follows `step`, and takes from `fewest` to `most` steps.
    pub fn new(step: u64, fewest: u64, most: u64, period: u64) -> Self {
        Self { began: step, earliest_end: step + fewest, latest_end: step + most, period, ..Self::default() }
    }

    pub fn observe(&mut self, sample: &Sample) {
        let most = (self.most.0.max(sample.tensors + sample.nodes), self.most.1.max(sample.bytes));
        // In its first steps, a loop's variables come back into the counts.
        if std::mem::replace(&mut self.most, most) != most && sample.step > self.began + OLD_AGE {
            self.rose_at = Some(sample.step);
        }
    }

    /// Whether the counts have risen so lately that a trend may be on its way. They are exact, and the gauges noisy.
    pub fn is_rising(&self, step: u64, span: u64) -> bool {
        self.rose_at.is_some_and(|rose_at| step <= rose_at + span.max(QUIET_PERIODS * self.period))
    }
}
