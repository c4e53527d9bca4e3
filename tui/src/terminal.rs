//! The terminal itself: taking it, painting it, reading its keys and handing it back.
//!
//! `ratatui::Terminal` is not used: it asks stdout, which is captured, and prints when it is dropped after a hang-up.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use crossterm::cursor::{Hide, Show};
use crossterm::event::KeyEvent;
use crossterm::execute;
use crossterm::terminal::{Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Signal, getpgrp, kill_current_process_group};
use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr};

use crate::keyboard;

/// For a terminal that does not know its size.
const USUAL_SIZE: Rect = Rect::new(0, 0, 80, 24);
/// Far beyond any display; it bounds the memory of a frame.
const MAX_SIDE: u16 = 1_000;

pub(crate) struct Terminal {
    tty: File,
    /// The modes to put back. `Some` while the terminal is ours.
    saved: Option<Termios>,
    /// What is on the screen now.
    painted: Buffer,
}

impl Terminal {
    pub(crate) fn open() -> io::Result<Self> {
        let tty = File::options().read(true).write(true).open("/dev/tty").or_else(|error| {
            let (stderr, stdout) = (io::stderr(), io::stdout());
            let fd = [stderr.as_fd(), stdout.as_fd()].into_iter().find(IsTerminal::is_terminal).ok_or(error)?;
            fd.try_clone_to_owned().map(File::from)
        })?;
        let mut terminal = Self { tty, saved: None, painted: Buffer::default() };
        terminal.claim()?;
        Ok(terminal)
    }

    /// Takes the terminal if it is not ours, as after `fg`. False in the background, where training goes on unseen.
    pub(crate) fn claim(&mut self) -> io::Result<bool> {
        if tcgetpgrp(&self.tty).is_ok_and(|foreground| foreground != getpgrp()) {
            return Ok(false);
        }
        let mut modes = tcgetattr(&self.tty)?;
        if self.saved.is_none() || modes.local_modes.contains(LocalModes::ICANON) {
            self.saved.get_or_insert_with(|| modes.clone());
            modes.make_raw();
            tcsetattr(&self.tty, OptionalActions::Now, &modes)?;
            execute!(self.tty, EnterAlternateScreen, Hide)?;
            self.painted = Buffer::default();
        }
        Ok(true)
    }

    fn release(&mut self) {
        if let Some(modes) = self.saved.take() {
            // After a resize, tmux would leave what is on the alternate screen behind on the ordinary one.
            let _ = execute!(self.tty, Clear(ClearType::All), LeaveAlternateScreen, Show);
            let _ = tcsetattr(&self.tty, OptionalActions::Now, &modes);
        }
    }

    /// Does what Ctrl-Z does outside raw mode.
    pub(crate) fn suspend(&mut self) {
        self.release();
        let _ = kill_current_process_group(Signal::TSTP);
        // Another thread may take the signal, and this one must not claim the terminal before the stop.
        thread::sleep(Duration::from_millis(300));
    }

    pub(crate) fn area(&self) -> Rect {
        match tcgetwinsize(&self.tty) {
            Ok(size) if size.ws_col > 0 && size.ws_row > 0 => {
                Rect::new(0, 0, size.ws_col.min(MAX_SIDE), size.ws_row.min(MAX_SIDE))
            }
            _ => USUAL_SIZE,
        }
    }

    /// Whether the window was resized or wiped since the last frame.
    pub(crate) fn needs_paint(&self) -> bool {
        self.painted.area != self.area()
    }

    /// Makes the next frame start from a blank screen.
    pub(crate) fn wipe(&mut self) {
        self.painted = Buffer::default();
    }

    /// Sends the cells that differ from the last frame, in one write.
    pub(crate) fn paint(&mut self, frame: Buffer) -> io::Result<()> {
        let mut bytes = Vec::new();
        if self.painted.area != frame.area {
            execute!(bytes, Clear(ClearType::All))?;
            self.painted = Buffer::empty(frame.area);
        }
        let changes = self.painted.diff(&frame);
        if !changes.is_empty() {
            CrosstermBackend::new(&mut bytes).draw(changes.into_iter())?;
        }
        self.painted = frame;
        self.tty.write_all(&bytes)
    }

    /// Waits for keys. An error means that the terminal is gone.
    pub(crate) fn keys(&self, timeout: Duration) -> io::Result<Vec<KeyEvent>> {
        let mut bytes = [0; 4096];
        let read = match poll(&mut [PollFd::new(&self.tty, PollFlags::IN)], Timespec::try_from(timeout).ok().as_ref()) {
            Ok(0) => return Ok(Vec::new()),
            ready => ready.and_then(|_| rustix::io::read(&self.tty, &mut bytes)),
        };
        match read {
            Ok(0) => Err(Errno::IO.into()),
            Ok(length) => Ok(keyboard::decode(&bytes[..length])),
            Err(Errno::INTR | Errno::AGAIN) => Ok(Vec::new()),
            Err(error) => Err(error.into()),
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.release();
    }
}
