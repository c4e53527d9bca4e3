//! The periodic look at what grows, which opens, confirms and withdraws cases within the budget.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use leaktop_protocol::event::{Language, Sample};
use leaktop_protocol::finding::{Diagnosis, Note, Verdict};
use leaktop_protocol::site::Site;

use crate::budget::Budget;
use crate::cases::{Case, Cases, Input, Inquiry, Setting, Stage};
use crate::detectors::{self, Detector};
use crate::fixes::{Context, Fixes};
use crate::growth::{Counter, HeapGrowth, Measurements, StepExtras};
use crate::heap::{self, HeapWatch};
use crate::ignores::Ignores;
use crate::notes::Notes;
use crate::outcomes::Outcomes;
use crate::policy::light::RESUMING_PERIODS;
use crate::policy::pace::REVIEW_EVERY;
use crate::policy::time::OBJECTS_PER_STEP;
use crate::subject::Subject;

/// When the next snapshot is worth taking.
#[derive(Default)]
struct Snapshots {
    /// The growing counters that the last one was asked to explain.
    examined: BTreeSet<Counter>,
    not_before: u64,
}

/// Turns samples into cases.
pub struct Reviewer {
    pub measured: Measurements,
    pub cases: Cases,
    pub ignores: Ignores,
    language: Language,
    sites: Vec<Site>,
    detectors: Vec<Box<dyn Detector>>,
    heap: HeapWatch,
    snapshots: Snapshots,
    notes: Notes,
    outcomes: Outcomes,
    budget: Budget,
    /// No review is made before this step. In light mode, steps that are not traced are unknown, and not flat.
    resumes_at: u64,
}

impl Reviewer {
    pub fn new(language: Language) -> Self {
        let (measured, cases, ignores, sites, heap, snapshots, notes, outcomes, budget) = Default::default();
        let detectors = detectors::all();
        Self {
            measured,
            cases,
            ignores,
            language,
            sites,
            detectors,
            heap,
            snapshots,
            notes,
            outcomes,
            budget,
            resumes_at: 0,
        }
    }

    pub fn observe(&mut self, sample: &Sample, extras: StepExtras) {
        let program_heap = extras.program_heap.filter(|_| !self.heap.is_looking());
        self.measured.observe(sample, StepExtras { program_heap, ..extras });
        if self.ignores.take_change() {
            self.mark_ignored();
        }
    }

    /// Goes on with the look for the line that grows the heap. Gives whether it has found it.
    pub fn continue_looks(&mut self, subject: &dyn Subject) -> bool {
        if !self.heap.is_looking() {
            return false;
        }
        let line = self.heap.continue_look(&self.measured, subject.objects());
        self.measured.heap.disturb();
        line.map(|line| self.cases.set_heap_line(line)).is_some()
    }

    /// Tracing has ended. The findings stay as they are, and nothing else is followed.
    pub fn suspend(&mut self) {
        self.resumes_at = u64::MAX;
        self.cases.all.retain(|case| case.is_confirmed());
    }

    /// Tracing begins again. `untraced` is how the heap has grown meanwhile.
    pub fn resume(&mut self, untraced: Option<HeapGrowth>) {
        let patience = |case: &Case| self.measured.span().max(RESUMING_PERIODS * case.period);
        self.resumes_at = self.measured.step + self.cases.all.iter().map(patience).max().unwrap_or(0);
        self.measured.resume(untraced);
        self.cases.all.iter_mut().for_each(|case| case.corroboration.resume(&self.measured));
    }

    /// Whether further traced steps would tell more, apart from the cases.
    pub fn is_inquiring(&self) -> bool {
        let is_new = |counter| self.cases.all.iter().all(|case| !case.counters.contains(counter));
        self.measured.step <= self.resumes_at
            || self.measured.trends.iter().any(|(counter, trend)| !trend.lasting && is_new(counter))
            || self.unexamined().next().is_some()
            || self.heap.is_inquiring(&self.measured)
    }

    pub fn disturbs_heap(&self) -> bool {
        self.heap.is_looking()
    }

