//! Measures how much of a leak an edit has removed.

use leaktop_protocol::finding::{Finding, Growth};

use super::attempt::Attempt;

/// What all of a run's findings and suspects add per step.
pub fn total(attempt: &Attempt) -> Growth {
    attempt.leaks().into_iter().map(|(_, finding)| finding.growth_per_step).sum()
}

/// Whether two findings of different runs are about one leak. An edit may have moved its lines.
pub fn is_same_leak(one: &Finding, other: &Finding) -> bool {
    let text = |finding: &Finding| finding.source.first().map(|line| (line.file.clone(), line.text.clone()));
    let unnumbered = |finding: &Finding| finding.holder.as_ref().map(|it| it.replace(|c: char| c.is_ascii_digit(), ""));
    one.kind == other.kind
        && one.process == other.process
        && unnumbered(one) == unnumbered(other)
        && text(one) == text(other)
}

/// The share of a leak's growth that is gone, from 0 to 1. It goes by the sum over all findings, so growth that has
/// only moved to another line or holder does not count as gone.
pub fn share_removed(leak: &Finding, before: &Attempt, after: &Attempt) -> f64 {
    let (own, old, new) = (leak.growth_per_step, total(before), total(after));
    let share =
        |of: fn(Growth) -> f64| if of(own) > 0.0 { ((of(old) - of(new)) / of(own)).clamp(0.0, 1.0) } else { 0.0 };
    let like_it =
        |attempt: &Attempt| attempt.leaks().iter().filter(|(_, it)| it.kind.is_graph() == leak.kind.is_graph()).count();
    match () {
        () if like_it(after) == 0 && after.leaks().len() <= before.leaks().len() && new.bytes <= old.bytes => 1.0,
        // Of a leak that shares its graphs with another, curing one alone may free next to nothing.
        () if leak.kind.is_graph() && like_it(after) < like_it(before) && new.nodes <= old.nodes => 1.0,
        () if leak.kind.is_graph() => share(|growth| growth.nodes),
        () => share(|growth| growth.bytes),
    }
}
