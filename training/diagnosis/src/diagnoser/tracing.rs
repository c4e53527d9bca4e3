//! Tells the plan of tracing what the diagnosis has a use for, and lets the lines' cases stand still in light mode.

use leaktop_protocol::event::Tracing;

use super::Diagnoser;
use crate::cases::{Case, Stage};
use crate::policy::pace::REVIEW_EVERY;
use crate::policy::tracing::{LAST_STEPS, NEWS_FACTOR, PROOF_SPANS, RESUMING_PERIODS, SURVEY_EVERY};
use crate::series::weight;
use crate::tracing::Need;

impl Diagnoser {
    /// With `is_held` every step is traced. With `is_light`, growth is traced only until it is explained.
    pub fn tracing_as(mut self, is_held: bool, is_light: bool) -> Self {
        (self.tracing.is_held, self.tracing.is_light) = (is_held, is_light);
        self
    }

    /// How the next step is to be traced.
    pub fn tracing(&self) -> Tracing {
        self.tracing.after(self.measured.step)
    }

    /// Whether `step`, which only repeats the one before, can be taken in later with the same result.
    pub fn can_wait(&self, step: u64) -> bool {
        let Self { measured, cases, .. } = self;
        let is_heap_reviewed = measured.heap.level().step <= measured.step - measured.step % REVIEW_EVERY;
        let is_quiet = cases.all.is_empty() && measured.heap.unexplained.is_none() && measured.trends.is_empty();
        is_heap_reviewed && is_quiet && !step.is_multiple_of(SURVEY_EVERY) && !self.plans.is_any_due(step + 1)
    }

    /// Has every step traced at the user's wish, or only those that need it again.
    pub fn hold_tracing(&mut self, on: bool) {
        self.tracing.is_held = on;
        self.plan_tracing();
    }

    /// Call it after each step, and once a fix may have been switched or planned between two.
    pub(super) fn plan_tracing(&mut self) {
        let (need, was_resting) = (self.need(), self.tracing.is_resting());
        let Self { tracing, measured, cases, .. } = self;
        tracing.follow(measured.step, need);
        match (was_resting, tracing.is_resting()) {
            (false, true) => measured.rest(),
            (true, false) => {
                let periods = cases.at_sites().map(|case| RESUMING_PERIODS * case.pace.period);
                measured.resume(periods.fold(measured.span(), u64::max));
            }
            _ => {}
        }
    }

    fn need(&self) -> Need {
        let Self { measured, cases, .. } = self;
        let is_fixing = self.fixes.trials().any(|trial| trial.is_on()) || self.plans.is_any_due(measured.step + 1);
        // While the totals are level, harmless growth is only a line that takes over another's entries, perhaps for good.
        let (harmless, others): (Vec<_>, Vec<_>) = cases.at_sites().partition(|case| case.stage.is_harmless());
        let is_growth = |counter| harmless.iter().all(|case| !case.leak.counters.contains(counter));
        let has_growth = measured.rate_of_totals > 0.0 || measured.trends.keys().any(is_growth) || !others.is_empty();
        if is_fixing || self.new_threat().is_some() || self.heap.needs_shapes() {
            Need::Tracing
        } else if !has_growth && measured.has_site_counts() {
            Need::Nothing
        } else if self.tracing.is_light && self.is_explained() {
            Need::Explained(measured.rate_of_totals)
        } else {
            Need::Tracing
        }
    }

    /// Whether tracing would only repeat what is known.
    fn is_explained(&self) -> bool {
        let Self { measured, cases, .. } = self;
        let (step, span) = (measured.step, measured.span());
        let is_open = |case: &Case| match case.stage {
            _ if case.finding.until_step.is_some() => false,
            _ if case.rapid.is_some() || !case.has_trend || case.awaits_length() => true,
            Stage::Leak => {
                let spans = if self.plans.has_auto() && !case.candidates.is_empty() { PROOF_SPANS } else { 1 };
                case.finding.confirmed_step.is_some_and(|confirmed| step < confirmed + spans * span)
            }
            stage => stage == Stage::Suspected,
        };
        // A second leak could hide beneath growth that is not traced, so the verdict must not be `healthy` meanwhile.
        let fails_gate = cases.at_sites().any(|case| !case.is_ignored && !case.stage.is_harmless());
        let is_near_end = self.forecast.as_ref().is_some_and(|forecast| forecast.steps <= LAST_STEPS);
        let is_new = |counter| cases.all.iter().all(|case| !case.leak.counters.contains(counter));
        let has_news = measured.trends.iter().any(|(counter, trend)| !trend.lasting && is_new(counter));
        let is_borne_out = NEWS_FACTOR * measured.rate_of_totals >= self.rate_of_cases();
        let is_refilling = measured.are_untraced_replaced() && measured.totals_grow_since.is_none();
        let is_current = self.tracing.is_resting() || (measured.has_reviewed_sites() && !is_refilling);
        let is_inquiring = has_news || self.schedule.has_unexamined(measured) || cases.at_sites().any(is_open);
        fails_gate && is_current && is_borne_out && !is_near_end && !is_inquiring
    }

    /// The weight that the lines' cases gain per step.
    fn rate_of_cases(&self) -> f64 {
        self.cases.at_sites().filter(|case| case.has_trend).map(|case| weight(case.pace.per_step)).sum()
    }

    /// Whether something grows that no snapshot has seen, or that has not been traced yet.
    pub(super) fn has_unexamined_growth(&self) -> bool {
        let is_untraced =
            self.measured.totals_grow_since.is_some_and(|since| self.tracing.rises.are_partly_lost(since));
        (is_untraced && NEWS_FACTOR * self.rate_of_cases() < self.measured.rate_of_totals)
            || self.schedule.has_unexamined(&self.measured)
    }

    /// The step from which growth since the first steps has a verdict.
    pub(super) fn first_verdict_step(&self) -> u64 {
        self.measured.span() + 2 * REVIEW_EVERY
    }
}
