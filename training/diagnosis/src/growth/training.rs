//! Tells the steps that train from those that only evaluate, act or generate.

use std::collections::VecDeque;

use leaktop_protocol::event::Sample;

use super::StepExtras;
use crate::policy::pace::{RESUMED_STEPS, STEPS_PER_BACKWARD};

#[derive(Debug, Default)]
pub struct Training {
    /// The latest steps in which backward ran, the newest first.
    steps: VecDeque<u64>,
    /// A bit for each of the latest: whether the graph of the one before lived into its forward pass.
    held_over: u8,
}

impl Training {
    pub fn observe(&mut self, sample: &Sample, extras: StepExtras) {
        if sample.backward_nodes > 0 || extras.has_replayed_training {
            self.steps.truncate(RESUMED_STEPS - 1);
            self.steps.push_front(sample.step);
            self.held_over = self.held_over << 1 | u8::from(extras.held_over);
        }
    }

    fn steps_after(&self, since: u64) -> usize {
        self.steps.iter().take_while(|&&step| step > since).count()
    }

    /// Whether training has gone on for long enough after step `since` that no pause before it explains anything.
    pub fn has_resumed(&self, since: u64) -> bool {
        self.steps_after(since) >= RESUMED_STEPS
    }

    /// Whether next to nothing has been trained between the two steps.
    pub fn is_paused(&self, since: u64, now: u64) -> bool {
        !self.has_resumed(since) && self.steps_after(since) as u64 * STEPS_PER_BACKWARD < now.saturating_sub(since)
    }

    /// Whether finished graphs live into the next forward pass, as a rule.
    pub fn holds_graphs_over(&self) -> bool {
        self.held_over.count_ones() * 2 >= u8::BITS
    }
}
