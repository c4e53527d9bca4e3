//! Puts events on a board. Live viewers and replay share it, which is why their reports agree.

use leaktop_protocol::event::{Event, Start};
use leaktop_protocol::lane::LanePlan;

use crate::board::Board;
use crate::comparison::Comparer;

/// Takes the events of several processes to their runs.
#[derive(Debug, Default)]
pub struct Router {
    comparer: Option<Comparer>,
}

impl Router {
    /// Gives an empty board a run for each lane, if there are any.
    pub fn new(board: &mut Board, lanes: &[LanePlan]) -> Self {
        for lane in lanes {
            board.add_run(lane.name.clone());
        }
        let router = Self { comparer: (!lanes.is_empty()).then(|| Comparer::new(lanes.to_vec())) };
        router.refresh(board);
        router
    }

    /// Adds a run for the process whose first event this is, and gives its index.
    pub fn admit(board: &mut Board, first: &Event) -> usize {
        let name = Self::name(board, first);
        board.add_run(name)
    }

    fn name(board: &Board, first: &Event) -> String {
        let name = match first {
            Event::Start(Start { rank: Some(rank), .. }) => format!("rank {rank}"),
            Event::Start(start) => format!("pid {}", start.pid),
            _ => format!("run {}", board.runs.len()),
        };
        // A rank that was restarted comes again.
        let again = format!("{name} (");
        let earlier = board.runs.iter().filter(|run| run.name == name || run.name.starts_with(&again)).count();
        if earlier == 0 { name } else { format!("{again}{})", earlier + 1) }
    }

    /// Takes in an event of the run with this index.
    pub fn apply(&mut self, board: &mut Board, run: usize, event: Event) {
        if let (Some(comparer), Event::Sample(sample)) = (&mut self.comparer, &event) {
            comparer.observe(run, sample);
        }
        // A process may learn its rank after it was admitted.
        if let (None, Event::Start(start), Some(earlier)) = (&self.comparer, &event, &board.runs[run].start)
            && start.rank != earlier.rank
        {
            board.runs[run].name = Self::name(board, &event);
        }
        board.runs[run].apply(event);
    }

    /// Brings the comparison up to date with the events so far.
    pub fn refresh(&self, board: &mut Board) {
        board.comparison = self.comparer.as_ref().map(|comparer| comparer.compare(&board.runs));
    }
}
