//! Whether the later run passes `--max-increase`.

use std::fmt;

use leaktop_protocol::event::Ending;
use leaktop_protocol::finding::Verdict;
use leaktop_protocol::text::{bytes, counted};
use serde::Serialize;

use super::leaks::{Fate, LeakChange};
use super::stored::StoredRun;

/// How much a peak may rise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Increase {
    /// Of the earlier peak.
    Percent(f64),
    /// Whatever that was.
    Bytes(u64),
}

impl fmt::Display for Increase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Bytes(size) => f.write_str(&bytes(size)),
        }
    }
}

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// The peak is within its limit, and nothing new grows.
    Passed,
    /// The runs do not show that.
    Unproven,
    /// They show the opposite.
    Failed,
}

/// The answer to `--max-increase`.
#[derive(Debug, Serialize)]
pub struct Gate {
    /// The worst that any condition gave.
    pub outcome: Outcome,
    /// Why, a clause for each.
    pub reasons: Vec<String>,
}

fn of_peaks(before: u64, after: u64, limit: Increase) -> (Outcome, String) {
    let rise = after.saturating_sub(before);
    let is_over = match limit {
        Increase::Percent(percent) => 100.0 * rise as f64 > percent * before as f64,
        Increase::Bytes(size) => rise > size,
    };
    match is_over {
        true => (Outcome::Failed, format!("the peak rose by more than {limit}")),
        false => (Outcome::Passed, format!("the peak rose by no more than {limit}")),
    }
}

impl Gate {
    pub(super) fn judge(before: &StoredRun, after: &StoredRun, leaks: &[LeakChange], limit: Increase) -> Self {
        let mut all = vec![match (&before.peak, &after.peak) {
            (Some(old), Some(new)) => of_peaks(old.bytes, new.bytes, limit),
            (None, _) => (Outcome::Unproven, "the earlier run has no peak; make the baseline again".to_owned()),
            (_, None) => (Outcome::Unproven, "the later run has no peak".to_owned()),
        }];
        let new = |is_confirmed| {
            leaks.iter().filter(|leak| (leak.fate, leak.is_confirmed) == (Fate::New, is_confirmed)).count()
        };
        if let count @ 1.. = new(true) {
            all.push((Outcome::Failed, counted(count as u64, "new leak")));
        }
        let is_unexplained =
            after.verdict == Verdict::Growing && after.suspects.is_empty() && before.verdict != Verdict::Growing;
        if new(false) > 0 || is_unexplained {
            all.push((Outcome::Unproven, "something new grows, and is not shown to be harmless".to_owned()));
        }
        if after.verdict == Verdict::TooEarly && before.verdict != Verdict::TooEarly {
            all.push((Outcome::Unproven, "the later run is too short to rule out a leak".to_owned()));
        } else if after.verdict != Verdict::TooEarly {
            all.push((Outcome::Passed, "nothing new leaks".to_owned()));
        }
        let was_cut_short = after.ended == Some(Ending::Stopped) && after.steps < before.steps;
        match after.ended {
            _ if after.oom.is_some() || after.ended == Some(Ending::OutOfMemory) => {
                all.push((Outcome::Failed, "the later run ran out of memory".to_owned()))
            }
            ended if was_cut_short || ended.is_none_or(Ending::is_death) => {
                all.push((Outcome::Unproven, "the later run did not come to its end".to_owned()))
            }
            _ => {}
        }
        let outcome = all.iter().map(|reason| reason.0).max().unwrap_or(Outcome::Passed);
        all.retain(|reason| reason.0 > Outcome::Passed || outcome == Outcome::Passed);
        Self { outcome, reasons: all.into_iter().map(|reason| reason.1).collect() }
    }
}
