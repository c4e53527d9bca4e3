//! Takes the viewer's commands, and holds training while it is paused.

use std::time::{Duration, Instant};

use flume::{Receiver, RecvTimeoutError};
use leaktop_protocol::command::{Command, CommandId, FixKind, FixPlan};
use leaktop_protocol::event::Event;
use leaktop_protocol::site::Place;

use super::outbox::Outbox;
use crate::system::python;

/// How often a paused step looks whether it should end.
const PAUSE_TICK: Duration = Duration::from_millis(50);

/// What the engine is to do before training goes on.
pub enum Task {
    SwitchFix {
        kind: FixKind,
        places: Vec<Place>,
        on: bool,
        insist: bool,
    },
    Ignore {
        finding: u32,
        on: bool,
    },
    Trace {
        on: bool,
    },
    Plan {
        fixes: Vec<FixPlan>,
        insist: bool,
        ignore: Vec<String>,
    },
    Unfix,
    /// Training is paused, so there is time to send what is waiting.
    Idle,
}

pub struct Inbox {
    commands: Receiver<Command>,
    /// One that has to wait for the step's end, and keeps those behind it waiting.
    put_off: Option<Command>,
    is_paused: bool,
    /// The latest fix command that was taken.
    pub answered: Option<CommandId>,
    pub stop_requested: bool,
    /// When the viewer said that it had sent the user's SIGINT.
    pub interrupted_at: Option<Instant>,
}

impl Inbox {
    pub fn new(commands: Receiver<Command>) -> Self {
        Self { commands, put_off: None, is_paused: false, answered: None, stop_requested: false, interrupted_at: None }
    }

    pub fn has_commands(&self) -> bool {
        self.put_off.is_none() && !self.commands.is_empty()
    }

    pub fn has_put_off(&self) -> bool {
        self.put_off.is_some()
    }

    pub fn pause(&mut self, outbox: &mut Outbox) {
        self.is_paused = true;
        outbox.send(Event::Paused { paused: true });
    }

    /// Gives `None` when training is to go on. A pause is cut short if `is_wanted` says that somebody waits.
    /// A fix that is not `is_timely` is put off, and training goes on to the step's end.
    pub fn next(
        &mut self,
        outbox: &mut Outbox,
        is_wanted: &dyn Fn() -> bool,
        is_timely: &dyn Fn(&[Place]) -> bool,
    ) -> Option<Task> {
        loop {
            let command = match (self.put_off.take(), self.is_paused) {
                (Some(command), _) => command,
                (None, false) => self.commands.try_recv().ok()?,
                (None, true) => match python::unlocked(|| self.commands.recv_timeout(PAUSE_TICK)) {
                    Ok(command) => command,
                    Err(RecvTimeoutError::Timeout) => return (!is_wanted()).then_some(Task::Idle),
                    Err(RecvTimeoutError::Disconnected) => Command::Resume,
                },
            };
            let paused = match command {
                Command::Fix { ref sites, .. } if !is_timely(sites) => {
                    self.put_off = Some(command);
                    return None;
                }
                Command::Fix { id, fix, sites, on, insist } => {
                    self.answered = Some(id);
                    return Some(Task::SwitchFix { kind: fix, places: sites, on, insist });
                }
                Command::Ignore { id, finding, on } => {
                    self.answered = Some(id);
                    return Some(Task::Ignore { finding, on });
                }
                Command::Trace { on } => return Some(Task::Trace { on }),
                Command::Plan { fixes, insist, ignore } => return Some(Task::Plan { fixes, insist, ignore }),
                Command::Unfix => return Some(Task::Unfix),
                Command::StepOnce if self.is_paused => return None,
                Command::Pause | Command::StepOnce => true,
                Command::Resume => false,
                Command::Stop | Command::Interrupt => {
                    self.stop_requested = true;
                    self.interrupted_at = self.interrupted_at.or((command == Command::Interrupt).then(Instant::now));
                    false
                }
            };
            if std::mem::replace(&mut self.is_paused, paused) != paused {
                outbox.send(Event::Paused { paused });
            }
        }
    }
}
