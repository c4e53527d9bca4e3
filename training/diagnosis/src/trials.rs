//! Measures what each fix achieves.

use leaktop_protocol::event::Counts;
use leaktop_protocol::finding::{Growth, Outcome, Trial};
use leaktop_protocol::site::SiteId;

use super::growth::CountFloors;

/// Steps after a toggle before anything is said of it.
const FEWEST_STEPS: u64 = 12;
/// Growth below this share of the earlier rate counts as reduced.
const REDUCED: f64 = 0.8;
/// A trial asks only whether growth goes on, so a short span will do.
pub const TRIAL_SPAN: u64 = 16;

/// A trial, and the measurements behind it.
#[derive(Debug)]
pub struct Measured {
    pub trial: Trial,
    /// The sites whose growth is measured. With no finding to go by, it is the whole process.
    pub members: Option<Vec<SiteId>>,
    /// The steps between two rises of the leak.
    pub period: u64,
    /// Whether the leak is one of graphs, so that nodes are what must stop growing.
    pub on_graph: bool,
    /// Whether the fix has had anything to cut or to run without grad.
    pub acted: bool,
    pub floors: CountFloors,
}

impl Measured {
    /// Whether a leak with this period would have shown again since `step`.
    pub fn has_had_time(period: u64, step: u64, now: u64) -> bool {
        now >= step + FEWEST_STEPS.max(period * 3 + period / 2)
    }

    pub fn observe(&mut self, step: u64, counts: Counts) {
        self.floors.observe(step, counts);
    }

    /// Brings the outcome up to date.
    pub fn judge(&mut self, now: u64) {
        if !self.trial.is_on() || !Self::has_had_time(self.period, self.trial.step, now) {
            return;
        }
        let after = self.floors.growth(now, TRIAL_SPAN);
        let own = |growth: Growth| if self.on_graph { growth.nodes } else { growth.bytes.max(growth.tensors) };
        let before = self.trial.growth_before.map(own);
        let (outcome, reason) = match before {
            _ if !self.on_graph => (Outcome::NoEffect, Some("what grows here has no graph, so no toggle can stop it")),
            _ if !self.acted => (Outcome::NoEffect, Some("it has found nothing to act on there")),
            Some(0.0) => (Outcome::NoEffect, Some("no graph was growing")),
            _ if own(after) == 0.0 && (after.tensors > 0.0 || after.bytes > 0.0) => {
                (Outcome::Stopped, Some("the graph has stopped growing, but graph-free tensors still pile up"))
            }
            _ if own(after) == 0.0 => (Outcome::Stopped, None),
            Some(before) if own(after) < before * REDUCED => {
                (Outcome::Reduced, Some("incomplete: the graph still grows from another line"))
            }
            _ => (Outcome::NoEffect, Some("the graph grows as before")),
        };
        self.trial.growth_after = Some(after);
        self.trial.outcome = outcome;
        self.trial.reason = reason.map(str::to_owned);
    }
}
