//! The verdict in a few words, and its colour, for the screen and the reports.

use leaktop_protocol::event::Ending;
use leaktop_protocol::finding::{Diagnosis, Status, Verdict};

use crate::board::Board;
use crate::comparison::Comparison;
use crate::run::Run;

/// How good a piece of news is, which decides its colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    /// Nothing is known yet.
    Plain,
    /// Healthy, or mended.
    Good,
    /// Suspected.
    Doubtful,
    /// Leaking.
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

impl From<&Diagnosis> for Tone {
    fn from(diagnosis: &Diagnosis) -> Self {
        match diagnosis.verdict {
            Verdict::Leak if diagnosis.findings.iter().any(|finding| finding.status == Status::Growing) => Self::Bad,
            Verdict::Leak => Self::Good,
            _ if !diagnosis.suspects.is_empty() => Self::Doubtful,
            Verdict::Healthy => Self::Good,
            Verdict::TooEarly => Self::Plain,
        }
    }
}

impl Run {
    /// The verdict in a few words. It forecasts nothing for a run that died, and credits a fix while another leak grows.
    pub fn headline(&self) -> String {
        let headline = match self.end.as_ref().map(|end| end.ended) {
            Some(Ending::OutOfMemory | Ending::Killed) => self.headline_without_forecast(),
            _ => self.diagnosis.headline(),
        };
        let findings = &self.diagnosis.findings;
        match findings.iter().filter(|finding| finding.status == Status::Stopped).count() {
            stopped @ 1.. if stopped < findings.len() => format!("{headline}; {stopped} of {} stopped", findings.len()),
            _ => headline,
        }
    }

    pub(crate) fn headline_without_forecast(&self) -> String {
        Diagnosis { full_in: None, ..self.diagnosis.clone() }.headline()
    }
}

impl Board {
    /// The index of the run that most needs a look: the fastest leak, else a suspect, else one with no verdict yet.
    pub fn worst_run(&self) -> Option<usize> {
        let concern = |run: &Run| {
            let diagnosis = &run.diagnosis;
            let rate = (diagnosis.growth_per_step.bytes as u64, diagnosis.growth_per_step.nodes as u64);
            let suspected = !diagnosis.suspects.is_empty();
            (diagnosis.verdict == Verdict::Leak, rate, suspected, diagnosis.verdict == Verdict::TooEarly)
        };
        (0..self.runs.len()).rev().max_by_key(|&index| concern(&self.runs[index]))
    }

    /// The verdict on all the runs together. It names the best fix of a comparison, or a rank that leaks alone.
    pub fn headline(&self) -> (String, Tone) {
        let unknown = Run::default();
        let worst = self.worst_run().map_or(&unknown, |index| &self.runs[index]);
        let (headline, tone) = (worst.headline(), Tone::from(&worst.diagnosis));
        let with = |verdict| self.runs.iter().filter(|run| run.diagnosis.verdict == verdict).count();
        let headline = match (&self.comparison, with(Verdict::Leak), self.runs.len()) {
            (Some(Comparison { best: Some(best), .. }), ..) => return (format!("BEST FIX: {best}"), Tone::Good),
            (Some(comparison), ..) if comparison.recommendation.is_empty() && !self.done => {
                return ("COMPARING".to_owned(), Tone::Plain);
            }
            (Some(_), 1.., _) => "LEAK, no fix to recommend".to_owned(),
            (_, 0, _) | (_, _, 1) => headline,
            (_, 1, _) => format!("{} alone: {headline}", worst.name),
            (_, leaking, all) if leaking == all => format!("all {all} ranks: {headline}"),
            (_, leaking, all) => format!("{leaking} of {all} ranks: {headline}"),
        };
        (headline, tone)
    }
}
