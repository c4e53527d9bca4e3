//! Shows a board that another thread fills: on the screen, then or instead as a log.

mod hub;
mod log;
mod reports;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use flume::{Receiver, RecvTimeoutError, Sender};
use leaktop_protocol::command::Command;
use leaktop_protocol::text::printable;
use leaktop_tui::{Exit, Mode, Output, Screen, View};
use leaktop_view::board::Board;
use leaktop_view::report::words;
use parking_lot::Mutex;
use rustix::process::getpgrp;
use rustix::termios::tcgetpgrp;

pub use self::hub::Hub;
use self::log::Log;
pub use self::reports::Reports;
use crate::Error;
use crate::options::{Showing, variable};

/// How often the log looks for news.
const LOG_TICK: Duration = Duration::from_millis(200);

/// Never sent: the channel's closing is the message.
pub enum Never {}

/// The showing side of a board.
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
    /// Also gives what the filling thread holds until it is done, or dies.
    pub fn new(board: Board) -> (Self, Sender<Never>) {
        let (filling, filled) = flume::bounded(0);
        let board = Arc::new(Mutex::new(board));
        (Self { board, output: Output::default(), interrupt: Arc::default(), filled }, filling)
    }

    /// Takes the terminal, if there is one for us and the user wants it.
    pub fn open_screen(&self, showing: &Showing) -> Option<Screen> {
        let is_in_background = tcgetpgrp(io::stderr()).is_ok_and(|foreground| foreground != getpgrp());
        let is_dumb = variable("TERM").is_some_and(|term| term == "dumb");
        if showing.headless || !io::stderr().is_terminal() || is_in_background || is_dumb {
            return None;
        }
        Screen::open().inspect_err(|error| self.lose_screen(error)).ok()
    }

    fn lose_screen(&self, why: impl std::fmt::Display) {
        self.board.lock().warnings.push(format!("the screen failed ({why}), so the log takes its place"));
    }

    /// Runs the screen until it closes, and restores the terminal.
    pub fn show(&self, mut screen: Screen, mode: Mode, send: impl Fn(usize, Command) + Send + 'static) -> Exit {
        let Self { board, output, interrupt, .. } = self.clone();
        let view = View { mode, board, output, send: Box::new(send), interrupt };
        let exit = catch_unwind(AssertUnwindSafe(|| screen.run(view)));
        let exit = exit.unwrap_or_else(|_| Err(io::Error::other("it panicked, which is a bug in leaktop")));
        exit.inspect_err(|error| self.lose_screen(error)).unwrap_or(Exit::Interrupted)
    }

    /// Logs until the board is complete. Then it calls `before_summary`, and sums up.
    pub fn log(&self, before_summary: impl FnOnce()) {
        let mut log = Log::new();
        while matches!(self.filled.recv_timeout(LOG_TICK), Err(RecvTimeoutError::Timeout)) {
            let news = log.news(&self.board.lock());
            news.iter().for_each(say);
        }
        before_summary();
        let (warnings, summary) = {
            let board = self.board.lock();
            (log.warnings(&board), words::summary(&board))
        };
        warnings.iter().for_each(say);
        write_to(io::stderr(), format!("leaktop: {}\n", summary.join("\n")).as_bytes());
    }
}

/// One line of ours on stderr.
pub fn say(text: impl AsRef<str>) {
    write_to(io::stderr(), format!("leaktop: {}\n", printable(text.as_ref())).as_bytes());
}

/// Goes past Rust's lock on the stream, which a fork could inherit held. A stream that has closed is no error.
pub fn write_to(stream: impl AsFd, bytes: &[u8]) {
    let _ = stream.as_fd().try_clone_to_owned().and_then(|fd| File::from(fd).write_all(bytes));
}

/// Starts a named thread.
pub fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>, Error> {
    thread::Builder::new().name(format!("leaktop-{name}")).spawn(work).map_err(Error::cannot("start a thread"))
}

/// Waits for a thread whose work can fail.
pub fn join<T>(thread: JoinHandle<Result<T, Error>>) -> Result<T, Error> {
    thread.join().unwrap_or_else(|_| Err(Error::System("the viewer panicked, which is a bug in leaktop".to_owned())))
}
