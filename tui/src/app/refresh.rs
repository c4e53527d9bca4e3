//! Brings the screen's state up to date with the board.

use std::time::Instant;

use leaktop_protocol::finding::{Status, Verdict};
use leaktop_protocol::peak::Cause;
use leaktop_view::board::Board;
use leaktop_view::run::Run;
use leaktop_view::site_rows::{Row, RowKey};

use super::state::{App, Page, Selection};

impl App {
    /// Catches up with the board. Call it before drawing a board that has changed.
    pub fn refresh(&mut self, board: &Board, now: Instant) {
        let steps = board.total_steps();
        self.progress.take_if(|(known, _)| *known != steps || board.runs.iter().any(|run| run.paused));
        self.silence = now - self.progress.get_or_insert((steps, now)).1;
        self.measure_rows(board);
        self.show_death(board);
    }

    /// The overview explains a leak. For any other death by memory, the answer is on the page of the peak.
    fn show_death(&mut self, board: &Board) {
        if let [run] = board.runs.as_slice()
            && run.peak.is_some()
            && run.oom().is_some_and(|oom| oom.cause != Cause::Leak)
            && !std::mem::replace(&mut self.has_shown_death, true)
            && self.page.is_none()
        {
            self.turn_to(Page::Peak);
        }
    }

    pub(super) fn measure_rows(&mut self, board: &Board) {
        self.requests.settle(board);
        if !self.focus_chosen && !self.is_comparison(board) {
            // Ranks that leak alike would take turns at being the worst, so a leaking rank keeps the focus.
            let leaks = board.runs.get(self.focus).is_some_and(|run| run.diagnosis.verdict == Verdict::Leak);
            let outranks = |&worst: &usize| !leaks || board.runs[worst].has_died_of_memory();
            self.focus = board.worst_run().filter(outranks).unwrap_or(self.focus);
        }
        let Some(run) = board.runs.get(self.focus) else { return };
        self.rows = run.rows(self.measure(run));
        let (fixes, chosen) =
            (self.requests.fix_states(self.focus, run), self.selection.as_ref().map(|selection| selection.key));
        let is_wanted = |row: &Row| chosen == Some(row.key) || fixes.iter().any(|fix| row.is_under(run, &fix.sites));
        self.listing.arrange(&mut self.rows, run, is_wanted);
        self.selected = self.find_selection(run).unwrap_or(0);
        if let Some(fix) = self.waiting.take().filter(|_| run.end.is_none()) {
            if run.diagnosis.verdict == Verdict::Healthy {
                self.notice = Some(format!("nothing grows, so {fix} was not applied"));
            } else {
                self.switch_row_fix(fix, board);
            }
        }
    }

    fn find_selection(&self, run: &Run) -> Option<usize> {
        let Some(Selection { key, fixed }) = &self.selection else {
            // However the table is sorted, a fix's key goes to the worst finding that has a line.
            let rank = |row: &Row| match row.finding(run).map(|finding| (finding.status, finding.sites.is_empty())) {
                Some((Status::Growing, _)) => 0,
                Some((Status::Suspected, false)) => 1,
                Some((Status::Stopped, _)) => 2,
                None => 3,
                Some((Status::Suspected, true)) => 4,
            };
            return (0..self.rows.len()).min_by_key(|&index| rank(&self.rows[index]));
        };
        let absorbed = |row: &Row| matches!(key, RowKey::Place(site) if row.members.contains(site));
        (self.rows.iter().position(|row| row.key == *key))
            .or_else(|| self.rows.iter().position(|row| absorbed(row) || row.is_under(run, fixed)))
    }
}
