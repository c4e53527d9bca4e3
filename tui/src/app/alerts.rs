//! What must be seen whatever the page: an ending, a refusal, a warning.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use leaktop_protocol::site::list_places;
use leaktop_view::board::Board;

use super::requests::refusal;
use super::state::App;
use super::timeline::Timeline;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Cause {
    Ending,
    Refusal,
    Warning,
}

#[derive(Hash)]
pub(crate) struct Alert {
    pub(crate) cause: Cause,
    /// In capitals, so that it is loud without colour.
    pub(crate) title: String,
    pub(crate) text: String,
    /// Whether training is over or harmed.
    pub(crate) grave: bool,
    /// Tells a second refusal from a first one that was dismissed.
    serial: usize,
}

impl Alert {
    fn id(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(self)
    }
}

impl App {
    /// Every alert, dismissed or not: endings, then the refusal, then warnings, the newest first.
    pub(crate) fn all_alerts(&self, board: &Board) -> Vec<Alert> {
        let whose = |name: &str| if board.runs.len() > 1 { format!("{name}: ") } else { String::new() };
        let mut alerts = Vec::new();
        for run in &board.runs {
            let Some(end) = &run.end else { continue };
            let grave = end.ended.is_death();
            let reason = end.reason.clone().or_else(|| grave.then(|| format!("after step {}", run.steps())));
            let text = reason.map(|reason| whose(&run.name) + &reason);
            alerts.extend(text.map(|text| Alert {
                cause: Cause::Ending,
                title: end.ended.title(),
                text,
                grave,
                serial: 0,
            }));
        }
        if let Some(run) = board.runs.get(self.focus)
            && let Some(trial) = refusal(run).filter(|_| self.is_training(board))
        {
            let (places, reason) = (list_places(&trial.sites), trial.reason.as_deref().unwrap_or_default());
            let text = format!("{}{} on {places} (press ! to insist): {reason}", whose(&run.name), trial.fix);
            alerts.push(Alert {
                cause: Cause::Refusal,
                title: "REFUSED".to_owned(),
                text,
                grave: false,
                serial: run.diagnosis.fixes.len(),
            });
        }
        let warning = |text| Alert { cause: Cause::Warning, title: "WARNING".to_owned(), text, grave: true, serial: 0 };
        for run in &board.runs {
            alerts.extend(run.warnings.iter().rev().map(|text| warning(whose(&run.name) + text)));
        }
        alerts.extend(board.warnings.iter().rev().cloned().map(warning));
        alerts
    }

    /// Dismisses the alerts, else clears the cursors, the marks, the zoom and the filter, else turns to the first page.
    pub(super) fn dismiss(&mut self, board: &Board) {
        if !self.alerts(board).is_empty() {
            self.dismissed = self.all_alerts(board).iter().map(Alert::id).collect();
        } else if self.timeline != Timeline::default() || self.moment.is_some() || !self.listing.filter.is_empty() {
            (self.timeline, self.moment, self.listing.filter) = Default::default();
        } else {
            self.selection.take_if(|selection| selection.fixed.is_empty() && self.page.is_none());
            self.page = None;
        }
    }

    /// The alerts that the user has not dismissed.
    pub(crate) fn alerts(&self, board: &Board) -> Vec<Alert> {
        let mut alerts = self.all_alerts(board);
        alerts.retain(|alert| !self.dismissed.contains(&alert.id()));
        alerts
    }
}
