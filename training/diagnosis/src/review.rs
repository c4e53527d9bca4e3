//! The periodic look at what grows, which opens, confirms and withdraws cases within the budget.

use std::collections::BTreeSet;

use leaktop_protocol::event::{Language, Sample};
use leaktop_protocol::finding::{Diagnosis, Note, Verdict};
use leaktop_protocol::site::Site;

use crate::budget::Budget;
use crate::cases::{Cases, Input, Inquiry, Stage};
use crate::detectors::{self, Detector};
use crate::fixes::{Context, Fixes};
use crate::growth::{Counter, HeapReadings, Measurements, StepExtras};
use crate::ignores::Ignores;
use crate::notes::Notes;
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
    heap: HeapReadings,
    snapshots: Snapshots,
    notes: Notes,
    budget: Budget,
}

impl Reviewer {
    pub fn new(language: Language) -> Self {
        let (measured, cases, ignores, sites, heap, snapshots, notes, budget) = Default::default();
        Self { measured, cases, ignores, language, sites, detectors: detectors::all(), heap, snapshots, notes, budget }
    }

    pub fn observe(&mut self, sample: &Sample, extras: StepExtras, subject: &dyn Subject) {
        // Imports leave megabytes of garbage. Collected later, it would hide the heap's growth until then.
        if let Some(objects) = subject.objects().filter(|objects| sample.step == 1 && objects.are_few()) {
            objects.collect_garbage();
        }
        let is_disturbed = self.detectors.iter().any(|detector| detector.disturbs_heap());
        let program_heap =
            self.heap.correct(sample.step, extras.program_heap, is_disturbed, || self.cases.growth().bytes);
        self.measured.observe(sample, StepExtras { program_heap, ..extras });
        self.detectors.iter_mut().for_each(|detector| detector.observe(sample, program_heap));
    }

    /// Goes on with the detectors' own looks. Gives whether one has found its line.
    pub fn continue_looks(&mut self, subject: &dyn Subject) -> bool {
        let mut has_found = false;
        for (id, detector) in self.detectors.iter_mut().enumerate() {
            let progress = detector.continue_look(&self.measured, subject);
            self.budget.charge(progress.delay);
            has_found |= progress.line.map(|line| self.cases.set_line(id, line)).is_some();
        }
        has_found
    }

    pub fn review(&mut self, fixes: &Fixes, subject: &mut dyn Subject) {
        self.measured.find_trends();
        self.snapshots.examined.retain(|counter| self.measured.trends.contains_key(counter));
        self.ask_detectors();
        self.follow_cases(fixes);
        let must_confirm = self.cases.all.iter().any(|case| case.stage.awaits_snapshot());
        let wants_snapshot = must_confirm || self.is_snapshot_due();
        if wants_snapshot {
            // Native lines may take a while once, which is not the diagnosis's to pay for.
            self.catch_up_on_sites(subject);
        }

        // The collector and a snapshot never share a step.
        self.budget.begin(subject.now());
        let may_work = self.budget.allows_work(subject.now());
        let mut has_examined = false;
        if !must_confirm && may_work && self.cases.any_in(Stage::Due) {
            self.rule_out_garbage(subject);
        } else if must_confirm || (may_work && wants_snapshot) {
            has_examined = self.examine(fixes, subject);
        }
        let inquiry =
            Inquiry { sites: &self.sites, measured: &self.measured, budget: &self.budget, language: self.language };
        self.cases.advise(&inquiry, has_examined, subject);
        self.cases.sort();
        self.budget.end(subject.now());
    }

    /// Opens a case for each leak that shows without a snapshot.
    fn ask_detectors(&mut self) {
        for (id, detector) in self.detectors.iter_mut().enumerate() {
            let findings: Vec<_> = self.cases.all.iter().map(|case| &case.finding).collect();
            let leak = detector.review(&self.measured, &findings);
            if let Some(leak) = leak.filter(|_| self.cases.all.iter().all(|case| case.detector != id)) {
                self.cases.open(id, leak.mechanism);
            }
        }
    }

