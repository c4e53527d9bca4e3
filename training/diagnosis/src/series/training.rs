//! Tells the steps that train from those that only evaluate, act or generate.

use std::collections::VecDeque;

use leaktop_protocol::event::{Sample, Tracing};

use super::StepExtras;
use crate::policy::pace::TRAINING_STEPS;

#[derive(Debug, Default)]
pub struct Training {
    /// The latest steps in which backward ran, the newest first.
    steps: VecDeque<u64>,
    /// A bit for each of the latest that were traced: whether the graph of the one before lived into its forward pass.
    held_over: u8,
}

impl Training {
    pub fn observe(&mut self, sample: &Sample, extras: StepExtras) {
        if sample.backward_nodes > 0 || extras.has_replayed_training {
            self.steps.truncate(TRAINING_STEPS - 1);
            self.steps.push_front(sample.step);
            if sample.tracing != Some(Tracing::Off) {
                self.held_over = self.held_over << 1 | u8::from(extras.held_over);
            }
        }
    }

    /// The latest step in which backward ran.
    pub fn latest(&self) -> Option<u64> {
        self.steps.front().copied()
    }

    /// How many of the remembered steps came after step `since`.
    pub fn steps_after(&self, since: u64) -> usize {
        self.steps.iter().take_while(|&&step| step > since).count()
    }

    /// Whether finished graphs live into the next forward pass, as a rule.
    pub fn holds_graphs_over(&self) -> bool {
        self.held_over.count_ones() * 2 >= u8::BITS
    }
}