    pub fn review(&mut self, fixes: &Fixes, subject: &mut dyn Subject) {
        if self.measured.step < self.resumes_at {
            return;
        }
        self.measured.find_trends();
        self.snapshots.examined.retain(|counter| self.measured.trends.contains_key(counter));
        self.heap.review(&self.measured, &mut self.cases, subject.objects().is_some());
        self.follow_cases(fixes);
        let must_confirm = self.cases.all.iter().any(|case| case.stage.awaits_snapshot());
        let wants_snapshot = must_confirm || self.is_snapshot_due();
        if wants_snapshot {
            // Native lines may take a while once, which is not the diagnosis's to pay for.
            self.catch_up_on_sites(subject);
        }

        // A snapshot and an inventory never share a step.
        self.budget.begin(subject.now());
        let may_work = self.budget.allows_work(subject.now(), self.is_pressing());
        let mut has_examined = false;
        if !must_confirm && may_work && self.cases.any_in(Stage::Due) {
            self.cases.all.iter_mut().for_each(|case| _ = case.advance(Input::SearchPlanned, self.measured.step));
        } else if must_confirm || (may_work && wants_snapshot) {
            has_examined = self.examine(fixes, subject);
        } else if may_work && subject.objects().is_some() && self.heap.wants_inventory(&self.measured) {
            self.take_inventory(fixes, subject);
        }
        self.advise(has_examined, subject);
        self.find_settings(subject);
        if self.cases.reconsider(self.measured.step) {
            self.advise(false, subject);
        }
        self.mark_ignored();
        self.heap.begin_look(&self.measured, &mut self.cases);
        self.cases.sort();
        self.budget.end(subject.now());
    }

    fn advise(&mut self, are_all_due: bool, subject: &mut dyn Subject) {
        let Self { sites, measured, budget, language, cases, .. } = self;
        cases.advise(&Inquiry { sites, measured, budget, language: *language }, are_all_due, subject);
    }

    fn mark_ignored(&mut self) {
        self.cases.all.iter_mut().for_each(|case| case.is_ignored = self.ignores.covers_case(case, &self.sites));
    }

    /// Tells the cases that are about to be settled, or that wait, what the program is doing meanwhile.
    fn find_settings(&mut self, subject: &dyn Subject) {
        let has_optimizer = || subject.objects().and_then(|objects| objects.optimizers());
        let has_optimizer = LazyCell::new(|| has_optimizer().is_some_and(|found| !found.last_steps.is_empty()));
        for case in self.cases.all.iter_mut().filter(|case| case.stage.awaits_snapshot() || case.wait.is_some()) {
            let trains = self.measured.has_trained || case.wait.is_some() || *has_optimizer;
            case.setting = Some(Setting::of(case, &self.measured, trains, subject));
        }
    }

    /// Updates each case's rate and stage, and withdraws those that have stopped by themselves.
    fn follow_cases(&mut self, fixes: &Fixes) {
        let has_lengths = self.language == Language::Python;
        let Self { measured, cases, detectors, heap, outcomes, .. } = self;
        let step = measured.step;
        let mut ended = std::mem::take(&mut cases.vanished);
        ended.iter_mut().for_each(|case| case.measure(measured));
        ended.extend(cases.all.extract_if(.., |case| {
            let answer = match case.is_on_heap() {
                true => heap.judge(case, measured),
                false => detectors[case.detector].judge(&case.counters, measured),
            };
            let answer = match case.switched_at.is_none() && case.mechanism.is_pile() {
                true => case.corroboration.check(answer, case.stage, has_lengths, measured),
                false => answer,
            };
            let goes_on = case.review(step, answer, fixes.fixing(case, step));
            case.measure(measured);
            !goes_on
        }));
        ended.into_iter().for_each(|case| outcomes.ended(case, step));
        heap::share_out(cases, measured);
    }

    fn unexamined(&self) -> impl Iterator<Item = &Counter> {
        self.measured.trends.keys().filter(|counter| !self.snapshots.examined.contains(counter))
    }

    fn is_snapshot_due(&self) -> bool {
        let step = self.measured.step;
        step >= self.snapshots.not_before && (self.unexamined().next().is_some() || self.notes.are_due(step))
    }

    fn take_inventory(&mut self, fixes: &Fixes, subject: &dyn Subject) {
        let garbage = self.heap.take_inventory(&self.measured, &mut self.cases, subject);
        garbage.into_iter().for_each(|note| self.outcomes.add(String::new(), note));
        self.measured.heap.disturb();
        self.follow_cases(fixes);
        self.find_settings(subject);
        self.cases.confirm_on_heap(self.measured.step);
    }

