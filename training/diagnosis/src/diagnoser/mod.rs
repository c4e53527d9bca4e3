//! The diagnosis of one process, as the probe drives it.

mod deaths;
mod light;
mod urgency;

use leaktop_protocol::command::{FixKind, FixPlan};
use leaktop_protocol::event::{Language, Sample};
use leaktop_protocol::finding::{Diagnosis, Finding, Forecast};
use leaktop_protocol::site::Place;
use leaktop_protocol::text::counted;

use crate::cases::{Sources, Stage};
use crate::conclusions::Conclusions;
use crate::fixes::{Authority, Fixes, Plans};
use crate::forecast::steadied;
use crate::growth::{StepExtras, totals_of};
use crate::lookout::Lookout;
use crate::outside::Outside;
use crate::policy::fixes::EMERGENCY_STEPS;
use crate::policy::pace::REVIEW_EVERY;
use crate::review::Reviewer;
use crate::subject::{FixId, Subject};
use crate::urgent::{Urgent, are_twins};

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
    language: Language,
    reviewer: Reviewer,
    urgent: Urgent,
    outside: Outside,
    /// Only in light mode.
    lookout: Option<Lookout>,
    fixes: Fixes,
    plans: Plans,
    /// As of the last review.
    forecast: Option<Forecast>,
    /// The leak that the job has died of.
    killer: Option<Finding>,
    sources: Sources,
}

impl Diagnoser {
    /// Its advice is in `language`. It carries out `plans`, with `insist` even where they would change training.
    pub fn new(language: Language, plans: Vec<FixPlan>, insist: bool) -> Self {
        Self {
            reviewer: Reviewer::new(language),
            language,
            urgent: Urgent::new(language),
            outside: Outside::default(),
            lookout: None,
            killer: None,
            sources: Sources::default(),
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
        let change = self.follow(sample, extras, subject);
        self.look_out(sample, extras.program_heap.filter(|_| !self.reviewer.disturbs_heap()));
        change
    }

    fn follow(&mut self, sample: &Sample, extras: StepExtras, subject: &mut dyn Subject) -> Change {
        let Self { reviewer, fixes, plans, forecast, outside, .. } = self;
        reviewer.observe(sample, extras);
        fixes.observe(&reviewer.measured, totals_of(sample));
        outside.observe(sample);
        let is_review_due = sample.step.is_multiple_of(REVIEW_EVERY);
        if is_review_due {
            fixes.judge(sample.step);
            reviewer.review(fixes, subject);
            let Reviewer { measured, cases, .. } = &*reviewer;
            let is_growing = cases.any_in(Stage::Growing);
            let estimate = is_growing.then(|| measured.memory.forecast(sample, cases.growth().bytes, measured.span()));
            *forecast = estimate.flatten().map(|estimate| steadied(forecast.take(), estimate, REVIEW_EVERY));
            outside.review(sample, measured.span(), measured.memory.seconds_per_step());
        }
        let has_new_line = reviewer.continue_looks(subject);

        let mut change = if is_review_due || has_new_line { Change::Reviewed } else { Change::None };
        if !sample.is_counted() {
            return change;
        }
        let cases: Vec<_> = reviewer.cases.all.iter().filter(|case| !reviewer.ignores.covers(&case.finding)).collect();
        let emergency = forecast.as_ref().and_then(emergency);
        let automatic = plans.automatic(&cases, fixes, emergency.as_deref());
        for request in plans.due(sample.step).into_iter().chain(automatic) {
            request.carry_out(fixes, &mut reviewer.context(subject));
            change = Change::Switched;
        }
        change.max(self.observe_climb(sample, subject))
    }

    /// Switches a fix on at the user's word, or records why not.
    pub fn switch_on(&mut self, kind: FixKind, places: &[Place], insist: bool, subject: &mut dyn Subject) {
        let authority = if insist { Authority::Insisted } else { Authority::Key };
        if self.is_urgent(places) {
            self.switch_on_urgently(kind, places, authority, subject);
        } else {
            self.fixes.switch_on(kind, places, authority, &mut self.reviewer.context(subject));
        }
        self.trace_if_fixing();
    }

    /// Switches a fix off, if it is on.
    pub fn switch_off(&mut self, kind: FixKind, places: &[Place], subject: &mut dyn Subject) {
        self.fixes.switch_off(kind, places, &mut self.reviewer.context(subject));
    }

    /// Takes on further options while training runs. Its fixes are due at the next step.
    pub fn plan(&mut self, plans: Vec<FixPlan>, insist: bool, ignore: Vec<String>) {
        self.plans.add(plans, insist, &mut self.fixes);
        self.reviewer.ignores.add(ignore);
    }

    /// Switches every fix off, and forgets the plans.
    pub fn unfix(&mut self, subject: &mut dyn Subject) {
        self.plans = Plans::default();
        let on: Vec<_> = self.fixes.trials().filter(|trial| trial.is_on()).cloned().collect();
        on.iter().for_each(|trial| self.switch_off(trial.fix, &trial.sites, subject));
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
        self.reviewer.close(subject);
        self.fixes.warnings.extend(self.reviewer.ignores.unused());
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
        let mut diagnosis = Diagnosis {
            full_in: self.forecast.clone(),
            fixes: self.fixes.trials().cloned().collect(),
            ..self.reviewer.conclusions(subject)
        };
        diagnosis.verdict = self.verdict_in_light_mode(diagnosis.verdict);
        let ignores = &self.reviewer.ignores;
        self.urgent.conclusions(&mut diagnosis).join(&mut diagnosis, ignores);
        self.outside.conclusions.clone().join(&mut diagnosis, ignores);
        if let Some(killer) =
            self.killer.iter().find(|killer| diagnosis.findings.iter().all(|known| known.id != killer.id))
        {
            diagnosis.suspects.retain(|suspect| suspect.id != killer.id && !are_twins(suspect, killer));
            Conclusions { findings: vec![killer.clone()], ..Conclusions::default() }.join(&mut diagnosis, ignores);
        }
        diagnosis
    }

    /// The same, together with what has been found in the rest of the job.
    pub fn diagnosis_with(&self, job: Conclusions, subject: &dyn Subject) -> Diagnosis {
        let mut diagnosis = self.diagnosis(subject);
        job.join(&mut diagnosis, &self.reviewer.ignores);
        diagnosis
    }

    /// The heap that grows with the run, so that it is not taken for the program's.
    pub fn heap_bytes(&self) -> usize {
        self.reviewer.heap_bytes() + self.outside.heap_bytes() + self.lookout.as_ref().map_or(0, Lookout::heap_bytes)
    }
}

/// Why there is no time to wait for proof, if there is none.
fn emergency(Forecast { memory, steps, .. }: &Forecast) -> Option<String> {
    (*steps <= EMERGENCY_STEPS).then(|| format!("{memory} would be full in {}", counted(*steps as u64, "step")))
}