    /// Updates each case's rate and stage, and withdraws those that have stopped by themselves.
    fn follow_cases(&mut self, fixes: &Fixes) {
        let step = self.measured.step;
        self.cases.all.retain_mut(|case| {
            let answer = self.detectors[case.detector].judge(&case.counters, &self.measured);
            case.review(step, answer, fixes.fixing(case, step))
        });
    }

    fn unexamined(&self) -> impl Iterator<Item = &Counter> {
        self.measured.trends.keys().filter(|counter| !self.snapshots.examined.contains(counter))
    }

    fn is_snapshot_due(&self) -> bool {
        let step = self.measured.step;
        step >= self.snapshots.not_before && (self.unexamined().next().is_some() || self.notes.are_due(step))
    }

    /// Garbage is no leak. So before a case is confirmed, a variable must be found to hold it, or the collector run.
    fn rule_out_garbage(&mut self, subject: &dyn Subject) {
        let is_heap_large = subject.objects().is_some_and(|objects| !objects.are_few());
        let due: Vec<_> = self.cases.all.iter_mut().filter(|case| case.stage == Stage::Due).collect();
        if is_heap_large && due.iter().all(|case| case.searched.is_none() && !case.counters.is_empty()) {
            due.into_iter().for_each(|case| _ = case.advance(Input::SearchPlanned, self.measured.step));
        } else {
            self.collect_garbage(subject);
        }
    }

    fn collect_garbage(&mut self, subject: &dyn Subject) {
        let (step, began) = (self.measured.step, subject.now());
        let freed = subject.objects().map_or(0, |objects| objects.collect_garbage());
        self.budget.collection = subject.now().saturating_sub(began);
        for case in self.cases.all.iter_mut().filter(|case| case.stage == Stage::Due) {
            case.advance(Input::GarbageCollected, step);
            self.detectors[case.detector].discount_garbage(step, freed);
        }
    }

    /// Explains the growth by a snapshot, and confirms what has outlasted the collector. Gives whether it could.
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
        for detector in self.cases.confirm(step, &kept, &self.budget, subject) {
            self.detectors[detector].begin_look(&self.measured);
        }
        self.follow_cases(fixes);
        true
    }

    /// Training has ended.
    pub fn close(&mut self, _: &Fixes, subject: &mut dyn Subject) {
        self.catch_up_on_sites(subject);
    }

    /// The diagnosis, but for its forecast and its fixes.
    pub fn conclusions(&self, subject: &dyn Subject) -> Diagnosis {
        let Self { measured, cases, ignores, .. } = self;
        let (ignored, listed): (Vec<_>, Vec<_>) = cases.all.iter().partition(|case| ignores.covers(&case.finding));
        let findings = |confirmed| {
            let cases = listed.iter().filter(|case| case.is_confirmed() == confirmed);
            cases.map(|case| case.finding.clone()).collect::<Vec<_>>()
        };
        let (findings, suspects) = (findings(true), findings(false));
        // Growth from the first step on is confirmed two reviews after its span. A suspect gets as long again.
        let (step, span) = (measured.step, measured.span());
        let is_undecided = step < span + 2 * REVIEW_EVERY || (step < 2 * span && !suspects.is_empty());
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
            notes: self.notes(),
            feeds_loss,
            ..Diagnosis::default()
        }
    }

    /// Whether lasting growth has had to wait for time, so that the verdict is not in.
    fn is_behind(&self) -> bool {
        let is_lasting = |counter| self.measured.trends[counter].lasting;
        self.budget.is_spent() && (self.cases.any_in(Stage::Due) || self.unexamined().any(is_lasting))
    }

    fn notes(&self) -> Vec<Note> {
        let fragmentation = self.measured.memory.fragmentation(self.measured.step, self.measured.span());
        self.notes.all.iter().cloned().chain(fragmentation).collect()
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
        self.measured.heap_bytes() + self.detectors.iter().map(|detector| detector.heap_bytes()).sum::<usize>()
    }
}