    /// Explains the growth by a snapshot, and settles the cases that await it. Gives whether it could.
    fn examine(&mut self, fixes: &Fixes, subject: &mut dyn Subject) -> bool {
        let Some(snapshot) = subject.snapshot() else { return false };
        let step = self.measured.step;
        let size = snapshot.nodes.len() + snapshot.tensors.len();
        let examined = self.measured.trends.keys().copied().collect();
        self.snapshots = Snapshots { examined, not_before: step + REVIEW_EVERY + (size / OBJECTS_PER_STEP) as u64 };

        let leaks = detectors::explain(&self.detectors, &snapshot, &self.measured, &self.sites);
        let kept = self.cases.take_leaks(leaks, &snapshot, &self.sites);
        self.notes.take(&snapshot, &self.sites, &self.measured, self.language, subject);
        drop(snapshot);
        self.follow_cases(fixes);
        if self.cases.all.iter().any(|case| case.stage.awaits_snapshot()) {
            self.find_settings(subject);
            self.cases.confirm(step, &kept, subject);
            let garbage = self.cases.all.iter().filter(|case| case.is_uncollected() && !case.is_confirmed());
            garbage.for_each(|case| self.outcomes.found_garbage(case, step));
            self.measured.heap.disturb();
            self.follow_cases(fixes);
        }
        true
    }

    /// Training has ended. What was gathered for a purpose may have been used and freed since the last step.
    pub fn close(&mut self, subject: &mut dyn Subject) {
        self.catch_up_on_sites(subject);
        for case in self.cases.take_released(subject) {
            self.outcomes.released(&case, self.measured.step);
        }
    }

    /// The diagnosis, but for its forecast and its fixes.
    pub fn conclusions(&self, subject: &dyn Subject) -> Diagnosis {
        let Self { measured, cases, ignores, .. } = self;
        let unproven = cases.all.iter().filter(|case| case.is_confirmed() || !case.is_uncollected());
        let (ignored, listed): (Vec<_>, Vec<_>) = unproven.partition(|case| ignores.covers_case(case, &self.sites));
        let findings = |confirmed| {
            let cases = listed.iter().filter(|case| case.is_confirmed() == confirmed);
            cases.map(|case| case.finding.clone()).collect::<Vec<_>>()
        };
        let (findings, suspects) = (findings(true), findings(false));
        // Growth from the first step on is confirmed two reviews after its span. A suspect gets as long again.
        let (step, span) = (measured.step, measured.span());
        let is_suspect =
            listed.iter().any(|case| !case.is_confirmed() && case.wait.is_none()) || self.heap.is_undecided(measured);
        let is_undecided = step < span + 2 * REVIEW_EVERY || (step < 2 * span && is_suspect);
        let verdict = match findings.is_empty() {
            false => Verdict::Leak,
            true if is_undecided || self.is_behind() => Verdict::TooEarly,
            true => Verdict::Healthy,
        };
        let mut feeds_loss: Vec<_> =
            measured.sites.sites().filter(|&site| subject.backward_lag(site).is_some()).collect();
        feeds_loss.sort_unstable();
        Diagnosis {
            step,
            verdict,
            growth_per_step: cases.growth(),
            findings,
            suspects,
            ignored: ignored.iter().map(|case| case.finding.clone()).collect(),
            withdrawn: self.outcomes.withdrawn.clone(),
            notes: self.notes(),
            feeds_loss,
            ..Diagnosis::default()
        }
    }

    /// Whether lasting growth has had to wait for time, so that the verdict is not in.
    fn is_behind(&self) -> bool {
        let awaits_inventory =
            self.heap.is_pressing(&self.measured, &self.cases) && self.heap.wants_inventory(&self.measured);
        self.budget.is_spent() && (awaits_inventory || self.awaits_verdict())
    }

    fn awaits_verdict(&self) -> bool {
        self.cases.any_in(Stage::Due) || self.unexamined().any(|counter| self.measured.trends[counter].lasting)
    }

    /// Whether work may overdraw the budget. A first finding may, lest a short run on a busy machine end without it.
    fn is_pressing(&self) -> bool {
        let is_first = self.outcomes.withdrawn.is_empty() && !self.cases.all.iter().any(Case::is_confirmed);
        (is_first && self.awaits_verdict()) || self.heap.is_pressing(&self.measured, &self.cases)
    }

    fn notes(&self) -> Vec<Note> {
        let fragmentation = self.measured.memory.fragmentation(self.measured.step, self.measured.span());
        let on_heap = self.heap.note(&self.measured, &self.cases);
        self.notes.all.iter().cloned().chain(self.outcomes.notes()).chain(on_heap).chain(fragmentation).collect()
    }

    fn catch_up_on_sites(&mut self, subject: &mut dyn Subject) {
        self.sites.extend(subject.sites_from(self.sites.len()));
    }

    /// What switching a fix needs, with every site so far.
    pub fn context<'a>(&'a mut self, subject: &'a mut dyn Subject) -> Context<'a> {
        self.catch_up_on_sites(subject);
        let Self { sites, cases, measured, detectors, .. } = self;
        Context { sites, cases, measured, detectors, subject }
    }

    pub fn heap_bytes(&self) -> usize {
        self.measured.heap_bytes()
    }
}
