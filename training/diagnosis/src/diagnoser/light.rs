//! Drives the diagnosis in light mode, where the sites' counts are judged only within windows of traced steps.

use leaktop_protocol::event::{Language, Sample, Tracing};
use leaktop_protocol::finding::Kind;
use leaktop_protocol::job::Role;

use super::Diagnoser;
use crate::cases::{Case, Series, Stage};
use crate::light::{Progress, TracingPlan};
use crate::policy::light::{LEARNING_STEPS, PROOF_SPANS, RESUMING_PERIODS};
use crate::policy::pace::REVIEW_EVERY;
use crate::policy::trend::SPAN_PER_SUSPICION;

impl Diagnoser {
    /// Has it trace few steps until something grows.
    pub fn in_light_mode(mut self, is_light: bool) -> Self {
        self.tracing = is_light.then(TracingPlan::default);
        self
    }

    /// How the next step is to be traced. `None` unless this is light mode.
    pub fn tracing(&self) -> Option<Tracing> {
        Some(self.tracing.as_ref()?.plan_after(self.measured.step))
    }

    /// Has every step traced at the user's wish, or few again.
    pub fn hold_tracing(&mut self, on: bool) {
        self.with_plan(|plan, step, progress| {
            plan.hold(on);
            plan.follow(step, progress);
        });
    }

    /// Call it once a fix may have been switched between two steps.
    pub(super) fn trace_if_fixing(&mut self) {
        self.with_plan(TracingPlan::follow);
    }

    pub(super) fn plan_tracing(&mut self, sample: &Sample, program_heap: Option<u64>) {
        self.with_plan(|plan, _, progress| plan.observe(sample, program_heap, progress));
    }

    /// Suspends or resumes the judging of counts, if `work` ends or begins a window. The cases stand still in between.
    fn with_plan(&mut self, work: impl FnOnce(&mut TracingPlan, u64, Progress)) {
        let Some(progress) = self.tracing.as_ref().map(|plan| self.progress(plan)) else { return };
        let Self { tracing: Some(plan), measured, cases, .. } = self else { return };
        let (step, was_tracing) = (measured.step, plan.traced_since().is_some());
        work(plan, step, progress);
        match (was_tracing, plan.traced_since().is_some()) {
            (false, true) => {
                let counted = cases.all.iter().filter(|case| !matches!(case.series, Series::Described(_)));
                let patience = counted.map(|case| progress.span.max(RESUMING_PERIODS * case.pace.period)).max();
                self.resumes_at = step + patience.unwrap_or(0);
                measured.resume(plan.heap_growth(step, progress.span));
                cases.all.iter_mut().for_each(|case| case.replacement.resume(measured));
                self.devices.resume();
            }
            (true, false) => self.resumes_at = u64::MAX,
            _ => {}
        }
    }

    fn progress(&self, plan: &TracingPlan) -> Progress {
        let Self { measured, cases, .. } = self;
        let (step, span) = (measured.step, measured.span());
        let is_open = |case: &Case| match case.stage {
            // Tracing tells nothing of other processes, or of what other libraries take of a device.
            _ if case.finding.kind == Kind::DeviceGrowth || case.finding.process != Role::Main => false,
            _ if case.finding.until_step.is_some() => false,
            Stage::Suspected => true,
            Stage::Leak | Stage::Stopped => {
                let spans = if self.plans.has_auto() && !case.candidates.is_empty() { PROOF_SPANS } else { 1 };
                let is_recent = case.finding.confirmed_step.is_some_and(|confirmed| step < confirmed + spans * span);
                (is_recent && !case.is_ignored) || (case.stage == Stage::Leak && !case.has_trend)
            }
            // Growth that has lost its trend is traced until it is known how it has ended.
            _ => case.awaits_length() || !case.has_trend,
        };
        let is_new = |counter| cases.all.iter().all(|case| !case.leak.counters.contains(counter));
        let is_inquiring = step <= self.resumes_at
            || measured.trends.iter().any(|(counter, trend)| !trend.lasting && is_new(counter))
            || self.schedule.has_unexamined(measured)
            || self.heap.is_inquiring(measured, cases, self.language == Language::Python)
            || cases.all.iter().any(is_open);
        let has_cases = cases.all.iter().any(|case| case.finding.process == Role::Main);
        let is_rapid =
            cases.all.iter().any(|case| case.rapid.is_some() && case.stage != Stage::Stopped && case.is_rising());
        Progress {
            span,
            is_inquiring: is_inquiring && plan.traced_since().is_some(),
            has_explanation: has_cases || measured.heap.unexplained.is_some(),
            has_cases,
            must_trace: is_rapid || self.fixes.trials().any(|trial| trial.is_on()) || self.plans.is_any_due(step + 1),
        }
    }

    /// The step from which growth since the first steps has a verdict. In light mode it must first show on a gauge.
    pub(super) fn first_verdict_step(&self) -> u64 {
        self.measured.span() + 2 * REVIEW_EVERY + if self.tracing.is_some() { LEARNING_STEPS } else { 0 }
    }

    /// Whether something grows that no snapshot has seen, or that has not been traced for long enough to be suspected.
    pub(super) fn has_unexamined_growth(&self) -> bool {
        let Self { measured, cases, .. } = self;
        let is_early = |since| measured.step <= since + measured.span() / SPAN_PER_SUSPICION + 2 * REVIEW_EVERY;
        let is_untraced = self.tracing.as_ref().is_some_and(|plan| {
            plan.traced_since().is_some_and(is_early) && plan.has_new_growth() && cases.all.is_empty()
        });
        is_untraced || (self.has_counts() && self.schedule.has_unexamined(measured))
    }
}
