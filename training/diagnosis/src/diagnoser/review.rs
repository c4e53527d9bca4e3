//! The periodic review: it finds the trends, has them explained, and moves every case on.

use super::{Change, Diagnoser};
use crate::advice::Adviser;
use crate::cases::{Case, Program, Series};
use crate::explain;
use crate::policy::pace::OLD_AGE;
use crate::subject::Subject;

impl Diagnoser {
    pub(super) fn review(&mut self, subject: &mut dyn Subject) {
        let (step, has_site_counts) = (self.measured.step, self.measured.has_site_counts());
        self.fixes.judge(&self.measured, &self.cases);
        for described in self.devices.review(step, self.measured.span()) {
            self.cases.take_described(described, &self.measured);
        }
        self.take_job();
        self.measured.find_trends();
        self.schedule.review(&self.measured);
        self.cases.measure(&self.measured);
        self.heap.review(&self.measured, &self.cases);
        self.examine(subject);
        let rest = self.heap.rest(&self.measured, &mut self.cases, subject.objects().is_some());
        self.cases.take_described(rest, &self.measured);
        self.settle(|case| has_site_counts || case.series != Series::Sites, subject);
        self.heap.begin_search(step, &self.cases);
    }

    pub(super) fn take_job(&mut self) {
        for described in &self.job.series {
            self.cases.take_described(described.clone(), &self.measured);
        }
        self.awaits_worker = self.job.awaits_worker;
    }

    /// Does the costly work that is due. A snapshot and an inventory never share a step, which keeps each pause short.
    fn examine(&mut self, subject: &mut dyn Subject) {
        let (step, may_walk) = (self.measured.step, self.schedule.allows_walk(self.measured.step));
        let may_search = may_walk || subject.objects().is_none();
        // A snapshot has only what was traced, and a loop's variables take a step or two to come back into it.
        let is_complete = self.measured.has_site_counts() && self.measured.traced_steps >= OLD_AGE;
        let may_snapshot = is_complete && self.schedule.allows_snapshot(step);
        let wants_search = is_complete && may_search && self.cases.all.iter().any(|case| case.wants_search(step));
        let has_news = may_snapshot && self.schedule.has_unexamined(&self.measured);
        let wants_inventory = may_walk && self.heap.wants_inventory(&self.measured, &self.cases);
        if let Some(objects) = subject.objects().filter(|_| wants_inventory && !wants_search && !has_news) {
            self.schedule.walked();
            let before = subject.heap_in_use();
            self.heap.take_inventory(&self.measured, &mut self.cases, objects);
            self.measured.heap.searched(before, subject.heap_in_use());
        } else if wants_search || has_news || (may_snapshot && self.notes.are_due(step)) {
            self.take_snapshot(may_search, subject);
        } else {
            return;
        }
        self.cases.measure(&self.measured);
        let is_new = |case: &Case| case.searched_at == Some(step) || case.course.rose_at == step;
        if !self.measured.has_trained && !self.has_optimizer && self.cases.all.iter().any(is_new) {
            let optimizers = subject.objects().and_then(|objects| objects.optimizers());
            self.has_optimizer = optimizers.is_some_and(|optimizers| !optimizers.last_steps.is_empty());
        }
    }

    /// Explains the growing counters, and finds the holders of the cases that are due for a search.
    fn take_snapshot(&mut self, may_search: bool, subject: &mut dyn Subject) {
        self.catch_up_on_sites(subject);
        let Some(snapshot) = subject.snapshot() else { return };
        let Self { measured, sites, cases, schedule, .. } = self;
        schedule.took_snapshot(&snapshot, measured);
        let shown = cases.take_leaks(explain::leaks(&snapshot, &measured.trends, sites), &snapshot, sites, measured);
        cases.drop_superseded(&shown, measured);
        cases.measure(measured);
        let has_case = |counter: &_| cases.all.iter().any(|case| case.leak.counters.contains(counter));
        schedule.examine_again(|counter| measured.sites.credits.is_needed_by(counter) && !has_case(counter));
        self.notes.take(&snapshot, sites, measured, self.language, subject);

        let is_due = |case: &&Case| may_search && shown.contains(&case.finding.id) && case.wants_search(measured.step);
        let due: Vec<_> = cases.all.iter().filter(is_due).map(|case| case.finding.id).collect();
        if !due.is_empty() {
            schedule.walked();
            // A large heap is slow to read, and with no objects to walk the search leaves nothing that matters.
            let heap_in_use = || subject.objects().and_then(|_| subject.heap_in_use());
            let before = heap_in_use();
            cases.search(&due, subject.objects(), (&snapshot, sites), measured);
            measured.heap.searched(before, heap_in_use());
        }
    }

    /// Moves the cases that are due on to their next stage, and brings their fixes and their advice up to date.
    pub(super) fn settle(&mut self, is_due: impl Fn(&Case) -> bool, subject: &mut dyn Subject) {
        let has_counts = self.measured.has_site_counts() && self.measured.traced_steps > 0;
        let Self { sites, measured, cases, fixes, language, .. } = self;
        let adviser = Adviser { sites, measured, language: *language };
        if has_counts || cases.all.iter().any(|case| case.rapid.is_some()) {
            adviser.find_fixes(cases, subject);
        }
        let program = Program { measured, trains: measured.has_trained || self.has_optimizer };
        cases.advance(program, is_due, |case| fixes.fixing(case, measured.step));
        adviser.advise(cases, subject);
        self.mark_ignored();
    }

    /// Goes on with the search for the line that grows the heap, which takes several steps.
    pub(super) fn continue_line_search(&mut self, subject: &mut dyn Subject) -> Change {
        if !self.heap.continue_search(&self.measured, &mut self.cases, subject.objects()) {
            return Change::None;
        }
        self.settle(|_| false, subject);
        Change::Reviewed
    }
}
