//! What `n`, `d` and `!` mean: which places they switch, in which runs.

use leaktop_protocol::command::FixKind;
use leaktop_protocol::finding::Verdict;
use leaktop_protocol::site::Place;
use leaktop_view::board::Board;
use leaktop_view::run::Run;
use leaktop_view::site_rows::{Row, RowKey};

use super::requests::{FixState, refusal, training};
use super::state::{App, Page, Selection};

/// Before this step, what seems to grow fastest is mostly warm-up.
const EARLIEST_GUESS: u64 = 8;

fn request(fix: FixKind, sites: Vec<Place>, on: bool) -> FixState {
    FixState { fix, sites, on, requested: true }
}

fn overlap(some: &[Place], others: &[Place]) -> bool {
    some.iter().any(|place| others.contains(place))
}

/// The places that a fix on a row goes to. Before there is a diagnosis, the row is only where memory was
/// allocated, and its scope is the best guess at where it is kept.
fn targets(run: &Run, row: &Row) -> Vec<Place> {
    let mut places = row.places(run);
    if let (RowKey::Place(_), [place]) = (row.key, places.as_mut_slice())
        && run.diagnosis.verdict == Verdict::TooEarly
        && place.scope.is_some()
    {
        *place = Place { scope: place.scope.take(), ..Place::default() };
    }
    places
}

impl App {
    pub(super) fn switch_fix(&mut self, fix: FixKind, board: &Board) {
        if self.is_comparison(board) && self.page(board) == Page::Runs {
            self.switch_lane_fix(fix, board);
        } else if self.waiting.take() != Some(fix) {
            self.switch_row_fix(fix, board);
        }
    }

    /// Switches the fix of the selected row. If it is too early to tell what grows, the fix waits until something does.
    pub(super) fn switch_row_fix(&mut self, fix: FixKind, board: &Board) {
        let Some(run) = board.runs.get(self.focus) else {
            self.waiting = Some(fix);
            return;
        };
        let row = self.rows.get(self.selected);
        let fixed = self.selection.as_ref().map_or(&[][..], |selection| &selection.fixed);
        let mut fix_states = self.requests.fix_states(self.focus, run).into_iter();
        let in_force = fix_states.find(|state| {
            let here = state.sites == fixed || row.is_some_and(|row| row.is_under(run, &state.sites));
            state.fix == fix && state.on && here
        });
        let is_clear = row.is_some_and(|row| {
            let has_evidence = run.steps() >= EARLIEST_GUESS || row.finding(run).is_some_and(|leak| leak.per_pass);
            has_evidence && row.grows() && !row.places(run).is_empty()
        });
        if in_force.is_none() && self.selection.is_none() && !is_clear {
            if run.diagnosis.verdict == Verdict::TooEarly {
                self.waiting = Some(fix);
                return;
            }
            // The table may not even be on the screen.
            if row.is_none_or(|row| row.diagnosed(run).is_none()) {
                self.notice = Some(format!("no line leaks; to try {fix} anyway, select a site with ↑↓"));
                return;
            }
        }
        let on = in_force.is_none();
        let sites = in_force.map(|state| state.sites).or_else(|| row.map(|row| targets(run, row)));
        let (Some(key), Some(sites)) = (row.map(|row| row.key), sites.filter(|sites| !sites.is_empty())) else {
            self.notice = Some(format!("{fix} needs a line or a scope, and this row has neither"));
            return;
        };
        for (index, other) in self.reachable_runs(board) {
            let theirs = match key {
                _ if index == self.focus => Some(sites.clone()),
                _ if !on => (self.requests.fix_states(index, other).into_iter())
                    .find(|state| state.fix == fix && state.on && overlap(&state.sites, &sites))
                    .map(|state| state.sites),
                RowKey::Finding(_) => {
                    other.leaks().map(|finding| &finding.sites).find(|theirs| overlap(theirs, &sites)).cloned()
                }
                _ => Some(sites.clone()),
            };
            if let Some(theirs) = theirs {
                self.requests.ask(index, request(fix, theirs, on), false);
            }
        }
        self.focus_chosen = true;
        self.selection = Some(Selection { key, fixed: sites });
    }

    /// The runs that a fix may go to: every rank, but only one lane.
    pub(super) fn reachable_runs<'a>(&self, board: &'a Board) -> Vec<(usize, &'a Run)> {
        training(board).filter(|&(index, _)| index == self.focus || !self.is_comparison(board)).collect()
    }

    /// Switches the fix of the lane that tries this kind, so that the unfixed lane stays unfixed.
    fn switch_lane_fix(&mut self, fix: FixKind, board: &Board) {
        let lanes = board.comparison.iter().flat_map(|comparison| &comparison.lanes);
        let tries: Vec<_> = lanes.map(|lane| lane.fix == "auto" || lane.fix.parse().ok() == Some(fix)).collect();
        let candidates = training(board).filter(|&(index, _)| tries.get(index) == Some(&true));
        let Some((index, run)) = candidates.min_by_key(|&(index, _)| index != self.focus) else {
            self.notice = Some(format!("no lane with {fix} is running"));
            return;
        };
        let in_force = self.requests.fix_states(index, run).into_iter().find(|state| state.fix == fix && state.on);
        let tried = run.diagnosis.fixes.iter().rfind(|trial| trial.fix == fix).map(|trial| &trial.sites);
        let found = run.leaks().map(|finding| &finding.sites).find(|sites| !sites.is_empty());
        match (in_force, tried.or(found)) {
            (Some(state), _) => self.requests.ask(index, request(fix, state.sites, false), false),
            (None, Some(sites)) => self.requests.ask(index, request(fix, sites.clone(), true), false),
            (None, None) => self.notice = Some(format!("the {fix} lane has found nothing to fix yet")),
        }
        self.choose_run(index);
    }

    /// Asks again for the fix that was refused, in every run that refused it.
    pub(super) fn insist(&mut self, board: &Board) {
        let Some(refused) = board.runs.get(self.focus).and_then(refusal) else {
            self.notice = Some("no fix has just been refused".to_owned());
            return;
        };
        for (index, run) in self.reachable_runs(board) {
            let same = refusal(run).filter(|trial| trial.fix == refused.fix && overlap(&trial.sites, &refused.sites));
            if let Some(trial) = same {
                self.requests.ask(index, request(trial.fix, trial.sites.clone(), true), true);
            }
        }
    }
}
