//! The diagnosis of one process, as the probe drives it.

mod deaths;
mod rapid;
mod review;
mod tracing;

use leaktop_protocol::command::{FixKind, FixPlan};
use leaktop_protocol::event::{Language, Sample, Tracing};
use leaktop_protocol::finding::{Diagnosis, Finding, Forecast, Verdict};
use leaktop_protocol::site::{Place, Site};
use leaktop_protocol::text::counted;

use self::rapid::RapidState;
use crate::cases::{Case, Cases, Series};
use crate::explain::{DeviceSeries, HeapExplainer};
use crate::fixes::{Authority, Context, Fixes, Plans, Request};
use crate::forecast;
use crate::ignores::Ignores;
use crate::job::JobReport;
use crate::notes::Notes;
use crate::policy::fixes::EMERGENCY_STEPS;
use crate::policy::pace::REVIEW_EVERY;
use crate::schedule::Schedule;
use crate::series::{Measurements, StepExtras, totals_of};
use crate::subject::{FixId, Subject};
use crate::tracing::TracingPlan;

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
#[derive(Default)]
pub struct Diagnoser {
    language: Language,
    sites: Vec<Site>,
    measured: Measurements,
    cases: Cases,
    ignores: Ignores,
    schedule: Schedule,
    notes: Notes,

    heap: HeapExplainer,
    devices: DeviceSeries,
    job: JobReport,
    rapid: RapidState,

    fixes: Fixes,
    plans: Plans,
    tracing: TracingPlan,
    /// Whether enough steps have run for a verdict. A run never goes back to having too few.
    has_warmed_up: bool,
    /// Whether, at the last review, a suspect rested on a worker's answer that had yet to come.
    awaits_worker: bool,
    has_given_up: bool,
    has_optimizer: bool,
    /// As of the last review.
    forecast: Option<Forecast>,
    /// The leak that the job has died of.
    killer: Option<Finding>,
}

impl Diagnoser {
    /// Its advice is in `language`. It carries out `plans`, with `insist` even where they would change training.
    pub fn new(language: Language, plans: Vec<FixPlan>, insist: bool) -> Self {
        Self { language, plans: Plans::new(plans, insist), ..Self::default() }
    }

    /// Takes the `--ignore` options: holders, scopes and lines whose growth is intended.
    pub fn ignoring(mut self, names: Vec<String>) -> Self {
        self.ignores.names = names;
        self
    }

    /// Marks a finding's growth as intended, or takes the mark away.
    pub fn ignore(&mut self, finding: u32, on: bool) {
        self.ignores.mark(finding, on);
        self.mark_ignored();
    }

    fn mark_ignored(&mut self) {
        self.cases.all.iter_mut().for_each(|case| case.is_ignored = self.ignores.covers_case(case, &self.sites));
    }

    /// Takes in the latest state of the job's other processes, which the next review judges.
    pub fn observe_job(&mut self, report: JobReport) {
        self.job = report;
    }

    /// Takes in a step whose `sites` are all those that changed.
    pub fn observe(&mut self, sample: &Sample, extras: StepExtras, subject: &mut dyn Subject) -> Change {
        // A search for the line that grows the heap takes heap itself.
        let program_heap = extras.program_heap.filter(|_| !self.heap.is_searching());
        let tracing = sample.tracing.unwrap_or(Tracing::On);
        self.measured.sites.credits.due = self.tracing.observe(sample.step, tracing, &extras);
        self.measured.observe(sample, StepExtras { program_heap, ..extras });
        self.devices.observe(sample);
        self.fixes.observe(&self.measured, totals_of(sample));
        self.cases.observe(&self.measured, self.tracing.is_resting(), subject);

        let mut change = Change::None;
        if sample.step.is_multiple_of(REVIEW_EVERY) {
            self.review(subject);
            let cases: Vec<_> = self.cases.rising().into_iter().filter(|case| case.rapid.is_none()).collect();
            let estimate = forecast::of_cases(&cases, sample, &self.measured);
            self.forecast = estimate.map(|estimate| forecast::smoothed(self.forecast.take(), estimate));
            change = Change::Reviewed;
        }
        change = change.max(self.continue_line_search(subject));
        // A fix acts on operators, so it waits for a step in which those are traced.
        if tracing != Tracing::Off {
            let emergency = self.forecast.as_ref().and_then(emergency);
            let mut requests = self.plans.due(sample.step);
            requests.extend(self.automatic(|case| !case.finding.per_pass, emergency));
            change = change.max(self.carry_out(requests, subject));
        }
        change = change.max(self.observe_rapid(sample, subject));
        self.plan_tracing();
        self.warm_up();
        change
    }

    /// A worker answers on its own clock. The first verdict waits for it, so that the machine's load does not decide that.
    fn warm_up(&mut self) {
        self.has_warmed_up |= self.measured.step >= self.first_verdict_step() && !self.awaits_worker;
    }

    /// What `auto` would do now about the cases that pass `test`.
    fn automatic(&self, test: impl Fn(&Case) -> bool, emergency: Option<String>) -> Vec<Request> {
        let cases: Vec<_> = self.cases.all.iter().filter(|case| !case.is_ignored && test(case)).collect();
        self.plans.automatic(&cases, &self.fixes, emergency.as_deref())
    }

    fn carry_out(&mut self, requests: Vec<Request>, subject: &mut dyn Subject) -> Change {
        let change = if requests.is_empty() { Change::None } else { Change::Switched };
        for request in requests {
            let (fixes, mut context) = self.fixing(subject);
            request.carry_out(fixes, &mut context);
        }
        change
    }

