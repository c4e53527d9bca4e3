//! One fix: who wanted it, and what it achieves.

use leaktop_protocol::finding::{Growth, Outcome, Trial};
use leaktop_protocol::site::SiteId;

use crate::growth::CountFloors;
use crate::policy::fixes::{FEWEST_PERIODS, FEWEST_STEPS, REDUCED, TRIAL_SPAN};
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
    pub floors: CountFloors,
}

impl Fix {
    pub fn has_harmed(&self) -> bool {
        self.trial.outcome == Outcome::ChangedTraining
    }

    /// Brings the outcome up to date.
    pub fn judge(&mut self, now: u64) {
        if !self.trial.is_on() || !has_had_time(self.period, self.trial.step, now) {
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
        self.has_stopped_leak = outcome == Outcome::Stopped;
        if !self.has_harmed() {
            (self.trial.outcome, self.trial.reason) = (outcome, reason.map(str::to_owned));
        }
    }
}
