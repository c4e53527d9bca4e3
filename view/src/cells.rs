//! The words and table cells that the screen and the reports share: fixes tried, memory, ranks and lanes.

use leaktop_protocol::event::Ending;
use leaktop_protocol::finding::{Diagnosis, Status, Verdict};
use leaktop_protocol::site::list_places;
use leaktop_protocol::text::{self, UNKNOWN};

use crate::board::Board;
use crate::comparison::{Comparison, Lane};
use crate::plot::Unit;
use crate::run::Run;

/// What is and is not counted of the tensors that are older than the monitor.
pub const ADOPTION: &str = "Tensors made before the monitor started are adopted only if they are used in the first \
    3 steps. They are counted but never blamed; one that is not used by then is not counted.";

fn size(bytes: u64) -> String {
    Unit::Bytes.value(bytes as f64)
}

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

    fn headline_without_forecast(&self) -> String {
        Diagnosis { full_in: None, ..self.diagnosis.clone() }.headline()
    }

    /// The headings of [`Run::rank_cells`].
    pub const RANK_HEADINGS: [&str; 5] = ["ranks", "step", "memory", "verdict", "at"];

    /// This run's row in a table of ranks.
    pub fn rank_cells(&self) -> [String; 5] {
        let memory = self.last.as_ref().map_or(UNKNOWN.to_owned(), |sample| size(sample.bytes));
        let place = self.leaks().next().map(|finding| list_places(&finding.sites)).unwrap_or_default();
        [self.name.clone(), text::count(self.steps()), memory, self.headline_without_forecast(), place]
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

impl Comparison {
    /// The headings of [`Lane::cells`].
    pub const HEADINGS: [&str; 6] = ["lanes", "growth", "peak", "step time", "training", "result"];
}

impl Lane {
    /// This lane's row in the table of a comparison.
    pub fn cells(&self) -> [String; 6] {
        let known = |cell: Option<String>| cell.unwrap_or(UNKNOWN.to_owned());
        [
            self.name.clone(),
            known(self.growth_per_step.map(|growth| growth.brief())),
            known(self.peak_bytes.map(size)),
            known(self.ms_per_step.map(|ms| Unit::Millis.value(ms))),
            self.training.clone(),
            self.result.clone(),
        ]
    }
}
