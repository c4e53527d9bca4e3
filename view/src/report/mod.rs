//! The last word on a board: JSON for programs, and text for people.

mod json;
pub mod words;

use leaktop_protocol::finding::Verdict;

pub use self::json::json;
use crate::board::Board;
use crate::run::Run;

impl Board {
    /// The runs by rank, since the order in which ranks arrive is chance.
    fn in_order(&self) -> Vec<&Run> {
        let mut runs: Vec<_> = self.runs.iter().collect();
        if self.comparison.is_none() {
            runs.sort_by_cached_key(|run| (run.rank(), run.name.clone()));
        }
        runs
    }

    /// The run that speaks for all: the unfixed lane, or else one that leaks, or else the one that got furthest.
    pub fn leading_run(&self) -> Option<&Run> {
        let candidates = if self.comparison.is_some() { 1 } else { self.runs.len() };
        let runs = self.in_order().into_iter().take(candidates);
        runs.rev().max_by_key(|run| (run.diagnosis.verdict == Verdict::Leak, run.steps()))
    }

    /// Whether the job leaks.
    pub fn verdict(&self) -> Verdict {
        self.leading_run().map(|run| run.diagnosis.verdict).unwrap_or_default()
    }
}

impl Run {
    fn rank(&self) -> Option<u32> {
        self.start.as_ref()?.rank
    }
}
