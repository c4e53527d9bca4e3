//! Shows a board that another thread fills: on the screen, then or instead as a log.

use std::io;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use flume::{Receiver, RecvTimeoutError, Sender};
use leaktop_protocol::command::Command;
use leaktop_tui::{Exit, Mode, Output, Prompts, Screen, ScreenInputs};
use leaktop_view::board::Board;
use leaktop_view::report::words;
use parking_lot::Mutex;

use super::log::Log;
use crate::options::Showing;
use crate::stderr::{fresh_line, prefixed, write_to};
use crate::threads::Never;

/// How often the log looks for news.
const LOG_TICK: Duration = Duration::from_millis(200);

/// How far training has got.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// The steps of all runs together.
    pub steps: u64,
    pub is_paused: bool,
    pub is_done: bool,
}

/// Shows a board.
#[derive(Clone)]
pub struct Viewer {
    pub board: Arc<Mutex<Board>>,
    /// The program's own output, while the screen is up.
    pub output: Output,
    /// Set it to close the screen.
    pub interrupt: Arc<AtomicBool>,
    filled: Receiver<Never>,
}

impl Viewer {
    /// Also gives a sender for the thread that fills the board. Dropping it, even by a panic, ends the log.
    pub fn new(board: Board) -> (Self, Sender<Never>) {
        let (filling, filled) = flume::bounded(0);
        let board = Arc::new(Mutex::new(board));
        (Self { board, output: Output::default(), interrupt: Arc::default(), filled }, filling)
    }

    pub fn progress(&self) -> Progress {
        let board = self.board.lock();
        let is_paused = board.runs.iter().any(|run| run.paused);
        Progress { steps: board.total_steps(), is_paused, is_done: board.done }
    }

    /// Takes the terminal, if there is one for us and the user wants it.
    pub fn open_screen(&self, showing: &Showing) -> Option<Screen> {
        if !showing.has_terminal() {
            return None;
        }
        Screen::open().inspect_err(|error| self.lose_screen(error)).ok()
    }

    fn lose_screen(&self, why: impl std::fmt::Display) {
        self.board.lock().warnings.push(format!("the screen failed ({why}), so the log takes its place"));
    }

    /// Runs the screen until it closes, and restores the terminal.
    pub fn show(
        &self,
        mut screen: Screen,
        mode: Mode,
        prompts: Option<&mut dyn Prompts>,
        send: impl Fn(usize, Command) + Send + 'static,
    ) -> Exit {
        let Self { board, output, interrupt, .. } = self.clone();
        let inputs = ScreenInputs { mode, board, output, send: Box::new(send), interrupt };
        let exit = catch_unwind(AssertUnwindSafe(|| screen.run(inputs, prompts)));
        let exit = exit.unwrap_or_else(|_| Err(io::Error::other("it panicked, which is a bug in leaktop")));
        exit.inspect_err(|error| self.lose_screen(error)).unwrap_or(Exit::Interrupted)
    }

    /// Waits until the board is complete.
    pub fn await_end(&self) {
        let _ = self.filled.recv();
    }

    /// The same, but for no longer than this. Gives whether it is.
    pub fn has_ended_within(&self, time: Duration) -> bool {
        !matches!(self.filled.recv_timeout(time), Err(RecvTimeoutError::Timeout))
    }

    /// Logs until the board is complete. Then it calls `before_summary`, and sums up.
    pub fn log(&self, mode: Mode, before_summary: impl FnOnce()) {
        let write = |text: String| {
            // Only the user's own program writes to stderr without us.
            let start = if mode == Mode::Attached { fresh_line(io::stderr().as_fd()) } else { String::new() };
            write_to(io::stderr(), (start + &text).as_bytes());
        };
        let mut log = Log::new();
        while !self.has_ended_within(LOG_TICK) {
            let news = log.news(&self.board.lock());
            if !news.is_empty() {
                write(prefixed(&news));
            }
        }
        before_summary();
        let (warnings, summary) = {
            let board = self.board.lock();
            (log.warnings(&board), words::summary(&board))
        };
        write(format!("{}leaktop: {}\n", prefixed(&warnings), summary.join("\n")));
    }
}
