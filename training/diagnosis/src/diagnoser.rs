//! The diagnosis of one process, as the probe drives it.

use leaktop_protocol::command::{FixKind, FixPlan};
use leaktop_protocol::event::{Language, Sample};
use leaktop_protocol::finding::{Diagnosis, Forecast};
use leaktop_protocol::site::Place;

use crate::cases::Stage;
use crate::conclusions::Conclusions;
use crate::fixes::{Authority, Fixes, Plans};
use crate::growth::{StepExtras, totals_of};
use crate::policy::pace::REVIEW_EVERY;
use crate::review::Reviewer;
use crate::subject::{FixId, Subject};

/// How much a step has changed the diagnosis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// Not at all.
    None,
    /// It has been reviewed, so it may differ.
    Reviewed,
    /// A fix has been switched or refused, which the viewer should show at once.
    Switched,
}

/// The diagnosis of one process, kept up to date step by step.
pub struct Diagnoser {
    reviewer: Reviewer,
    fixes: Fixes,
    plans: Plans,
    /// As of the last review.
    forecast: Option<Forecast>,
}

impl Diagnoser {
    /// Its advice is in `language`. It carries out `plans`, with `insist` even where they would change training.
    pub fn new(language: Language, plans: Vec<FixPlan>, insist: bool) -> Self {
        Self {
            reviewer: Reviewer::new(language),
            fixes: Fixes::default(),
            plans: Plans::new(plans, insist),
            forecast: None,
        }
    }

    /// Takes the `--ignore` options: holders, scopes and lines whose growth is intended.
    pub fn ignoring(mut self, names: Vec<String>) -> Self {
        self.reviewer.ignores.names = names;
        self
    }

    /// Marks a finding's growth as intended, or takes the mark away.
    pub fn ignore(&mut self, finding: u32, on: bool) {
        self.reviewer.ignores.mark(finding, on);
    }

    /// Takes in a step whose `sites` are all those that changed.
    pub fn observe(&mut self, sample: &Sample, extras: StepExtras, subject: &mut dyn Subject) -> Change {
        let Self { reviewer, fixes, plans, forecast } = self;
        reviewer.observe(sample, extras, subject);
        fixes.observe(&reviewer.measured, totals_of(sample));
        let is_review_due = sample.step.is_multiple_of(REVIEW_EVERY);
        if is_review_due {
            fixes.judge(sample.step);
            reviewer.review(fixes, subject);
            let Reviewer { measured, cases, .. } = &*reviewer;
            let is_growing = cases.any_in(Stage::Growing);
            *forecast =
                is_growing.then(|| measured.memory.forecast(sample, cases.growth().bytes, measured.span())).flatten();
        }
        let has_new_line = reviewer.continue_looks(subject);

        let mut change = if is_review_due || has_new_line { Change::Reviewed } else { Change::None };
        for request in plans.due(sample.step, &reviewer.cases, fixes, forecast.as_ref()) {
            request.carry_out(fixes, &mut reviewer.context(subject));
            change = Change::Switched;
        }
        change
    }

    /// Switches a fix on at the user's word, or records why not.
    pub fn switch_on(&mut self, kind: FixKind, places: &[Place], insist: bool, subject: &mut dyn Subject) {
        let authority = if insist { Authority::Insisted } else { Authority::Key };
        self.fixes.switch_on(kind, places, authority, &mut self.reviewer.context(subject));
    }

    /// Switches a fix off, if it is on.
    pub fn switch_off(&mut self, kind: FixKind, places: &[Place], subject: &mut dyn Subject) {
        self.fixes.switch_off(kind, places, &mut self.reviewer.context(subject));
    }

    /// Takes note that a fix has cut a tensor, or run an operator without grad.
    pub fn fix_acted(&mut self, fix: FixId) {
        self.fixes.acted(fix);
    }

    /// Takes note that a fix has cost a gradient in the step that is under way.
    pub fn fix_harmed(&mut self, fix: FixId, subject: &mut dyn Subject) {
        self.fixes.harmed(fix, &mut self.reviewer.context(subject));
    }

    /// Training has ended.
    pub fn close(&mut self, subject: &mut dyn Subject) {
        self.reviewer.close(&self.fixes, subject);
        self.plans.close(&mut self.fixes, self.reviewer.context(subject).sites);
    }

    /// Whether the user must be told something.
    pub fn has_warnings(&self) -> bool {
        !self.fixes.warnings.is_empty()
    }

    /// What the user must be told, since the last call.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.fixes.warnings)
    }

    /// The present conclusions.
    pub fn diagnosis(&self, subject: &dyn Subject) -> Diagnosis {
        Diagnosis {
            full_in: self.forecast.clone(),
            fixes: self.fixes.trials().cloned().collect(),
            ..self.reviewer.conclusions(subject)
        }
    }

    /// The same, together with what has been found in the rest of the job.
    pub fn diagnosis_with(&self, job: Conclusions, subject: &dyn Subject) -> Diagnosis {
        let mut diagnosis = self.diagnosis(subject);
        job.join(&mut diagnosis, &self.reviewer.ignores);
        diagnosis
    }

    /// The heap that grows with the run, so that it is not taken for the program's.
    pub fn heap_bytes(&self) -> usize {
        self.reviewer.heap_bytes()
    }
}
