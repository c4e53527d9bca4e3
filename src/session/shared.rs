//! Finishes a session once, whoever asks first.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use leaktop_probe::{HeldSignals, Summary, Watch};
use leaktop_protocol::event::{End, Ending, Event};
use leaktop_view::board::Board;
use parking_lot::Mutex;

use super::local::Local;
use super::uplink::Uplink;
use crate::error::Error;
use crate::report::Report;
use crate::stderr::say;
use crate::viewer::Viewer;

/// Whether the process is to exit with the code of a leak, once the program has saved its work and ended.
pub static FAILS_AT_EXIT: AtomicBool = AtomicBool::new(false);

/// A session as its handle and the process's hooks share it.
pub struct Shared {
    pub watch: Watch,
    pub program: String,
    pub state: Mutex<State>,
    pub signals: Option<HeldSignals>,
    /// The viewer of this process, if it has one.
    pub viewer: Option<Viewer>,
    /// Whether a leak sets the exit code of the process.
    pub fails_on_leak: bool,
    #[cfg_attr(not(feature = "tch"), allow(dead_code))]
    pub tensor_bytes: Arc<AtomicU64>,
}

pub enum State {
    Local(Local),
    Uplink(Uplink),
    Finished(Result<Report, Error>),
}

impl Shared {
    pub fn finish(&self, end: End) -> Result<Report, Error> {
        if self.watch.is_forked_child() {
            return Ok(self.report_of(Summary::default()));
        }
        let summary = self.watch.finish(end);
        let mut state = self.state.lock();
        let ended = summary.end.ended;
        let report = self.report_of(summary);
        if self.fails_on_leak && report.leaks() {
            FAILS_AT_EXIT.store(true, Relaxed);
        }
        let result = match std::mem::replace(&mut *state, State::Finished(Ok(report.clone()))) {
            State::Finished(result) => result,
            State::Uplink(uplink) => {
                uplink.finish(ended);
                self.release_signals(Ok(report))
            }
            State::Local(local) => self.release_signals(local.finish()),
        };
        *state = State::Finished(result.clone());
        result
    }

    /// A signal that was held kills the process here.
    fn release_signals(&self, result: Result<Report, Error>) -> Result<Report, Error> {
        self.signals.iter().for_each(HeldSignals::release);
        result
    }

    /// Finishes, and prints any error, since there is no caller to hand it to.
    pub fn finish_or_say(&self, end: End) {
        if !self.is_finished()
            && let Err(error) = self.finish(end)
        {
            say(error.to_string());
        }
    }

    pub fn is_finished(&self) -> bool {
        self.state.try_lock().is_some_and(|state| matches!(*state, State::Finished(_)))
    }

    pub fn stop(&self, reason: String) {
        self.viewer.iter().for_each(|viewer| viewer.interrupt.store(true, Relaxed));
        self.finish_or_say(End::new(Ending::Stopped, Some(reason)));
    }

    fn report_of(&self, Summary { diagnosis, last, end }: Summary) -> Report {
        let mut board = Board::live(self.program.clone());
        let run = board.add_run(String::new());
        let events =
            last.map(Event::Sample).into_iter().chain([Event::Diagnosis(Box::new(diagnosis)), Event::End(end)]);
        events.for_each(|event| board.runs[run].apply(event));
        Report::of(&board)
    }
}
