//! What the user has asked of training, from the key press until training confirms it.

use leaktop_protocol::command::{Command, CommandId, FixKind};
use leaktop_protocol::finding::{Outcome, Trial};
use leaktop_protocol::site::Place;
use leaktop_view::board::Board;
use leaktop_view::run::Run;

/// Where one fix stands.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FixState {
    pub(crate) fix: FixKind,
    pub(crate) sites: Vec<Place>,
    pub(crate) on: bool,
    /// Training has not confirmed it yet.
    pub(crate) requested: bool,
}

impl FixState {
    pub(crate) fn confirmed(trial: &Trial) -> Self {
        Self { fix: trial.fix, sites: trial.sites.clone(), on: true, requested: false }
    }

    pub(crate) fn words(&self) -> &'static str {
        match (self.requested, self.on) {
            (true, true) => "requested",
            (true, false) => "off requested",
            (false, _) => "ON",
        }
    }

    pub(crate) fn label(&self) -> String {
        format!("{} {}", self.fix, self.words())
    }
}

/// A fix that has been asked for, and that training has yet to answer.
struct Pending {
    id: CommandId,
    run: usize,
    state: FixState,
}

/// The same for the mark of intended growth.
struct PendingMark {
    id: CommandId,
    run: usize,
    finding: u32,
    on: bool,
}

fn awaits(board: &Board, run: usize, id: CommandId) -> bool {
    !board.done && board.runs.get(run).is_some_and(|run| run.end.is_none() && run.diagnosis.answers < Some(id))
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
    marks: Vec<PendingMark>,
    last_id: CommandId,
    /// Whether this viewer has switched any fix.
    has_switched: bool,
    /// Whether the user wants training held, until every run agrees.
    pub(crate) pause: Option<bool>,
}

impl Requests {
    /// Forgets the requests that training has answered.
    pub(crate) fn settle(&mut self, board: &Board) {
        // Another viewer of the job may have got further.
        self.last_id = board.runs.iter().filter_map(|run| run.diagnosis.answers).fold(self.last_id, u64::max);
        self.pending.retain(|pending| awaits(board, pending.run, pending.id));
        self.marks.retain(|mark| awaits(board, mark.run, mark.id));
        self.pause.take_if(|&mut wanted| training(board).all(|(_, run)| run.paused == wanted));
    }

    /// The fixes of a run that are on, and those that it has been asked to switch.
    pub(crate) fn fix_states(&self, index: usize, run: &Run) -> Vec<FixState> {
        let pending = self.pending.iter().filter(|pending| pending.run == index);
        let mut fix_states: Vec<_> = pending.map(|pending| pending.state.clone()).collect();
        for trial in run.diagnosis.fixes.iter().filter(|trial| trial.is_on()) {
            if !fix_states.iter().any(|state| state.fix == trial.fix && state.sites == trial.sites) {
                fix_states.push(FixState::confirmed(trial));
            }
        }
        fix_states
    }

    /// The fixes that are on, each with its run, unless this viewer has left them as they were.
    pub(crate) fn own_fixes(&self, board: &Board) -> Vec<(usize, FixState)> {
        let of_run = |(index, run)| self.fix_states(index, run).into_iter().map(move |state| (index, state));
        training(board).flat_map(of_run).filter(|(_, state)| self.has_switched && state.on).collect()
    }

    pub(crate) fn switch_own_fixes_off(&mut self, board: &Board) {
        for (run, state) in self.own_fixes(board) {
            self.ask(run, FixState { on: false, requested: true, ..state }, false);
        }
    }

    /// Asks a run to switch a fix on or off. This replaces an unanswered request for the same fix.
    pub(crate) fn ask(&mut self, run: usize, state: FixState, insist: bool) {
        let FixState { fix, sites, on, .. } = state.clone();
        self.has_switched = true;
        self.last_id += 1;
        self.pending.retain(|old| (old.run, old.state.fix, &old.state.sites) != (run, fix, &sites));
        self.pending.push(Pending { id: self.last_id, run, state });
        self.outbox.push((run, Command::Fix { id: self.last_id, fix, sites, on, insist }));
    }

    /// Asks a run to take a finding's growth as intended, or not to.
    pub(crate) fn ask_intended(&mut self, run: usize, finding: u32, on: bool) {
        self.last_id += 1;
        self.marks.push(PendingMark { id: self.last_id, run, finding, on });
        self.outbox.push((run, Command::Ignore { id: self.last_id, finding, on }));
    }

    /// What was last asked of a finding's mark, while that is unanswered.
    pub(crate) fn intended(&self, run: usize, finding: u32) -> Option<bool> {
        self.marks.iter().rfind(|mark| (mark.run, mark.finding) == (run, finding)).map(|mark| mark.on)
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

    pub(crate) fn tell_all(&mut self, board: &Board, command: &Command) {
        self.outbox.extend(training(board).map(|(index, _)| (index, command.clone())));
    }
}
