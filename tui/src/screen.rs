//! The loop that joins the terminal to the state.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use leaktop_telemetry::board::Board;
use leaktop_telemetry::command::Command;
use parking_lot::Mutex;

use crate::output::Output;
use crate::terminal::Terminal;

/// What is being watched, which decides the keys and what quitting means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// A built-in scenario: `q` quits at once.
    Demo,
    /// The user's own training: `q` asks whether it stops or goes on.
    Attached,
    /// The lanes of a comparison.
    Compare,
    /// A recording.
    Replay {
        /// Whether it is still being written.
        follow: bool,
    },
}

/// Why the screen closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The user wants training to end.
    StopTraining,
    /// The user wants training to go on, or there is none to stop.
    LeaveRunning,
    /// The interrupt flag was set, or the terminal is gone.
    Interrupted,
}

/// What the screen shows, and how it reaches training.
pub struct View {
    /// What is being watched.
    pub mode: Mode,
    /// Filled by another thread.
    pub board: Arc<Mutex<Board>>,
    /// The program's own output.
    pub output: Output,
    /// Sends a command to the run with this index. It is never called under the board's lock.
    pub send: Box<dyn Fn(usize, Command) + Send>,
    /// Set it to close the screen.
    pub interrupt: Arc<AtomicBool>,
}

/// The terminal in raw mode, on its alternate screen. Dropping it restores the terminal.
pub struct Screen {
    terminal: Terminal,
}

impl Screen {
    /// Takes the terminal. Call it before [`Capture::start`](crate::Capture::start).
    pub fn open() -> io::Result<Self> {
        Ok(Self { terminal: Terminal::open()? })
    }

    /// Shows the board until the user quits, also after training has ended.
    pub fn run(&mut self, view: View) -> io::Result<Exit> {
        while !view.interrupt.load(Ordering::Relaxed) {
            if !self.terminal.keys(Duration::from_millis(100))?.is_empty() {
                return Ok(Exit::StopTraining);
            }
        }
        Ok(Exit::Interrupted)
    }
}
