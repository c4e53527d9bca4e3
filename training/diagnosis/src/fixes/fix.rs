//! One fix: who wanted it, and what it achieves.

use leaktop_protocol::finding::{Growth, Outcome, Trial};
use leaktop_protocol::site::SiteId;

use crate::cases::{Case, Cases, Series};
use crate::policy::fixes::{FEWEST_PERIODS, FEWEST_STEPS, REDUCED, STOPPED, TRIAL_SPAN};
use crate::policy::heap::{LEAST_SHARE, WANDER_BYTES};
use crate::policy::pace::{LEAST_RATE, PERSISTENCE};
use crate::series::{CountFloors, HeapGrowth, Measurements, weight};
use crate::subject::FixId;

/// Who asks for a fix, which decides how safe it must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Authority {
    /// `auto`, which waits for proof.
    Auto,
    /// A key, which is refused without proof.
    Key,
    /// A `--fix` that names its site, or `auto` when memory is about to run out. It must only not be refuted.
    Unproven,
    /// The user, whatever it does to training.
    Insisted,
}

/// Whether a leak with this period would have shown again since `step`.
pub fn has_had_time(period: u64, step: u64, now: u64) -> bool {
    now >= step + FEWEST_STEPS.max((period as f64 * FEWEST_PERIODS) as u64)
}

/// About the heap that so many tensors and nodes take, apart from their storages.
fn heap_of_objects(growth: Growth) -> f64 {
    weight(Growth { bytes: 0.0, ..growth })
}

/// A fix that was asked for, and the measurements behind its trial.
#[derive(Debug)]
pub struct Fix {
    pub id: FixId,
    pub authority: Authority,
    /// It was refused only for want of proof, which may yet come; or the user has asked for `auto` since.
    pub may_retry: bool,
    /// Whether the leak has stopped growing under it. The trial's outcome does not say, once training has changed.
    pub has_stopped_leak: bool,
    pub trial: Trial,
    /// The sites whose growth is measured. With no finding to go by, it is the whole process.
    pub members: Option<Vec<SiteId>>,
    /// The steps between two rises of the leak.
    pub period: u64,
    /// Whether the leak is one of graphs, so that nodes are what must stop growing.
    pub on_graph: bool,
    /// Whether the fix has had anything to cut or to run without grad.
    pub acted: bool,
    /// The heap that the leak took per step.
    pub heap_before: f64,
    pub floors: CountFloors,
}

impl Fix {
    pub fn has_harmed(&self) -> bool {
        self.trial.outcome == Outcome::ChangedTraining
    }

    /// Whether it is on, and the graph has stopped growing under it.
    pub fn works(&self) -> bool {
        self.trial.is_on() && self.has_stopped_leak
    }

    /// Brings the outcome up to date.
    pub fn judge(&mut self, measured: &Measurements, cases: &Cases) {
        let now = measured.step;
        if !self.trial.is_on() || !has_had_time(self.period, self.trial.step, now) {
            return;
        }
        let mut after = self.floors.growth(now, TRIAL_SPAN);
        after.bytes += self.heap_left(after, measured, cases);
        let before = self.trial.growth_before;
        // Storages that were measured on the heap must not also count by their number.
        let cost = |growth: Growth| growth.bytes.max(heap_of_objects(growth));
        let is_mostly_gone = before.is_none_or(|before| cost(after) < cost(before) * STOPPED);
        let (outcome, reason) = match before.map(|before| before.nodes) {
            // In a run's first steps, a graph's storages show as growth before its nodes do.
            Some(0.0) if self.acted && cost(after) == 0.0 && before.is_some_and(|before| cost(before) > 0.0) => {
                (Outcome::Stopped, None)
            }
            _ if !self.on_graph => (
                Outcome::NoEffect,
                Some("what grows here has no autograd graph, so neither no_grad nor detach can stop it"),
            ),
            _ if !self.acted => (Outcome::NoEffect, Some("the fix has found no tensor or operator to act on there")),
            Some(0.0) => (Outcome::NoEffect, Some("no graph was growing")),
            _ if after.nodes == 0.0 && !is_mostly_gone => {
                (Outcome::Reduced, Some("incomplete: the graph has stopped growing, but the memory has not"))
            }
            _ if after.nodes == 0.0 && (after.tensors > 0.0 || after.bytes > 0.0) => {
                (Outcome::Stopped, Some("the graph has stopped growing, but tensors without a graph still accumulate"))
            }
            _ if after.nodes == 0.0 => (Outcome::Stopped, None),
            Some(before) if after.nodes < before * REDUCED => {
                (Outcome::Reduced, Some("incomplete: the graph still grows from another line"))
            }
            _ => (Outcome::NoEffect, Some("the graph grows as before")),
        };
        self.trial.growth_after = Some(after);
        self.has_stopped_leak = after.nodes == 0.0 && outcome != Outcome::NoEffect;
        if !self.has_harmed() {
            (self.trial.outcome, self.trial.reason) = (outcome, reason.map(str::to_owned));
        }
    }

    /// What the heap still gains per step because of this leak: no more than the leak took before, and not what other
    /// cases account for.
    fn heap_left(&self, after: Growth, measured: &Measurements, cases: &Cases) -> f64 {
        let is_elsewhere = |case: &&Case| {
            let is_shared = |site| self.members.as_ref().is_none_or(|members| members.contains(site));
            case.series == Series::Sites && case.has_trend && !case.finding.members.iter().any(is_shared)
        };
        let elsewhere: f64 =
            cases.all.iter().filter(is_elsewhere).map(|case| case.rate.bytes - case.pace.per_step.bytes).sum();
        // Every heap creeps while malloc's caches fill. A small gain is the leak's only if it has kept the leak's pace.
        let is_more_than_noise =
            |growth: &HeapGrowth| growth.gain >= WANDER_BYTES || growth.trend.rate >= self.heap_before * PERSISTENCE;
        // The graphs of an episode take heap too, without being a case. So beyond its own tensors, this leak is charged only
        // with what no tensor or node explains.
        let unexplained = measured.heap.unexplained.filter(is_more_than_noise).map_or(0.0, |growth| growth.trend.rate);
        let most = self.heap_before.min(unexplained + heap_of_objects(after));
        let left = (measured.heap.rate - elsewhere).min(most);
        let is_measured = measured.heap.has_trend && left >= LEAST_RATE.max(after.bytes * LEAST_SHARE);
        if is_measured { left } else { 0.0 }
    }
}
