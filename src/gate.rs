//! The conditions on which a run fails CI: `--fail-on-leak`, `--max-peak`, and a fix that has changed training.

use std::path::Path;

use leaktop_protocol::finding::Verdict;
use leaktop_protocol::site::list_places;
use leaktop_protocol::text::{bytes, count};
use leaktop_view::board::Board;

use crate::error::Error;
use crate::options::Showing;
use crate::settings::Settings;
use crate::size::parse_size;
use crate::stderr::say;

/// The exit code of a run that has failed a condition.
const FAILED_CODE: i32 = 3;
/// That of a run which cannot pass one, since it shows too little or its training was changed.
const UNKNOWN_CODE: i32 = 1;
/// That of a run in which `--fail-on-leak` has found no leak, but which was not shown to be healthy either.
const UNPROVEN_CODE: i32 = 4;

/// How a run stands against the conditions, from the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Judgement {
    #[default]
    Passed,
    Unproven,
    Unknown,
    Failed,
}

impl Judgement {
    /// Judges a finished board, and names each condition that it fails.
    pub fn of(board: &Board, showing: &Showing) -> Self {
        let leak = if showing.fail_on_leak { Self::of_verdict(board) } else { Self::Passed };
        let peak = showing.max_peak.map_or(Self::Passed, |limit| Self::of_peak(board.true_peak_bytes(), limit));
        peak.max(Self::of_training(board, showing)).max(leak)
    }

    pub fn by_verdict(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Healthy => Self::Passed,
            Verdict::Leak => Self::Failed,
            Verdict::Growing | Verdict::TooEarly => Self::Unproven,
        }
    }

    fn of_verdict(board: &Board) -> Self {
        let judgement = Self::by_verdict(board.verdict());
        if judgement == Self::Failed {
            say("the run fails --fail-on-leak".to_owned());
        } else if judgement == Self::Unproven {
            let why = match board.verdict() {
                Verdict::Growing => {
                    "something is still growing; run until the growth levels off, or mark it with --ignore"
                }
                _ if board.total_steps() == 0 => "no training step was seen",
                _ => "too few steps were watched; a steady leak needs about 60",
            };
            say(format!("--fail-on-leak passes only a run that is shown to be healthy, and in this one {why}"));
        }
        judgement
    }

    fn of_training(board: &Board, showing: &Showing) -> Self {
        // A replay has done its work once it has shown the run, unless it is asked to judge it.
        let is_judged = !board.is_recorded() || showing.fail_on_leak || showing.max_peak.is_some();
        let Some(trial) = board.harmful_fixes().find(|trial| is_judged && !trial.insisted) else { return Self::Passed };
        say(format!(
            "error: {} at {} has changed this run's training, so do not trust its weights; run it again without that \
             fix, or accept the change with --insist",
            trial.fix,
            list_places(&trial.sites)
        ));
        Self::Unknown
    }

    fn of_peak(peak: Option<u64>, limit: u64) -> Self {
        let Some(peak) = peak else {
            say("error: --max-peak cannot be checked, because no peak was measured in this run".to_owned());
            return Self::Unknown;
        };
        let Some([peak, limit]) = excess(peak, limit) else { return Self::Passed };
        say(format!("the peak, {peak}, is over the {limit} of --max-peak"));
        Self::Failed
    }

    /// The exit code, given the program's `own`.
    pub fn code(self, own: i32) -> i32 {
        match (self, own) {
            (Self::Failed, _) => FAILED_CODE,
            (Self::Unknown, 0) => UNKNOWN_CODE,
            (Self::Unproven, 0) => UNPROVEN_CODE,
            _ => own,
        }
    }
}

/// If the peak is over the limit, the two in words that tell them apart.
pub fn excess(peak: u64, limit: u64) -> Option<[String; 2]> {
    let exact = |size| format!("{} bytes", count(size));
    let sizes = Some([peak, limit].map(bytes)).filter(|[peak, limit]| peak != limit);
    (peak > limit).then(|| sizes.unwrap_or([peak, limit].map(exact)))
}

/// The limit for a test: that of its marker, or else that of the settings for `folder`.
pub fn peak_limit(marked: Option<&str>, folder: &Path) -> Result<Option<u64>, Error> {
    let max_peak = marked.map(parse_size).transpose().map_err(|why| Error::Setting(format!("max_peak: {why}")))?;
    Ok(Showing { max_peak, ..Showing::default() }.or(&Settings::find_from(folder)?)?.max_peak)
}
