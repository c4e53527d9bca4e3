//! The verdict in a few words, and its colour, for the screen and the reports.

use leaktop_protocol::event::Ending;
use leaktop_protocol::finding::{Finding, Growth, Outcome, Status, Trial, Verdict};
use leaktop_protocol::peak::Cause;
use leaktop_protocol::text::short_bytes;

use crate::board::Board;
use crate::comparison::Comparison;
use crate::run::Run;

/// What a fix leaves is a small remainder if it is under 1/N of the growth before.
const SMALL_REMAINDER: f64 = 10.0;

/// How good a piece of news is, which decides its colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    /// Nothing is known yet.
    Plain,
    /// Healthy, or mended.
    Good,
    /// Suspected.
    Doubtful,
    /// Leaking, or harmed.
    Bad,
}

impl From<Status> for Tone {
    fn from(status: Status) -> Self {
        match status {
            Status::Growing => Self::Bad,
            Status::Suspected => Self::Doubtful,
            Status::Stopped => Self::Good,
        }
    }
}

impl From<&Run> for Tone {
    fn from(run: &Run) -> Self {
        match run.diagnosis.verdict {
            _ if run.has_worse_news_than_its_verdict() => Self::Bad,
            _ if run.fix_with_small_remainder().is_some() => Self::Doubtful,
            _ if run.diagnosis.is_leaking() => Self::Bad,
            Verdict::Leak => Self::Good,
            Verdict::Growing => Self::Doubtful,
            _ if !run.diagnosis.suspects.is_empty() => Self::Doubtful,
            Verdict::Healthy => Self::Good,
            Verdict::TooEarly => Self::Plain,
        }
    }
}

impl Run {
    /// The verdict in a few words. It forecasts nothing for a run that died, and credits a fix while another leak grows.
    pub fn headline(&self) -> String {
        let is_killed = self.end.as_ref().is_some_and(|end| end.ended == Ending::Killed);
        let headline = match is_killed || self.has_died_of_memory() || self.has_failed_to_start() {
            true => self.headline_without_forecast(),
            false => self.diagnosis.headline(),
        };
        if self.has_worse_news_than_its_verdict() {
            return headline;
        }
        if let Some(trial) = self.fix_with_small_remainder() {
            let left = headline.strip_prefix("LEAK ").unwrap_or(&headline);
            return format!("LEAK mostly stopped by {}; left: {left}", trial.fix);
        }
        match (self.diagnosis.verdict, self.peak_in_words().filter(|_| self.leaks().next().is_none())) {
            (Verdict::Healthy, Some(peak)) => return format!("{headline}: peak {peak}"),
            (Verdict::TooEarly, Some(peak)) => return format!("PEAK {peak}; too few steps to judge leaks"),
            _ => {}
        }
        let findings = &self.diagnosis.findings;
        match findings.iter().filter(|finding| finding.status == Status::Stopped).count() {
            stopped @ 1.. if stopped < findings.len() => format!("{headline}; {stopped} of {} stopped", findings.len()),
            _ => headline,
        }
    }

    fn has_worse_news_than_its_verdict(&self) -> bool {
        self.has_died_of_memory() || self.has_failed_to_start() || self.diagnosis.has_changed_training()
    }

    /// `3.9 GiB, 20 GiB to spare`.
    fn peak_in_words(&self) -> Option<String> {
        let peak = self.peak.as_ref().filter(|peak| peak.bytes > 0)?;
        let room = self.room_at_peak().map_or(String::new(), |room| format!(", {} to spare", short_bytes(room)));
        Some(short_bytes(peak.bytes) + &room)
    }

    /// The fix that has taken nearly all of the growth away, if some is left.
    fn fix_with_small_remainder(&self) -> Option<&Trial> {
        let diagnosis = &self.diagnosis;
        let growing = diagnosis.findings.iter().filter(|finding| finding.status == Status::Growing);
        let now: Growth = growing.map(|finding| finding.growth_per_step).sum();
        let is_unmeasured =
            |finding: &Finding| finding.status == Status::Growing && (finding.per_pass || finding.until_step.is_some());
        let has_worked = |trial: &&Trial| {
            let is_small = trial.growth_before.is_some_and(|before| {
                SMALL_REMAINDER * now.bytes < before.bytes && SMALL_REMAINDER * now.nodes <= before.nodes
            });
            trial.is_on() && matches!(trial.outcome, Outcome::Stopped | Outcome::Reduced) && is_small
        };
        diagnosis
            .fixes
            .iter()
            .rfind(has_worked)
            .filter(|_| diagnosis.is_leaking() && !diagnosis.findings.iter().any(is_unmeasured))
    }

