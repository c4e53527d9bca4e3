//! Ends an untraced step that only repeats the one before it, as most steps of healthy training do.
//!
//! By the end of a step the monitor's code is out of the processor's caches, so each function that it runs is dear. A
//! repeat therefore sends the last sample again with its own time, and the diagnosis takes such steps in as a batch.

use std::time::Instant;

use leaktop_diagnosis::{Change, StepExtras};
use leaktop_protocol::event::{Sample, Tracing};

use super::gauges::Timing;
use super::{Annotations, Engine};

#[derive(Default)]
pub struct Repeats {
    /// Those of the step that is being repeated.
    pub extras: StepExtras,
    /// The repeats that the viewer has been sent and the diagnosis has not seen.
    waiting: Vec<Timing>,
}

impl Engine {
    /// Whether measuring the step that has just been counted would give the last sample again.
    pub(super) fn is_repeat(&self, ended: Instant, annotations: &Annotations) -> bool {
        let (step, extras) = (self.process.ledger.step(), &self.repeats.extras);
        let is_like =
            |last: &Sample| last.tracing == Some(Tracing::Off) && last.backward_nodes == self.counts.nodes_run;
        self.last.as_ref().is_some_and(is_like)
            && self.counts.is_unchanged()
            && annotations.warnings.is_empty()
            && (annotations.passes, annotations.has_replayed_training) == (extras.passes, extras.has_replayed_training)
            && !self.gauges.are_due(step, ended)
            && self.devices.are_unchanged()
    }

    pub(super) fn repeat_step(&mut self, ended: Instant, annotations: Annotations) {
        let Some(last) = &mut self.last else { return };
        let timing = self.gauges.timing(self.process.ledger.step(), ended);
        (last.step, last.time, last.ms, last.scalars) = (timing.step, timing.time, timing.ms, annotations.scalars);
        self.outbox.offer(last, &self.process.ledger.tally);
        self.repeats.waiting.push(timing);
        if !self.diagnoser.can_wait(timing.step) {
            self.diagnose_repeats();
        }
    }

    /// Brings the diagnosis up to the last step. Call it before anything else is asked of the diagnosis.
    pub(super) fn diagnose_repeats(&mut self) {
        let Some(last) = self.last.as_mut().filter(|_| !self.repeats.waiting.is_empty()) else { return };
        let extras = StepExtras { program_heap: None, is_repeat: true, ..self.repeats.extras };
        let mut change = Change::None;
        for Timing { step, time, ms } in self.repeats.waiting.drain(..) {
            (last.step, last.time, last.ms) = (step, time, ms);
            change = change.max(self.diagnoser.observe(last, extras, &mut self.process));
        }
        self.send_news(change);
    }
}
