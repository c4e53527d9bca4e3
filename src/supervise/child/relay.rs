//! Carries the children's own output: to the pane while the screen is up, and then to where it was going.

use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use flume::{Receiver, RecvTimeoutError, Sender};
use leaktop_tui::{Output, Stream};
use parking_lot::Mutex;

use super::pty::Pty;
use crate::error::Error;
use crate::stderr::write_to;
use crate::threads::{Never, spawn};

/// A process that a child has left behind may keep its output open for ever.
const LAST_PATIENCE: Duration = Duration::from_secs(2);
/// A lane's longer line is passed on in pieces.
const LONGEST_LINE: usize = 1 << 16;

/// A shell that keeps the program's terminal open, since a program whose output breaks dies. If the viewer dies, it
/// copies that output to the real terminal, and answers any prompt with the end of input.
///
/// Its stdin gets a line when the screen closes, and ends with the viewer. Its stderr is our end of that terminal.
const STANDBY: &str = r#"trap '' HUP INT TERM TTOU USR1 USR2 ALRM XCPU; exec 3<&2 2>/dev/null
read -r _ || (printf '\033[?1006l\033[?1000l\033[?1049l\033[?25hleaktop: the viewer has died; training goes on\r\n')
read -r _; while sleep 1 && printf '\004' >&3; do :; done >/dev/null &
cat <&3 || cat <&3 >/dev/null; kill -9 0"#;

/// The same for one stream of a lane, which a background upload may go on writing to after the viewer has ended.
///
/// Its stdin ends with the viewer, and its stderr is our end of the lane's pipe.
const LANE_STANDBY: &str = r#"trap '' HUP INT TERM TTOU USR1 USR2 ALRM XCPU; exec 3<&2 2>/dev/null
read -r _; cat <&3 || cat <&3 >/dev/null"#;

/// Where the output goes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    /// To the pane. What is meant for the terminal is held until the screen is away.
    Pane,
    /// To the pane and to its destination, while the user answers a prompt.
    Both,
    Destination,
}

/// The far end of the relay. Clones share it.
#[derive(Clone)]
pub struct Outlet {
    output: Output,
    route: Arc<Mutex<Route>>,
}

impl Outlet {
    fn deliver(&self, stream: Stream, bytes: &[u8]) {
        let real = if stream == Stream::Stdout { rustix::stdio::stdout() } else { rustix::stdio::stderr() };
        let route = self.route.lock();
        match *route {
            Route::Pane if real.is_terminal() => self.output.push(stream, bytes),
            Route::Pane | Route::Both => {
                self.output.show(stream, bytes);
                write_to(real, bytes);
            }
            Route::Destination => write_to(real, bytes),
        }
        // A flood must not keep the screen from closing.
        parking_lot::MutexGuard::unlock_fair(route);
    }

    fn open(&self, to: Route) {
        let mut route = self.route.lock();
        *route = to;
        self.output.give_back();
    }

    /// Gives back what has been held, and lets the output through while `work` runs. The screen must be away.
    pub fn let_through(&self, work: impl FnOnce()) {
        self.open(Route::Both);
        work();
        *self.route.lock() = Route::Pane;
    }
}

pub struct Relay {
    pub outlet: Outlet,
    carrying: (Sender<Never>, Receiver<Never>),
    standby: Option<Child>,
    lane_standbys: Vec<Child>,
}

impl Relay {
    pub fn new(output: Output, is_screen_up: bool) -> Self {
        let route = Arc::new(Mutex::new(if is_screen_up { Route::Pane } else { Route::Destination }));
        Self { outlet: Outlet { output, route }, carrying: flume::bounded(0), standby: None, lane_standbys: Vec::new() }
    }

    /// Gives a program a terminal of its own in place of ours, so that it buffers, draws and asks as it would on ours.
    pub fn lend_terminal(&mut self, command: &mut Command) -> Result<Pty, Error> {
        let mut lend = || -> io::Result<_> {
            let (pty, theirs) = Pty::open()?;
            if io::stdin().is_terminal() {
                command.stdin(theirs.try_clone()?);
            }
            if io::stdout().is_terminal() {
                command.stdout(theirs.try_clone()?);
            }
            command.stderr(theirs);
            let mut standby = Command::new("/bin/sh");
            standby.args(["-c", STANDBY]).stdin(Stdio::piped()).stdout(io::stderr()).stderr(pty.ours.try_clone()?);
            self.standby = standby.process_group(0).spawn().ok();
            Ok((pty.ours.try_clone()?, pty))
        };
        let (printed, pty) =
            lend().map_err(Error::cannot("open a terminal for the program (--headless needs none)"))?;
        self.carry(printed, |outlet, bytes| outlet.deliver(Stream::Stderr, bytes))?;
        Ok(pty)
    }

