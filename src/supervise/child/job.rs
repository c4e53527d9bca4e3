//! One child of the viewer: the program of `run`, or a lane of `compare`.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, OnceLock};
use std::{fs, io};

use leaktop_probe::is_signal_ignored;
use leaktop_protocol::event::{End, Ending};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getpgid, getpgrp, kill_process, kill_process_group, waitid};
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGTERM};
use signal_hook::low_level::signal_name;

use crate::error::Error;
use crate::options::SOCKET;
use crate::transport::socket::Connections;

/// A shell that asks the process group `$1` to end when the shell's input does, which is when the viewer has died.
const GUARD: &str = r#"trap '' HUP INT TERM USR1 USR2 ALRM XCPU; read -r _; kill -TERM "-$1"; kill -CONT "-$1""#;

/// The signal that has stopped a child, while it is stopped.
pub fn stopped_by(child: Pid) -> Option<Signal> {
    let status = waitid(WaitId::Pid(child), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT);
    Signal::from_named_raw(status.ok()??.stopping_signal()?)
}

/// Whether a child is stopped because it has used the terminal from the background.
pub fn is_waiting_for_terminal(child: Pid) -> bool {
    matches!(stopped_by(child), Some(Signal::TTIN | Signal::TTOU))
}

fn start_guard(group: u32) -> io::Result<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", GUARD, "leaktop-guard", &group.to_string()]).env_clear().current_dir("/").process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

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
    /// Set once it has started.
    pub pid: Arc<OnceLock<Pid>>,
    /// Whether it leads a process group, which the terminal's signals do not reach.
    pub has_own_group: bool,
    /// The index of its socket among the connections.
    pub source: usize,
    pub is_concluded: bool,
    /// Whether it means nothing without the viewer, as a lane does. The shell of [`GUARD`] is there while it runs.
    ends_with_viewer: bool,
    guard: Option<Child>,
}

impl Job {
    pub fn new(
        mut command: Command,
        connections: &mut Connections,
        socket: &Path,
        has_own_group: bool,
    ) -> Result<Self, Error> {
        let source = connections.listen(socket)?;
        command.env(SOCKET, socket);
        if has_own_group {
            command.process_group(0);
        }
        let stage = Stage::Waiting(Box::new(command));
        let ends_with_viewer = connections.are_lanes();
        Ok(Self {
            stage,
            pid: Arc::default(),
            has_own_group,
            source,
            is_concluded: false,
            ends_with_viewer,
            guard: None,
        })
    }

    pub fn ending_with_viewer(self) -> Self {
        Self { ends_with_viewer: true, ..self }
    }

    /// Its command, until it starts.
    pub fn command(&self) -> Option<&Command> {
        if let Stage::Waiting(command) = &self.stage { Some(command) } else { None }
    }

    /// Starts it, if it is waiting. It inherits the calling thread's blocked signals.
    pub fn start(&mut self, connections: &mut Connections) {
        if let Stage::Waiting(command) = &mut self.stage {
            let child = command.spawn();
            if let Ok(child) = &child {
                self.pid.get_or_init(|| Pid::from_child(child));
                connections.set_main_pid(self.source, child.id());
                self.guard = self.ends_with_viewer.then(|| start_guard(child.id()).ok()).flatten();
            }
            self.stage = child.map_or_else(|error| Stage::Exited(Err(error)), Stage::Running);
        }
    }

    pub fn cancel(&mut self) {
        if matches!(self.stage, Stage::Waiting(_)) {
            self.stage = Stage::Cancelled;
        }
    }

    pub fn running_pid(&self) -> Option<Pid> {
        self.pid.get().copied().filter(|_| matches!(self.stage, Stage::Running(_)))
    }

    /// Whether it started in our process group and has made one of its own since.
    pub fn has_left_our_group(&self) -> bool {
        !self.has_own_group && self.running_pid().is_some_and(|pid| getpgid(Some(pid)) != Ok(getpgrp()))
    }

    pub fn is_waiting_for_terminal(&self) -> bool {
        self.running_pid().is_some_and(is_waiting_for_terminal)
    }

    /// Whether it ignores SIGINT, as a job that a script has put in the background does.
    pub fn ignores_interrupts(&self) -> bool {
        let ignored = || {
            let status = fs::read_to_string(format!("/proc/{}/status", self.running_pid()?.as_raw_nonzero())).ok()?;
            u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?.trim(), 16).ok()
        };
        ignored().map_or_else(|| is_signal_ignored(SIGINT), |mask| mask & 1 << (SIGINT - 1) != 0)
    }

    /// Whether it has exited since the last call.
    pub fn reap(&mut self) -> bool {
        let Stage::Running(child) = &mut self.stage else { return false };
        let Some(status) = child.try_wait().transpose() else { return false };
        self.stage = Stage::Exited(status);
        let _ = self.guard.take().map(|mut guard| guard.kill().and_then(|()| guard.wait()));
        true
    }

    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Exited(_) | Stage::Cancelled)
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = self.running_pid() {
            let _ = if self.has_own_group { kill_process_group(pid, signal) } else { kill_process(pid, signal) };
        }
    }

    /// If a lane was killed, asks the rest of its group to end, since it could not. Call it as soon as it has exited.
    pub fn end_orphans(&self) {
        if let Some(&pid) =
            self.pid.get().filter(|_| self.ends_with_viewer && self.has_own_group && self.end().ended == Ending::Killed)
        {
            let _ = kill_process_group(pid, Signal::TERM);
        }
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
        let end = |ended, reason: String| End::new(ended, Some(reason));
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
