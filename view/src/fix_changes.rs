//! The steps at which fixes were switched on and off.

use leaktop_protocol::command::FixKind;
use leaktop_protocol::finding::{Finding, Outcome, Trial};

use crate::run::Run;

/// A fix going on or off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FixChange {
    /// The steps complete at that moment.
    pub step: u64,
    /// The fix that went on, or `None` for one that went off.
    pub on: Option<FixKind>,
}

impl FixChange {
    /// `detach` or `off`.
    pub fn label(self) -> String {
        self.on.map_or("off".to_owned(), |fix| fix.to_string())
    }
}

impl Run {
    /// Each time that a fix went on or off. A refusal changed nothing and is left out.
    pub fn fix_changes(&self) -> impl Iterator<Item = FixChange> {
        let applied = self.diagnosis.fixes.iter().filter(|trial| trial.until_step != Some(trial.step));
        applied.flat_map(|trial| {
            let off = trial.until_step.map(|step| FixChange { step, on: None });
            [FixChange { step: trial.step, on: Some(trial.fix) }].into_iter().chain(off)
        })
    }

    /// Whether the last attempt at this fix, at any of a finding's places, was refused.
    pub fn has_refused(&self, fix: FixKind, finding: &Finding) -> bool {
        let is_there = |trial: &&Trial| {
            trial.finding == Some(finding.id) || trial.sites.iter().any(|place| finding.sites.contains(place))
        };
        let mut trials = self.diagnosis.fixes.iter().filter(|trial| trial.fix == fix);
        trials.rfind(is_there).is_some_and(|trial| trial.outcome == Outcome::Refused)
    }

    /// The live fixes that should stop a finding and have not been refused, the best first.
    pub fn open_fixes(&self, finding: &Finding) -> Vec<FixKind> {
        finding.fixes.iter().copied().filter(|&fix| !self.has_refused(fix, finding)).collect()
    }

    /// The same in words: `detach or no_grad`, or `none`.
    pub fn open_fixes_in_words(&self, finding: &Finding) -> String {
        let fixes = Vec::from_iter(self.open_fixes(finding).iter().map(ToString::to_string));
        if fixes.is_empty() { "none".to_owned() } else { fixes.join(" or ") }
    }

    /// Where the slope at a step is measured from: far enough back to span a sawtooth, but not across a fix's change.
    pub(crate) fn slope_start(&self, step: u64) -> u64 {
        let changed =
            self.fix_changes().map(|change| change.step.saturating_add(1)).filter(|&after| after <= step).max();
        (step / 4).max(step.saturating_sub(1_024)).max(changed.unwrap_or(0)).max(self.history.first_step().unwrap_or(0))
    }
}
