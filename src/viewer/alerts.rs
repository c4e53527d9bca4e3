//! Runs the command of `--on-leak` once for each finding, with the finding on its standard input.

use std::env;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::thread;
use std::time::{Duration, Instant};

use leaktop_protocol::finding::Finding;
use leaktop_view::board::Board;
use leaktop_view::report::{finding_json, is_same_finding};
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawn};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};

/// At the end, commands get this long to finish, since a scheduler may kill whatever the job leaves behind.
const LAST_PATIENCE: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(20);

pub struct Alerts {
    command: String,
    /// It is read once, since the program may change it later while this thread reads.
    environment: Vec<CString>,
    /// The command's output would scribble over the screen.
    is_silent: bool,
    /// Each finding so far as it was first seen, after the index of its run.
    seen: Vec<(usize, Finding)>,
    running: Vec<Pid>,
}

/// A command that trains, or that calls leaktop, must not write to this run's files, but needs the installation.
fn is_inherited(variable: &str) -> bool {
    variable.strip_prefix("LEAKTOP_").is_none_or(|name| ["CACHE", "PYTHON", "RUNTIME_DIR"].contains(&name))
}

impl Alerts {
    pub fn new(command: String, is_silent: bool) -> Self {
        let environment = env::vars_os()
            .filter(|(name, _)| is_inherited(&name.to_string_lossy()))
            .flat_map(|(name, value)| CString::new([name.as_encoded_bytes(), b"=", value.as_encoded_bytes()].concat()))
            .collect();
        Self { command, environment, is_silent, seen: Vec::new(), running: Vec::new() }
    }

    /// The run with this index has a new diagnosis.
    pub fn take_diagnosis(&mut self, board: &Mutex<Board>, run: usize) {
        let news = self.news(&board.lock(), run);
        for json in news {
            match self.start(&json) {
                Ok(pid) => self.running.push(pid),
                Err(error) => board.lock().warnings.push(format!("cannot start the command of --on-leak: {error}")),
            }
        }
    }

    /// A leak that several ranks or lanes share is one finding.
    fn news(&mut self, board: &Board, run: usize) -> Vec<String> {
        let mut news = Vec::new();
        for finding in &board.runs[run].diagnosis.findings {
            if !self.seen.iter().any(|(owner, seen)| *owner == run && seen.id == finding.id) {
                let is_shared = self.seen.iter().any(|(owner, seen)| *owner != run && is_same_finding(seen, finding));
                news.extend((!is_shared).then(|| finding_json(&board.title, &board.runs[run], finding)));
                self.seen.push((run, finding.clone()));
            }
        }
        news
    }

    /// `std::process` would pass on this thread's mask, which blocks every signal.
    fn start(&self, json: &str) -> io::Result<Pid> {
        // Unlike a pipe, a file in memory never makes us wait for a command that does not read it.
        let mut input = File::from(memfd_create("finding", MemfdFlags::CLOEXEC)?);
        input.write_all(json.as_bytes()).and_then(|()| input.rewind())?;
        let nowhere = File::options().write(true).open("/dev/null")?;
        let output = if self.is_silent { nowhere.as_raw_fd() } else { io::stderr().as_raw_fd() };
        let mut streams = PosixSpawnFileActions::init()?;
        [input.as_raw_fd(), output, output]
            .into_iter()
            .zip(0..)
            .try_for_each(|(from, to)| streams.add_dup2(from, to))?;

        let mut attributes = PosixSpawnAttr::init()?;
        attributes.set_sigmask(&SigSet::empty())?;
        attributes.set_sigdefault(&SigSet::from(Signal::SIGPIPE))?;
        attributes.set_flags(PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF)?;

        let words = [c"sh", c"-c", &CString::new(self.command.as_str())?];
        Ok(posix_spawn("/bin/sh", &streams, &attributes, &words, &self.environment)?)
    }

    /// Call it often. The warning does not quote the command, which may hold a token.
    pub fn reap(&mut self, board: &Mutex<Board>) {
        self.running.retain(|&pid| {
            let failure = match waitpid(pid, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::StillAlive) => return true,
                Ok(WaitStatus::Exited(_, code @ 1..)) => format!("exited with code {code}"),
                Ok(WaitStatus::Signaled(_, signal, _)) => format!("was killed by {signal}"),
                _ => return false,
            };
            board.lock().warnings.push(format!("the command of --on-leak {failure}"));
            false
        });
    }

    pub fn finish(mut self, board: &Mutex<Board>) {
        let deadline = Instant::now() + LAST_PATIENCE;
        while !self.running.is_empty() && Instant::now() < deadline {
            thread::sleep(TICK);
            self.reap(board);
        }
        if !self.running.is_empty() {
            board.lock().warnings.push("the command of --on-leak has not finished, and is left running".to_owned());
        }
    }
}
