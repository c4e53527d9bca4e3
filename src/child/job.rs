//! One child of the viewer: the program of `run`, or a lane of `compare`.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus};

use leaktop_protocol::event::{End, Ending, Event};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGTERM};
use signal_hook::low_level::signal_name;

use crate::Error;
use crate::options::SOCKET;

enum Stage {
    Waiting(Box<Command>),
    Running(Child),
    /// It has exited, or could not start. Its last events may still be on their way.
    Exited(io::Result<ExitStatus>),
    /// It was never started.
    Cancelled,
}

pub struct Job {
    stage: Stage,
    listener: UnixListener,
    pid: Option<Pid>,
    /// Whether it leads a process group, which the terminal's signals do not reach.
    pub has_own_group: bool,
    /// The runs of its processes, each with the process's id.
    pub runs: Vec<(usize, u32)>,
    /// The events of a process that ended without a step, to show if no other has any.
    pub stepless: Vec<Event>,
    pub is_concluded: bool,
}

impl Job {
    pub fn new(mut command: Command, socket: &Path, has_own_group: bool) -> Result<Self, Error> {
        let listener =
            UnixListener::bind(socket).and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
        let listener = listener.map_err(Error::cannot("open a socket for the program (TMPDIR chooses where)"))?;
        command.env(SOCKET, socket);
        if has_own_group {
            command.process_group(0);
        }
        let (stage, runs, stepless) = (Stage::Waiting(Box::new(command)), Vec::new(), Vec::new());
        Ok(Self { stage, listener, pid: None, has_own_group, runs, stepless, is_concluded: false })
    }

    /// Starts it, if it is waiting.
    pub fn start(&mut self) {
        if let Stage::Waiting(command) = &mut self.stage {
            let child = command.spawn();
            self.pid = child.as_ref().ok().map(Pid::from_child);
            self.stage = child.map_or_else(|error| Stage::Exited(Err(error)), Stage::Running);
        }
    }

    pub fn cancel(&mut self) {
        if matches!(self.stage, Stage::Waiting(_)) {
            self.stage = Stage::Cancelled;
        }
    }

    pub fn accept(&self) -> Option<UnixStream> {
        self.listener.accept().ok().map(|(socket, _)| socket)
    }

    pub fn is_process(&self, pid: u32) -> bool {
        self.pid.is_some_and(|own| own.as_raw_nonzero().get().cast_unsigned() == pid)
    }

    /// Whether it has exited since the last call.
    pub fn reap(&mut self) -> bool {
        let Stage::Running(child) = &mut self.stage else { return false };
        let Some(status) = child.try_wait().transpose() else { return false };
        self.stage = Stage::Exited(status);
        true
    }

    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Exited(_) | Stage::Cancelled)
    }

    pub fn signal(&self, signal: Signal) {
        if let (Stage::Running(_), Some(pid)) = (&self.stage, self.pid) {
            let _ = if self.has_own_group { kill_process_group(pid, signal) } else { kill_process(pid, signal) };
        }
    }

    /// Kills what it has left behind in its group. Call it as soon as it has exited.
    pub fn sweep(&self) {
        let _ = self.pid.filter(|_| self.has_own_group).map(|pid| kill_process_group(pid, Signal::KILL));
    }

    /// Its exit code as a shell would give it.
    pub fn code(&self) -> i32 {
        match &self.stage {
            Stage::Exited(Ok(status)) => status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1),
            _ => 1,
        }
    }

    /// How it ended, for a process that did not say so itself.
    pub fn end(&self) -> End {
        let end = |ended, reason: String| End { ended, reason: Some(reason) };
        let status = match &self.stage {
            Stage::Exited(Ok(status)) => status,
            Stage::Exited(Err(error)) => return end(Ending::Failed, format!("it could not be started: {error}")),
            _ => return end(Ending::Stopped, "it was not started".to_owned()),
        };
        let Some(signal) = status.signal() else {
            let failure = end(Ending::Failed, format!("it exited with code {}", self.code()));
            return if status.success() { End::default() } else { failure };
        };
        let by = format!("by {}", signal_name(signal).unwrap_or("a signal"));
        match signal {
            SIGHUP | SIGINT | SIGTERM => end(Ending::Stopped, by),
            SIGKILL => end(Ending::Killed, by + ", which the kernel or a scheduler sends when host memory runs out"),
            _ => end(Ending::Killed, by),
        }
    }
}
