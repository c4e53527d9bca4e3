//! Everything that one viewer shows.

use crate::comparison::Comparison;
use crate::heap_size::HeapSize;
use crate::history::Detail;
use crate::run::Run;

/// The runs in view: one process, the ranks of a job, or the lanes of a comparison.
#[derive(Debug, Default)]
pub struct Board {
    /// The scenario, script or recording.
    pub title: String,
    /// Empty until a process attaches. A run keeps its index.
    pub runs: Vec<Run>,
    /// Present when the runs are lanes; its lanes are in the order of `runs`.
    pub comparison: Option<Comparison>,
    /// What the viewer itself has to say, such as a full disk or a damaged line, oldest first.
    pub warnings: Vec<String>,
    /// No more events will come.
    pub done: bool,
    detail: Detail,
}

impl Board {
    /// A board for a live run, whose history thins so that memory stays bounded.
    pub fn live(title: String) -> Self {
        Self { title, ..Self::default() }
    }

    /// A board for a recording, which keeps more detail so that the user can zoom.
    pub fn recorded(title: String) -> Self {
        Self { title, detail: Detail::Recorded, ..Self::default() }
    }

    /// Whether it shows a recording.
    pub fn is_recorded(&self) -> bool {
        matches!(self.detail, Detail::Recorded)
    }

    /// Adds a run and gives its index.
    pub fn add_run(&mut self, name: String) -> usize {
        self.runs.push(Run::new(name, self.detail));
        let count = self.runs.len();
        self.runs.iter_mut().for_each(|run| run.history.share_among(count));
        count - 1
    }

    /// The steps of all runs together, which changes whenever training moves.
    pub fn total_steps(&self) -> u64 {
        self.runs.iter().map(Run::steps).fold(0, u64::wrapping_add)
    }

    /// The heap that the board itself takes, so that a viewer inside the training process is not taken for a leak.
    pub fn heap_bytes(&self) -> usize {
        let runs: usize = self.runs.iter().map(Run::heap_bytes).sum();
        runs + self.runs.capacity() * size_of::<Run>() + self.warnings.heap_size()
    }
}
