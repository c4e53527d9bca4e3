//! What the user has asked of training, from the key press until training confirms it.

use leaktop_protocol::command::{Command, FixKind};
use leaktop_protocol::finding::{Outcome, Trial};
use leaktop_protocol::site::Place;
use leaktop_view::board::Board;
use leaktop_view::run::Run;

/// Where one fix stands.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Switch {
    pub(crate) fix: FixKind,
    pub(crate) sites: Vec<Place>,
    pub(crate) on: bool,
    /// Training has not confirmed it yet.
    pub(crate) requested: bool,
}

impl Switch {
    pub(crate) fn confirmed(trial: &Trial) -> Self {
        Self { fix: trial.fix, sites: trial.sites.clone(), on: true, requested: false }
    }

    pub(crate) fn state(&self) -> &'static str {
        match (self.requested, self.on) {
            (true, true) => "requested",
            (true, false) => "off requested",
            (false, _) => "ON",
        }
    }

    pub(crate) fn label(&self) -> String {
        format!("{} {}", self.fix, self.state())
    }
}

struct Pending {
    run: usize,
    switch: Switch,
    /// The run's last trial when the request was made. A refusal is a later one.
    last_trial: Option<Trial>,
}

impl Pending {
    fn is_answered(&self, run: &Run) -> bool {
        let Switch { fix, sites, on, .. } = &self.switch;
        let is_on = run.diagnosis.fixes.iter().any(|trial| trial.is_on() && trial.fix == *fix && trial.sites == *sites);
        let refused = refusal(run).is_some_and(|trial| trial.fix == *fix && Some(trial) != self.last_trial.as_ref());
        run.end.is_some() || is_on == *on || refused
    }
}

/// The run's last trial, if it was refused.
pub(crate) fn refusal(run: &Run) -> Option<&Trial> {
    run.diagnosis.fixes.last().filter(|trial| trial.outcome == Outcome::Refused)
}

/// The runs that can take a command, with their indices.
pub(crate) fn training(board: &Board) -> impl Iterator<Item = (usize, &Run)> {
    board.runs.iter().enumerate().filter(|(_, run)| !board.done && run.events() > 0 && run.end.is_none())
}

#[derive(Default)]
pub(crate) struct Requests {
    /// Commands not yet sent, each with its run.
    pub(crate) outbox: Vec<(usize, Command)>,
    pending: Vec<Pending>,
    /// Whether the user wants training held, until every run agrees.
    pub(crate) pause: Option<bool>,
}

impl Requests {
    /// Forgets the requests that training has answered.
    pub(crate) fn settle(&mut self, board: &Board) {
        let waits = |pending: &Pending| board.runs.get(pending.run).is_some_and(|run| !pending.is_answered(run));
        self.pending.retain(|pending| !board.done && waits(pending));
        self.pause.take_if(|&mut wanted| training(board).all(|(_, run)| run.paused == wanted));
    }

    /// The fixes of a run that are on or on their way, on or off.
    pub(crate) fn switches(&self, index: usize, run: &Run) -> Vec<Switch> {
        let pending = self.pending.iter().filter(|pending| pending.run == index);
        let mut switches: Vec<_> = pending.map(|pending| pending.switch.clone()).collect();
        for trial in run.diagnosis.fixes.iter().filter(|trial| trial.is_on()) {
            if !switches.iter().any(|switch| switch.fix == trial.fix && switch.sites == trial.sites) {
                switches.push(Switch::confirmed(trial));
            }
        }
        switches
    }

    pub(crate) fn switch(&mut self, index: usize, run: &Run, switch: Switch, insist: bool) {
        let Switch { fix, sites, on, .. } = switch.clone();
        self.pending.retain(|old| (old.run, old.switch.fix, &old.switch.sites) != (index, fix, &sites));
        self.pending.push(Pending { run: index, switch, last_trial: run.diagnosis.fixes.last().cloned() });
        self.outbox.push((index, Command::Fix { id: 0, fix, sites, on, insist }));
    }

    /// Pauses or resumes every run, since a rank that is held alone would only hold the others in a collective.
    pub(crate) fn pause_or_resume(&mut self, board: &Board) {
        let pause = !self.pause.unwrap_or_else(|| training(board).any(|(_, run)| run.paused));
        self.pause = Some(pause);
        self.tell_all(board, &if pause { Command::Pause } else { Command::Resume });
    }

    pub(crate) fn step_once(&mut self, board: &Board) {
        self.pause = Some(true);
        self.tell_all(board, &Command::StepOnce);
    }

    fn tell_all(&mut self, board: &Board, command: &Command) {
        self.outbox.extend(training(board).map(|(index, _)| (index, command.clone())));
    }
}
