//! Drives the diagnosis in light mode, where it works only within stretches of traced steps.

use leaktop_protocol::event::{Sample, Tracing};
use leaktop_protocol::finding::Verdict;

use super::Diagnoser;
use crate::cases::{Case, Stage};
use crate::lookout::{Lookout, Standing};
use crate::policy::light::{FINDING_SPANS, LEARNING_STEPS, PROOF_SPANS};
use crate::policy::pace::REVIEW_EVERY;

impl Diagnoser {
    /// Has it trace few steps until something grows.
    pub fn in_light_mode(mut self, is_light: bool) -> Self {
        self.lookout = is_light.then(Lookout::default);
        self
    }

    /// How the next step is to be traced. `None` unless this is light mode.
    pub fn tracing(&self) -> Option<Tracing> {
        Some(self.lookout.as_ref()?.plan_after(self.reviewer.measured.step))
    }

    /// Has every step traced at the user's wish, or few again.
    pub fn hold_tracing(&mut self, on: bool) {
        self.with_lookout(|lookout, step, standing| {
            lookout.hold(on);
            lookout.follow(step, standing);
        });
    }

    /// Call it once a fix may have been switched between two steps.
    pub(super) fn trace_if_fixing(&mut self) {
        self.with_lookout(Lookout::follow);
    }

    pub(super) fn look_out(&mut self, sample: &Sample, program_heap: Option<u64>) {
        self.with_lookout(|lookout, _, standing| lookout.observe(sample, program_heap, standing));
    }

    /// Tells the review when `work` has begun or ended a stretch.
    fn with_lookout(&mut self, work: impl FnOnce(&mut Lookout, u64, Standing)) {
        let Some(standing) = self.lookout.as_ref().map(|lookout| self.standing(lookout)) else { return };
        let (Some(lookout), step) = (&mut self.lookout, self.reviewer.measured.step) else { return };
        let was_tracing = lookout.traced_since().is_some();
        work(lookout, step, standing);
        match (was_tracing, lookout.traced_since().is_some()) {
            (false, true) => {
                self.reviewer.resume(lookout.heap_growth(step, standing.span));
                self.outside.resume(step + standing.span);
            }
            (true, false) => {
                self.reviewer.suspend();
                self.outside.suspend();
            }
            _ => {}
        }
    }

    fn standing(&self, lookout: &Lookout) -> Standing {
        let (step, span) = (self.reviewer.measured.step, self.reviewer.measured.span());
        let cases = &self.reviewer.cases.all;
        let is_recent = |case: &Case| {
            let spans = if self.plans.has_auto() && !case.candidates.is_empty() { PROOF_SPANS } else { FINDING_SPANS };
            !case.is_ignored && case.finding.confirmed_step.is_some_and(|confirmed| step < confirmed + spans * span)
        };
        let is_open = |case: &Case| match case.stage {
            Stage::Waiting | Stage::Filling { .. } => false,
            Stage::Growing | Stage::Stopped => is_recent(case),
            _ => true,
        };
        let is_tracing = lookout.traced_since().is_some();
        let is_urgent = self.urgent.cases.all.iter().any(|case| case.stage != Stage::Stopped);
        Standing {
            span,
            is_inquiring: is_tracing && (self.reviewer.is_inquiring() || cases.iter().any(is_open)),
            has_explanation: !cases.is_empty() || self.reviewer.measured.heap.going_on().is_some(),
            has_cases: !cases.is_empty() || !self.outside.conclusions.findings.is_empty(),
            must_trace: is_urgent || self.fixes.trials().any(|trial| trial.is_on()) || self.plans.is_any_due(step + 1),
        }
    }

    /// A leak from the first steps on may take a span to show on a gauge, and another to be called.
    pub(super) fn verdict_in_light_mode(&self, verdict: Verdict) -> Verdict {
        let (step, span) = (self.reviewer.measured.step, self.reviewer.measured.span());
        let first_look = LEARNING_STEPS + span + 2 * REVIEW_EVERY;
        let is_undecided = |lookout: &Lookout| match lookout.traced_since() {
            None => step < first_look,
            Some(since) => since <= first_look && step < since + span + 2 * REVIEW_EVERY,
        };
        if verdict == Verdict::Healthy && self.lookout.as_ref().is_some_and(is_undecided) {
            Verdict::TooEarly
        } else {
            verdict
        }
    }
}
