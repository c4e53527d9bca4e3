//! Makes one account of the several runs of a job.

use leaktop_protocol::finding::{Diagnosis, Finding, Trial, Verdict, Withdrawal};
use leaktop_protocol::job::Job;
use leaktop_protocol::site::Place;

use crate::board::Board;
use crate::run::Run;

impl Board {
    /// The runs by rank, since the order in which ranks arrive is chance.
    pub(super) fn in_order(&self) -> Vec<&Run> {
        let mut runs: Vec<_> = self.runs.iter().collect();
        if self.comparison.is_none() {
            runs.sort_by_cached_key(|run| (run.rank(), run.name.clone()));
        }
        runs
    }

    /// The runs that stand for the program as it is written: every rank, or the unfixed lane.
    fn speakers(&self) -> impl DoubleEndedIterator<Item = &Run> {
        self.in_order().into_iter().take(if self.comparison.is_some() { 1 } else { self.runs.len() })
    }

    /// The run that speaks for all: the unfixed lane, or else one that leaks or grows, or else the one that got furthest.
    pub fn leading_run(&self) -> Option<&Run> {
        self.speakers().rev().max_by_key(|run| {
            let Diagnosis { verdict, suspects, .. } = &run.diagnosis;
            (*verdict == Verdict::Leak, *verdict == Verdict::Growing, !suspects.is_empty(), run.steps())
        })
    }

    /// The run whose peak speaks for all: the unfixed lane, or else one that died of memory, or else the highest.
    pub fn peak_run(&self) -> Option<&Run> {
        self.speakers().rev().max_by_key(|run| (run.oom().is_some(), run.peak.as_ref().map(|peak| peak.bytes)))
    }

    /// The most that any rank, or the unfixed lane, had in use at any moment.
    pub fn true_peak_bytes(&self) -> Option<u64> {
        self.speakers().filter_map(Run::true_peak_bytes).max()
    }

    /// The processes of all ranks, each rank's as they were when they held the most.
    pub(super) fn job(&self) -> Option<Job> {
        let jobs = self.speakers().filter_map(|run| run.largest_job.clone());
        jobs.reduce(|mut all, job| {
            for process in job.processes {
                // A process that starts the ranks has them as its children.
                if all.processes.iter().all(|known| known.pid != process.pid) {
                    all.bytes = all.bytes.saturating_add(process.bytes);
                    all.processes.push(process);
                }
            }
            all
        })
    }

    /// The fixes that have changed the job's training. Those that a comparison tries in its other lanes do not count.
    pub fn harmful_fixes(&self) -> impl Iterator<Item = &Trial> {
        self.speakers().flat_map(|run| run.diagnosis.harmful_fixes())
    }

    /// Whether the job leaks.
    pub fn verdict(&self) -> Verdict {
        self.leading_run().map(|run| run.diagnosis.verdict).unwrap_or_default()
    }
}

impl Run {
    pub(crate) fn rank(&self) -> Option<u32> {
        self.start.as_ref()?.rank
    }
}

/// Lists once what several processes have in common, with the ranks that have it.
pub(super) fn merge<'a, T>(
    runs: &[&'a Run],
    items: impl Fn(&'a Run) -> &'a [T],
    is_same: impl Fn(&T, &T) -> bool,
) -> Vec<(&'a T, Vec<&'a Run>)> {
    let mut merged: Vec<(&T, Vec<&Run>)> = Vec::new();
    for &run in runs {
        for item in items(run) {
            let is_elsewhere = |owners: &[&Run]| owners.last().is_none_or(|&last| !std::ptr::eq(last, run));
            match merged.iter_mut().find(|(known, owners)| is_same(known, item) && is_elsewhere(owners)) {
                Some((_, owners)) => owners.push(run),
                None => merged.push((item, vec![run])),
            }
        }
    }
    merged
}

/// Findings of several processes: the first of each, then the second of each, and so on, the fastest first.
pub(super) fn merge_findings<'a>(
    runs: &[&'a Run],
    list: impl Fn(&'a Run) -> &'a [Finding] + Copy,
) -> Vec<(&'a Finding, Vec<&'a Run>)> {
    let mut merged = merge(runs, list, is_same_finding);
    merged.sort_by_key(|(finding, owners)| {
        let place = list(owners[0]).iter().position(|own| std::ptr::eq(own, *finding));
        (place, std::cmp::Reverse(finding.growth_per_step.bytes as u64))
    });
    merged
}

/// Whether the findings of two processes are the same leak. Machines may keep the same code in different folders.
pub fn is_same_finding(one: &Finding, other: &Finding) -> bool {
    let head = |finding: &Finding| (finding.kind, finding.process, finding.sites.first().map(Place::to_string));
    head(one) == head(other)
}

pub(super) fn is_same_trial(one: &Trial, other: &Trial) -> bool {
    (one.fix, &one.sites, one.step, one.outcome) == (other.fix, &other.sites, other.step, other.outcome)
}

pub(super) fn is_same_withdrawal(one: &Withdrawal, other: &Withdrawal) -> bool {
    (one.finding.kind, &one.finding.sites, &one.reason) == (other.finding.kind, &other.finding.sites, &other.reason)
}
