//! The terminal's alternate screen: entering it, painting it and leaving it.
//!
//! `ratatui::Terminal` is not used: it asks stdout, which is captured, and prints when it is dropped after a hang-up.

use std::io::{self, Write};
use std::time::Duration;

use crossterm::cursor::{Hide, Show};
use crossterm::event::Event;
use crossterm::execute;
use crossterm::style::Print;
use crossterm::terminal::{Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcgetwinsize, tcsetattr};

use super::decode::decode;
use super::tty::{Claim, Tty};

/// For a terminal that does not know its size.
const USUAL_SIZE: Rect = Rect::new(0, 0, 80, 24);
/// Far beyond any display; it bounds the memory of a frame.
const MAX_SIDE: u16 = 1_000;

/// Presses and the wheel, in the SGR form. crossterm's own command also asks for every movement, each of which would wake us.
const REPORT_MOUSE: &str = "\x1b[?1000h\x1b[?1006h";
const IGNORE_MOUSE: &str = "\x1b[?1006l\x1b[?1000l";

pub(crate) struct Display {
    tty: Tty,
    /// What is on the screen now.
    painted: Buffer,
}

impl Display {
    pub(crate) fn open() -> io::Result<Self> {
        let mut terminal = Self { tty: Tty::open()?, painted: Buffer::default() };
        terminal.claim()?;
        Ok(terminal)
    }

    /// Takes the terminal if it is not ours, as after `fg`. False in the background, where training goes on unseen.
    pub(crate) fn claim(&mut self) -> io::Result<bool> {
        let claim = self.tty.claim()?;
        if claim == Claim::Taken {
            execute!(self.tty.file(), EnterAlternateScreen, Hide, Print(REPORT_MOUSE))?;
            self.painted = Buffer::default();
        }
        Ok(claim != Claim::Background)
    }

    fn release(&mut self) {
        if self.tty.saved_modes().is_some() {
            // After a resize, tmux would leave what is on the alternate screen behind on the ordinary one.
            let _ = execute!(self.tty.file(), Print(IGNORE_MOUSE), Clear(ClearType::All), LeaveAlternateScreen, Show);
            self.tty.release();
        }
    }

    /// Shows the ordinary screen while `borrow` runs, and then undoes whatever the program did to the modes.
    pub(crate) fn lend(&mut self, borrow: impl FnOnce(&mut Tty)) {
        let Some(ordinary) = self.tty.saved_modes().cloned() else { return };
        // A password prompt in this process has asked for this in place of the echo, which was off already.
        let hides_input = tcgetattr(self.tty.file())
            .is_ok_and(|now| now.local_modes.difference(ordinary.local_modes).contains(LocalModes::ECHONL));
        self.release();
        if hides_input {
            let mut hidden = ordinary.clone();
            hidden.local_modes = hidden.local_modes.difference(LocalModes::ECHO).union(LocalModes::ECHONL);
            let _ = tcsetattr(self.tty.file(), OptionalActions::Now, &hidden);
        }
        borrow(&mut self.tty);
        self.tty.release();
        if !self.tty.is_in_background() {
            let _ = tcsetattr(self.tty.file(), OptionalActions::Now, &ordinary);
        }
    }

    pub(crate) fn suspend(&mut self) {
        self.release();
        self.tty.suspend();
    }

    pub(crate) fn area(&self) -> Rect {
        match tcgetwinsize(self.tty.file()) {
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
        self.tty.file().write_all(&bytes)
    }

    /// Waits for keys and clicks. An error means that the terminal is gone.
    pub(crate) fn events(&self, timeout: Duration) -> io::Result<Vec<Event>> {
        Ok(decode(&self.tty.read(timeout)?))
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.release();
    }
}
