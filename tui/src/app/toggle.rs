//! What `n`, `d` and `!` mean: which places they switch, in which runs.

use leaktop_protocol::command::FixKind;
use leaktop_protocol::finding::Verdict;
use leaktop_protocol::site::Place;
use leaktop_view::board::Board;
use leaktop_view::rows::{Row, RowKey};
use leaktop_view::run::Run;

use super::requests::{Switch, refusal, training};
use super::{App, Page, Selection};

/// Before this step, what seems to grow fastest is mostly warm-up.
const EARLIEST_GUESS: u64 = 8;

fn request(fix: FixKind, sites: Vec<Place>, on: bool) -> Switch {
    Switch { fix, sites, on, requested: true }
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
    pub(super) fn toggle(&mut self, fix: FixKind, board: &Board) {
        if self.is_comparison(board) && self.page(board) == Page::Runs {
            self.toggle_lane(fix, board);
        } else if self.waiting.take() != Some(fix) {
            self.toggle_row(fix, board);
        }
    }

    /// Switches the fix of the selected row. Too early to tell what grows, it waits until something does.
    pub(super) fn toggle_row(&mut self, fix: FixKind, board: &Board) {
        let Some(run) = board.runs.get(self.focus) else {
            self.waiting = Some(fix);
            return;
        };
        let row = self.rows.get(self.selected);
        let toggled = self.selection.as_ref().map_or(&[][..], |selection| &selection.toggled);
        let mut switches = self.requests.switches(self.focus, run).into_iter();
        let in_force = switches.find(|switch| {
            let here = switch.sites == toggled || row.is_some_and(|row| row.is_under(run, &switch.sites));
            switch.fix == fix && switch.on && here
        });
        let plain = row.is_some_and(|row| row.grows() && !row.places(run).is_empty()) && run.steps() >= EARLIEST_GUESS;
        if in_force.is_none() && self.selection.is_none() && run.diagnosis.verdict == Verdict::TooEarly && !plain {
            self.waiting = Some(fix);
            return;
        }
        let on = in_force.is_none();
        let sites = in_force.map(|switch| switch.sites).or_else(|| row.map(|row| targets(run, row)));
        let (Some(key), Some(sites)) = (row.map(|row| row.key), sites.filter(|sites| !sites.is_empty())) else {
            self.notice = Some(format!("{fix} needs a line or a scope, and this row has neither"));
            return;
        };
        for (index, other) in self.reach(board) {
            let theirs = match key {
                _ if index == self.focus => Some(sites.clone()),
                _ if !on => (self.requests.switches(index, other).into_iter())
                    .find(|switch| switch.fix == fix && switch.on && overlap(&switch.sites, &sites))
                    .map(|switch| switch.sites),
                RowKey::Finding(_) => {
                    other.leaks().map(|finding| &finding.sites).find(|theirs| overlap(theirs, &sites)).cloned()
                }
                _ => Some(sites.clone()),
            };
            if let Some(theirs) = theirs {
                self.requests.switch(index, other, request(fix, theirs, on), false);
            }
        }
        self.focus_chosen = true;
        self.selection = Some(Selection { key, toggled: sites });
    }

    /// The runs that a fix may go to: every rank, but only one lane.
    fn reach<'a>(&self, board: &'a Board) -> Vec<(usize, &'a Run)> {
        training(board).filter(|&(index, _)| index == self.focus || !self.is_comparison(board)).collect()
    }

    /// Switches the fix of the lane that tries this kind, so that the unfixed lane stays unfixed.
    fn toggle_lane(&mut self, fix: FixKind, board: &Board) {
        let lanes = board.comparison.iter().flat_map(|comparison| &comparison.lanes);
        let tries: Vec<_> = lanes.map(|lane| lane.fix == "auto" || lane.fix.parse().ok() == Some(fix)).collect();
        let candidates = training(board).filter(|&(index, _)| tries.get(index) == Some(&true));
        let Some((index, run)) = candidates.min_by_key(|&(index, _)| index != self.focus) else {
            self.notice = Some(format!("no lane with {fix} is running"));
            return;
        };
        let in_force = self.requests.switches(index, run).into_iter().find(|switch| switch.fix == fix && switch.on);
        let tried = run.diagnosis.fixes.iter().rfind(|trial| trial.fix == fix).map(|trial| &trial.sites);
        let found = run.leaks().map(|finding| &finding.sites).find(|sites| !sites.is_empty());
        match (in_force, tried.or(found)) {
            (Some(switch), _) => self.requests.switch(index, run, request(fix, switch.sites, false), false),
            (None, Some(sites)) => self.requests.switch(index, run, request(fix, sites.clone(), true), false),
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
        for (index, run) in self.reach(board) {
            let same = refusal(run).filter(|trial| trial.fix == refused.fix && overlap(&trial.sites, &refused.sites));
            if let Some(trial) = same {
                self.requests.switch(index, run, request(trial.fix, trial.sites.clone(), true), true);
            }
        }
    }
}
