//! The handle that a tch program holds.

use std::path::PathBuf;
use std::{env, fmt};

use leaktop_probe::Runtime;
use leaktop_protocol::event::End;

use crate::api::report::Report;
use crate::error::Error;
use crate::session::{Session, SessionOptions};

/// Watches every tensor and autograd node of this process, on all threads and devices.
///
/// Share it between threads by reference. In a forked child it does nothing.
///
/// The screen is restored, and the report and recording are completed, however the program ends: by [`finish`],
/// by dropping the monitor, by a panic, by [`std::process::exit`], or by SIGINT, SIGTERM or SIGHUP. A signal that the
/// program handles or ignores itself is left to the program.
///
/// [`finish`]: Self::finish
#[must_use = "watching ends when the monitor is dropped"]
pub struct Monitor {
    session: Session,
}

impl Monitor {
    /// Starts watching, with the live screen on a terminal and a log on stderr elsewhere.
    ///
    /// Under `leaktop run` or `leaktop compare`, that command does the showing.
    ///
    /// # Errors
    ///
    /// If a monitor is running already, or a [`LEAKTOP_` variable](crate#settings) is wrong.
    pub fn start() -> Result<Self, Error> {
        Self::launch(false)
    }

    /// Starts watching with the log, and leaves the terminal and signals alone. This is the one for tests.
    ///
    /// A monitor counts the whole process, so run such tests one at a time (`--test-threads 1`).
    ///
    /// # Errors
    ///
    /// As for [`start`](Self::start).
    pub fn start_headless() -> Result<Self, Error> {
        Self::launch(true)
    }

    fn launch(embedded: bool) -> Result<Self, Error> {
        let path = PathBuf::from(env::args_os().next().unwrap_or_default());
        let program = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let setting = SessionOptions { program, embedded, ..SessionOptions::default() };
        Ok(Self { session: Session::start(Runtime::linked(), setting)? })
    }

    /// Marks the end of a training step. Counts are taken and fixes switch here, and a pause holds training here.
    pub fn step(&self) {
        self.session.step();
    }

    /// Records a number for the screen, the report and comparisons. It holds until it is recorded again.
    ///
    /// `loss` is the one that is charted. Names beyond the first 64 are ignored.
    pub fn scalar(&self, name: &str, value: f64) {
        self.session.watch().scalar(name, value);
    }

    /// Names what this thread does until the guard is dropped, for the screen and for fixes. Scopes nest.
    pub fn scope(&self, name: &str) -> Scope {
        Scope { _open: self.session.watch().scope(name) }
    }

    /// Stops watching and gives the report. If the screen is up, it returns once the user has quit it.
    ///
    /// # Errors
    ///
    /// If the file of `LEAKTOP_REPORT` could not be written.
    pub fn finish(self) -> Result<Report, Error> {
        self.session.finish(End::default())
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}

/// Keeps a [scope](Monitor::scope) open.
#[derive(Debug)]
#[must_use = "the scope ends when this is dropped"]
pub struct Scope {
    _open: leaktop_probe::Scope,
}
