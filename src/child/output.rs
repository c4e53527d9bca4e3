//! Carries the children's own output: to the pane while the screen is up, and then to where it was going.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use flume::{Receiver, RecvTimeoutError, Sender};
use leaktop_tui::{Output, Stream};
use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes};

use crate::Error;
use crate::viewer::{Never, spawn, write_to};

/// A process that a child has left behind may keep its output open for ever.
const LAST_PATIENCE: Duration = Duration::from_secs(2);
/// A lane's longer line is passed on in pieces.
const LONGEST_LINE: usize = 1 << 16;

/// Holds the program's terminal open, and takes over its output if the viewer dies, since a program whose output
/// breaks dies too. Its stdin is a line when the screen closes and then the viewer's end; its stderr is that terminal.
const HEIR: &str = r#"trap '' HUP INT TERM TTOU; exec 3<&2 2>/dev/null
read -r _ || (printf '\033[?1049l\033[?25hleaktop: the viewer has died; training goes on\r\n')
read -r _; cat <&3 || cat <&3 >/dev/null"#;

#[derive(Clone)]
struct Outlet {
    output: Output,
    is_screen_up: Arc<Mutex<bool>>,
}

impl Outlet {
    fn deliver(&self, stream: Stream, bytes: &[u8]) {
        let real = if stream == Stream::Stdout { rustix::stdio::stdout() } else { rustix::stdio::stderr() };
        let is_screen_up = self.is_screen_up.lock();
        match *is_screen_up {
            true if real.is_terminal() => self.output.push(stream, bytes),
            true => {
                self.output.show(stream, bytes);
                write_to(real, bytes);
            }
            false => write_to(real, bytes),
        }
        // A flood must not keep the screen from closing.
        parking_lot::MutexGuard::unlock_fair(is_screen_up);
    }
}

pub struct Relay {
    outlet: Outlet,
    carrying: (Sender<Never>, Receiver<Never>),
    heir: Option<Child>,
}

impl Relay {
    pub fn new(output: Output, is_screen_up: bool) -> Self {
        let outlet = Outlet { output, is_screen_up: Arc::new(Mutex::new(is_screen_up)) };
        Self { outlet, carrying: flume::bounded(0), heir: None }
    }

    /// Gives a program a terminal of its own in place of ours, so that it buffers and draws as it would on ours.
    pub fn lend_terminal(&mut self, command: &mut Command) -> Result<(), Error> {
        let mut lend = || -> io::Result<OwnedFd> {
            let (ours, theirs) = open_terminal()?;
            if io::stdin().is_terminal() {
                command.stdin(Stdio::null());
            }
            if io::stdout().is_terminal() {
                command.stdout(theirs.try_clone()?);
            }
            command.stderr(theirs);
            let mut heir = Command::new("/bin/sh");
            heir.args(["-c", HEIR]).stdin(Stdio::piped()).stdout(io::stderr()).stderr(ours.try_clone()?);
            self.heir = heir.process_group(0).spawn().ok();
            Ok(ours)
        };
        let ours = lend().map_err(Error::cannot("open a terminal for the program (--headless needs none)"))?;
        self.carry(File::from(ours), |outlet, bytes| outlet.deliver(Stream::Stderr, bytes))
    }

    /// Puts a lane's name before each of its lines.
    pub fn label(&self, command: &mut Command, name: &str) -> Result<(), Error> {
        command.stdin(Stdio::null()).env("PYTHONUNBUFFERED", "1");
        for stream in [Stream::Stdout, Stream::Stderr] {
            let (reader, writer) = io::pipe().map_err(Error::cannot("open a pipe"))?;
            if stream == Stream::Stdout {
                command.stdout(writer)
            } else {
                command.stderr(writer)
            };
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
        let mut is_screen_up = self.outlet.is_screen_up.lock();
        *is_screen_up = false;
        let _ = self.heir.as_mut().and_then(|heir| heir.stdin.as_mut()).map(|lifeline| lifeline.write_all(b"\n"));
        self.outlet.output.give_back();
    }

    /// Waits for the last output of children that have ended.
    pub fn finish(self) {
        let (carrying, carried) = self.carrying;
        drop(carrying);
        let is_complete = matches!(carried.recv_timeout(LAST_PATIENCE), Err(RecvTimeoutError::Disconnected));
        if let Some(mut heir) = self.heir.filter(|_| is_complete) {
            let _ = heir.kill().and_then(|()| heir.wait());
        }
    }
}

/// Our end and the program's, the size of the real terminal, and passing bytes unchanged.
fn open_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    pty::grantpt(&ours)?;
    pty::unlockpt(&ours)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let theirs = rustix::fs::open(pty::ptsname(&ours, Vec::new())?, flags, Mode::empty())?;
    let mut modes = termios::tcgetattr(&theirs)?;
    modes.output_modes.remove(OutputModes::OPOST);
    termios::tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    termios::tcsetwinsize(&theirs, termios::tcgetwinsize(io::stderr())?)?;
    Ok((ours, theirs))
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
