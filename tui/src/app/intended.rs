//! Marks the selected growth as intended, or takes the mark away.

use leaktop_protocol::finding::Finding;
use leaktop_view::board::Board;

use super::state::{App, Selection};

impl App {
    /// The mark goes to the same finding in every rank that has it.
    pub(super) fn switch_intended(&mut self, board: &Board) {
        let selected = board.runs.get(self.focus).zip(self.rows.get(self.selected));
        let Some((row, finding)) = selected.and_then(|(run, row)| Some((row, row.diagnosed(run)?))) else {
            self.notice = Some("only a finding or a suspect can be marked as intended".to_owned());
            return;
        };
        let is_marked = row.intended(&board.runs[self.focus]).is_some();
        let on = !self.requests.intended(self.focus, finding.id).unwrap_or(is_marked);
        self.selection = Some(Selection { key: row.key, fixed: Vec::new() });
        self.focus_chosen = true;
        for (index, run) in self.reachable_runs(board) {
            let is_same = |theirs: &&Finding| match index == self.focus {
                true => theirs.id == finding.id,
                false => {
                    (theirs.kind, theirs.process, &theirs.sites) == (finding.kind, finding.process, &finding.sites)
                }
            };
            if let Some(theirs) = run.leaks().chain(&run.diagnosis.ignored).find(is_same) {
                self.requests.ask_intended(index, theirs.id, on);
            }
        }
    }
}
