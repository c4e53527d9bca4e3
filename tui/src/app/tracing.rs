//! Holds tracing on, and lets it go.

use leaktop_protocol::command::Command;
use leaktop_protocol::event::Tracing;
use leaktop_view::board::Board;

use super::state::App;

impl App {
    /// It goes to every rank, since the slowest sets the pace of all.
    pub(super) fn switch_tracing(&mut self, board: &Board) {
        let Some((run, last)) = board.runs.get(self.focus).and_then(|run| Some((run, run.last.as_ref()?))) else {
            return;
        };
        // Tracing may begin by itself at any moment, which must not turn the key into its opposite.
        let on = last.tracing != Some(Tracing::Held);
        if !on && run.diagnosis.fixes.iter().any(|trial| trial.is_on()) {
            self.notice = Some("every step is traced for as long as a fix is on".to_owned());
        }
        self.requests.tell_all(board, &Command::Trace { on });
    }
}
