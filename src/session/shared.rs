//! Finishes a session once, whoever asks first.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use flume::WeakSender;
use leaktop_probe::{HeldSignals, Summary, Watch};
use leaktop_protocol::command::Command;
use leaktop_protocol::event::{End, Ending, Event};
use leaktop_view::board::Board;
use leaktop_view::run::Run;
use parking_lot::Mutex;

use super::local::Local;
use super::uplink::Uplink;
use crate::api::report::Report;
use crate::error::Error;
use crate::gate::Judgement;
use crate::options::Showing;
use crate::stderr::say;
use crate::viewer::Viewer;

/// The worst of the process's sessions. It decides the exit code, once the program has saved its work and ended.
pub static JUDGEMENT_AT_EXIT: Mutex<Judgement> = Mutex::new(Judgement::Passed);

/// A session as its handle and the process's hooks share it.
pub struct Shared {
    pub watch: Watch,
    pub program: String,
    pub state: Mutex<State>,
    pub signals: Option<HeldSignals>,
    /// The viewer of this process, if it has one.
    pub viewer: Option<Viewer>,
    pub board: Option<Arc<Mutex<Board>>>,
    /// Weak, since a pause ends when the last viewer has let go.
    pub commands: WeakSender<Command>,
    pub showing: Showing,
    /// Whether the judgement goes into the exit code of the process.
    pub sets_exit_code: bool,
    /// Set when the session finishes.
    pub judgement: OnceLock<Judgement>,
    #[cfg_attr(not(feature = "tch"), allow(dead_code))]
    pub tensor_bytes: Arc<AtomicU64>,
    pub job_bytes: Arc<AtomicU64>,
    pub rank: Arc<OnceLock<u32>>,
}

pub enum State {
    Local(Local),
    Uplink(Uplink),
    Finished(Result<Report, Error>),
}

impl Shared {
    pub fn finish(&self, end: End) -> Result<Report, Error> {
        if self.watch.is_forked_child() {
            return Ok(self.report_of(Summary::default(), Run::default()));
        }
        let summary = self.watch.finish(end);
        let mut state = self.state.lock();
        let meanwhile = State::Finished(Ok(self.report_of(summary.clone(), Run::default())));
        let result = match std::mem::replace(&mut *state, meanwhile) {
            State::Finished(result) => result,
            State::Uplink(uplink) => {
                let highlights = uplink.finish(summary.end.ended);
                self.release_signals(Ok(self.report_of(summary, highlights)))
            }
            State::Local(local) => {
                let result = local.finish();
                self.judge();
                self.release_signals(result)
            }
        };
        *state = State::Finished(result.clone());
        result
    }

    /// Under a parent viewer there is no board here, and the conditions are the parent's to check.
    fn judge(&self) {
        let Some(viewer) = &self.viewer else { return };
        let judgement = *self.judgement.get_or_init(|| Judgement::of(&viewer.board.lock(), &self.showing));
        if self.sets_exit_code {
            let mut at_exit = JUDGEMENT_AT_EXIT.lock();
            *at_exit = judgement.max(*at_exit);
        }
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

    /// `highlights` has what a summary lacks: the peak and the job.
    fn report_of(&self, Summary { diagnosis, last, end, .. }: Summary, highlights: Run) -> Report {
        let mut board = Board::live(self.program.clone());
        board.runs.push(highlights);
        let events =
            last.map(Event::Sample).into_iter().chain([Event::Diagnosis(Box::new(diagnosis)), Event::End(end)]);
        events.for_each(|event| board.runs[0].apply(event));
        Report::of(&board)
    }
}