    /// How bad one of its findings is. What is left after a fix that has done nearly all is no cause for alarm.
    pub fn finding_tone(&self, finding: &Finding) -> Tone {
        match finding.status {
            Status::Growing if self.fix_with_small_remainder().is_some() => Tone::Doubtful,
            status => status.into(),
        }
    }

    /// Whether it died before its first step, of something other than memory, so that there is nothing to judge.
    fn has_failed_to_start(&self) -> bool {
        let has_died = self.end.as_ref().is_some_and(|end| end.ended.is_death()) && !self.has_died_of_memory();
        has_died && self.last.is_none() && self.leaks().next().is_none()
    }

    pub(crate) fn headline_without_forecast(&self) -> String {
        let (verdict, death) = (self.diagnosis.headline_without_forecast(), Ending::OutOfMemory.title());
        let is_worth_telling = self.diagnosis.is_leaking() || self.diagnosis.has_changed_training();
        match (self.oom().map(|oom| oom.cause), is_worth_telling) {
            _ if self.has_failed_to_start() => "FAILED before its first step".to_owned(),
            _ if !self.has_died_of_memory() => verdict,
            (None | Some(Cause::Leak), true) => format!("{death}: {verdict}"),
            (Some(cause), true) => format!("{death}: {}; {verdict}", cause.in_words()),
            (Some(cause), false) => format!("{death}: {}", cause.in_words()),
            (None, false) => death,
        }
    }
}

impl Board {
    /// The index of the run that most needs a look: a death by memory, changed training, the fastest leak, a suspect,
    /// or no verdict yet.
    pub fn worst_run(&self) -> Option<usize> {
        let concern = |run: &Run| {
            let diagnosis = &run.diagnosis;
            let rate = (diagnosis.growth_per_step.bytes as u64, diagnosis.growth_per_step.nodes as u64);
            let suspected = diagnosis.verdict == Verdict::Growing || !diagnosis.suspects.is_empty();
            // A launcher that has loaded data, and takes no step, will never have a verdict.
            let trains = run.last.is_some() || run.rank().is_some() || self.comparison.is_some();
            let is_open = trains && diagnosis.verdict == Verdict::TooEarly;
            // In a comparison, a lane that trains differently is only a result.
            let is_harmed = self.comparison.is_none() && diagnosis.has_changed_training();
            (run.has_died_of_memory(), is_harmed, diagnosis.verdict == Verdict::Leak, rate, suspected, is_open, trains)
        };
        (0..self.runs.len()).rev().max_by_key(|&index| concern(&self.runs[index]))
    }

    /// The verdict on all the runs together. It names the best fix of a comparison, or a rank that leaks alone.
    pub fn headline(&self) -> (String, Tone) {
        let unknown = Run::default();
        let worst = self.worst_run().map_or(&unknown, |index| &self.runs[index]);
        let (headline, tone) = (worst.headline(), Tone::from(worst));
        let with = |verdict| self.runs.iter().filter(|run| run.diagnosis.verdict == verdict).count();
        let headline = match (&self.comparison, with(Verdict::Leak), self.runs.len()) {
            (Some(Comparison { best: Some(best), .. }), ..) => return (format!("BEST FIX: {best}"), Tone::Good),
            (Some(comparison), ..) if comparison.recommendation.is_empty() && !self.done => {
                return ("COMPARING".to_owned(), Tone::Plain);
            }
            (Some(_), 1.., _) => "LEAK, no fix to recommend".to_owned(),
            (None, _, 2..) if worst.has_died_of_memory() || worst.diagnosis.has_changed_training() => {
                format!("{}: {headline}", worst.name)
            }
            (_, 0, _) | (_, _, 1) => headline,
            (_, 1, _) => format!("{} alone: {headline}", worst.name),
            (_, leaking, all) if leaking == all => format!("all {all} ranks: {headline}"),
            (_, leaking, all) => format!("{leaking} of {all} ranks: {headline}"),
        };
        (headline, tone)
    }
}