    /// The fixes, and what switching one needs.
    fn fixing<'a>(&'a mut self, subject: &'a mut dyn Subject) -> (&'a mut Fixes, Context<'a>) {
        self.catch_up_on_sites(subject);
        let Self { fixes, sites, cases, measured, .. } = self;
        (fixes, Context { sites, cases, measured, subject })
    }

    fn catch_up_on_sites(&mut self, subject: &mut dyn Subject) {
        self.sites.extend(subject.sites_from(self.sites.len()));
    }

    /// Switches a fix on at the user's word, or records why not.
    pub fn switch_on(&mut self, kind: FixKind, places: &[Place], insist: bool, subject: &mut dyn Subject) {
        // A key needs no proof where the job would die waiting for one.
        let is_pressing =
            self.rapid_case_at(places).is_some_and(|case| case.is_confirmed() || !case.finding.fixes.is_empty());
        let (fixes, mut context) = self.fixing(subject);
        match (insist, is_pressing) {
            (true, _) => fixes.switch_on(kind, places, Authority::Insisted, &mut context),
            (false, true) => {
                Request::by_key(kind, places, "memory is running out".to_owned()).carry_out(fixes, &mut context)
            }
            (false, false) => fixes.switch_on(kind, places, Authority::Key, &mut context),
        }
        self.plan_tracing();
    }

    /// Switches a fix off, if it is on.
    pub fn switch_off(&mut self, kind: FixKind, places: &[Place], subject: &mut dyn Subject) {
        let (fixes, mut context) = self.fixing(subject);
        fixes.switch_off(kind, places, &mut context);
    }

    /// Takes on further options while training runs. Its fixes are due at the next step.
    pub fn plan(&mut self, plans: Vec<FixPlan>, insist: bool, ignore: Vec<String>) {
        self.plans.add(plans, insist, &mut self.fixes);
        self.ignores.add(ignore);
        self.mark_ignored();
        self.plan_tracing();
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
        let (fixes, mut context) = self.fixing(subject);
        fixes.harmed(fix, &mut context);
    }

    /// Training has ended. What is freed from now on proves nothing, so only the job's last reading is taken in.
    pub fn close(&mut self, subject: &mut dyn Subject) {
        self.catch_up_on_sites(subject);
        self.take_job();
        self.settle(|case| matches!(case.series, Series::Described(_)), subject);
        // No answer can come any more, so a suspect is all that it will be.
        self.awaits_worker = false;
        self.warm_up();
        self.fixes.warnings.extend(self.ignores.unused());
        self.plans.close(&mut self.fixes, &self.sites);
    }

    /// The monitor has failed, so the rest of the run goes unwatched.
    pub fn give_up(&mut self) {
        self.has_given_up = true;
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
        let Self { measured, cases, .. } = self;
        let list = |test: &dyn Fn(&Case) -> bool| -> Vec<_> {
            let listed = cases.all.iter().filter(|case| !case.stage.is_harmless() && test(case));
            listed.map(|case| case.finding.clone()).collect()
        };
        let mut findings = list(&|case| !case.is_ignored && case.is_confirmed());
        let mut suspects = list(&|case| !case.is_ignored && !case.is_confirmed());
        let mut growth_per_step = cases.growth();
        let is_new = |killer: &&Finding| findings.iter().all(|it| it.id != killer.id) && !self.ignores.covers(killer);
        if let Some(killer) = self.killer.as_ref().filter(is_new) {
            suspects
                .retain(|suspect| suspect.id != killer.id && suspect.sites.iter().all(|it| !killer.sites.contains(it)));
            findings.insert(0, killer.clone());
            growth_per_step = findings.iter().filter(|it| it.is_growing()).map(|it| it.growth_per_step).sum();
        }
        let verdict = match findings.is_empty() {
            false => Verdict::Leak,
            true if !self.has_warmed_up => Verdict::TooEarly,
            true if !suspects.is_empty() || self.has_unexamined_growth() => Verdict::Growing,
            true if self.has_given_up => Verdict::TooEarly,
            true => Verdict::Healthy,
        };

        let rapid =
            cases.rising().into_iter().filter_map(|case| case.rapid.as_ref().filter(|_| case.switched_at.is_none()));
        let forecasts = self.forecast.clone().into_iter().chain(rapid.filter_map(forecast::of_rapid));
        let is_growing = matches!(verdict, Verdict::Leak | Verdict::Growing) && !cases.rising().is_empty();
        let mut feeds_loss: Vec<_> =
            measured.sites.sites().filter(|&site| subject.backward_lag(site).is_some()).collect();
        feeds_loss.sort_unstable();
        let notes = self.notes.all.iter().chain(&self.devices.notes).chain(&self.job.notes).cloned();
        let notes = notes.chain(cases.outcomes.notes()).chain(self.heap.note(measured, cases));
        Diagnosis {
            step: measured.step,
            verdict,
            growth_per_step,
            full_in: forecasts.min_by(|a, b| a.seconds.total_cmp(&b.seconds)).filter(|_| is_growing),
            findings,
            suspects,
            ignored: list(&|case| case.is_ignored),
            withdrawn: cases.outcomes.withdrawn.clone(),
            notes: notes.chain(measured.memory.fragmentation(measured.step, measured.span())).collect(),
            fixes: self.fixes.trials().cloned().collect(),
            feeds_loss,
            answers: None,
        }
    }

    /// The heap that grows with the run, so that it is not taken for the program's.
    pub fn heap_bytes(&self) -> usize {
        self.measured.heap_bytes() + self.devices.heap_bytes()
    }
}

/// Why there is no time to wait for proof, if there is none.
fn emergency(Forecast { memory, steps, .. }: &Forecast) -> Option<String> {
    (*steps <= EMERGENCY_STEPS).then(|| format!("{memory} would be full in {}", counted(*steps as u64, "step")))
}