    /// Puts a lane's name before each of its lines.
    pub fn label(&mut self, command: &mut Command, name: &str) -> Result<(), Error> {
        command.stdin(Stdio::null()).env("PYTHONUNBUFFERED", "1");
        for stream in [Stream::Stdout, Stream::Stderr] {
            let (reader, writer) = io::pipe().map_err(Error::cannot("open a pipe"))?;
            let mut standby = Command::new("/bin/sh");
            if stream == Stream::Stdout {
                command.stdout(writer);
            } else {
                command.stderr(writer);
                standby.stdout(io::stderr());
            }
            standby.args(["-c", LANE_STANDBY]).stdin(Stdio::piped()).process_group(0);
            self.lane_standbys.extend(reader.try_clone().and_then(|reader| standby.stderr(reader).spawn()));
            let mut lines = Labeller { label: format!("[{name}] "), line: Vec::new() };
            self.carry(reader, move |outlet, bytes| outlet.deliver(stream, &lines.feed(bytes)))?;
        }
        Ok(())
    }

    /// `take` gets each piece, and an empty one at the end.
    fn carry(
        &self,
        mut source: impl Read + Send + 'static,
        mut take: impl FnMut(&Outlet, &[u8]) + Send + 'static,
    ) -> Result<(), Error> {
        let (outlet, carrying) = (self.outlet.clone(), self.carrying.0.clone());
        let carry = move || {
            let (_carrying, mut buffer) = (carrying, vec![0; 1 << 16]);
            loop {
                match source.read(&mut buffer) {
                    Ok(length @ 1..) => take(&outlet, &buffer[..length]),
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    _ => return take(&outlet, &[]),
                }
            }
        };
        spawn("output", carry).map(drop)
    }

    /// The screen has closed: gives back what it held, and lets the rest through.
    pub fn release(&mut self) {
        let _ = self.standby.as_mut().and_then(|standby| standby.stdin.as_mut()).map(|stdin| stdin.write_all(b"\n"));
        self.outlet.open(Route::Destination);
    }

    /// Waits for the last output of children that have ended.
    pub fn finish(self) {
        let (carrying, carried) = self.carrying;
        drop(carrying);
        let is_complete = matches!(carried.recv_timeout(LAST_PATIENCE), Err(RecvTimeoutError::Disconnected));
        for mut standby in self.standby.into_iter().chain(self.lane_standbys).filter(|_| is_complete) {
            let _ = standby.kill().and_then(|()| standby.wait());
        }
    }
}

/// Keeps the lines of several lanes whole. Of a progress bar that redraws its line, the last state is kept.
struct Labeller {
    label: String,
    line: Vec<u8>,
}

impl Labeller {
    /// The lines that `bytes` complete. No bytes is the end, which completes the last.
    fn feed(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut lines = Vec::new();
        let bytes = if bytes.is_empty() && !self.line.is_empty() { b"\n" } else { bytes };
        for &byte in bytes {
            if byte != b'\n' {
                if self.line.last() == Some(&b'\r') {
                    self.line.clear();
                }
                self.line.push(byte);
            }
            if byte == b'\n' || self.line.len() >= LONGEST_LINE {
                lines.extend(self.label.bytes().chain(self.line.drain(..)).chain(*b"\n"));
            }
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_stay_whole_and_a_progress_bar_leaves_its_last_state() {
        let mut lines = Labeller { label: "[a] ".into(), line: Vec::new() };
        let pieces: [&[u8]; 4] = [b"one\r\ntw", b"o\n\r 10%\r100%\n", b"\xffend", b""];
        assert_eq!(pieces.map(|piece| lines.feed(piece)).concat(), b"[a] one\r\n[a] two\n[a] 100%\n[a] \xffend\n");
    }
}
