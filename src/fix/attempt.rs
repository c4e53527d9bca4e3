//! The result of one run.

use leaktop_protocol::finding::Finding;
use leaktop_view::board::Board;
use leaktop_view::run::Run;

use super::training::Training;
use super::written::Written;

/// How far a run got.
#[derive(Clone, Debug, PartialEq)]
pub enum Extent {
    Finished,
    /// It was stopped at the step that was asked for.
    Held,
    OutOfMemory,
    /// With the last line of its error.
    Failed(String),
    /// It was stopped since its parameters had begun to differ.
    Diverged,
    /// It was stopped since it took many times as long as the original.
    Overdue,
}

pub struct Attempt {
    pub board: Board,
    pub extent: Extent,
    pub training: Training,
    pub written: Written,
    pub stdout: Vec<u8>,
    /// The last lines of its standard error.
    pub last_errors: Vec<String>,
}

impl Attempt {
    pub fn steps(&self) -> u64 {
        self.board.runs.iter().map(Run::steps).max().unwrap_or(0)
    }

    /// What grows, each with the process in which it does: the findings, then the suspects.
    pub fn leaks(&self) -> Vec<(&Run, &Finding)> {
        let mut all: Vec<_> = self.board.runs.iter().flat_map(|run| run.leaks().map(move |it| (run, it))).collect();
        all.sort_by_key(|(_, finding)| finding.confirmed_step.is_none());
        all
    }
}
