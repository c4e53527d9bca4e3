//! A watch joined to its viewer: a thread of this process, or the parent under `run` and `compare`.

mod endings;
mod local;
mod own_prompts;
mod uplink;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use flume::{Receiver, RecvTimeoutError};
use leaktop_probe::{Config, HeldSignals, Runtime, StartError, Summary, Watch};
use leaktop_protocol::event::{End, Ending, Event};
use leaktop_tui::Mode;
use leaktop_view::board::Board;
use parking_lot::Mutex;

use self::local::Local;
use self::uplink::Uplink;
use crate::options::{self, Options, variable};
use crate::viewer::say;
use crate::{Error, Report};

/// How long the thread that takes the events waits for one before it sees to its other work.
const IDLE_TICK: Duration = Duration::from_millis(100);

/// Where in a program a session is started.
#[derive(Clone, Debug, Default)]
pub struct SessionOptions {
    /// The script or executable.
    pub program: String,
    /// It covers one part of a larger program, such as a test, so the terminal and the signals are not its to take.
    pub embedded: bool,
    /// An interpreter owns the signals, and finishes the session when it exits.
    pub guest: bool,
}

/// One monitored stretch of a process.
pub struct Session(Arc<Shared>);

struct Shared {
    watch: Watch,
    program: String,
    state: Mutex<State>,
    signals: Option<HeldSignals>,
    /// The viewer of this process, if it has one.
    viewer: Option<crate::viewer::Viewer>,
    /// Whether a leak sets the exit code of the process.
    is_gate: bool,
    #[cfg_attr(not(feature = "tch"), allow(dead_code))]
    tensor_bytes: Arc<AtomicU64>,
}

enum State {
    Local(Local),
    Uplink(Uplink),
    Finished(Result<Report, Error>),
}

impl Session {
    /// Starts watching as the `LEAKTOP_` variables say.
    pub fn start(runtime: Runtime, setting: SessionOptions) -> Result<Self, Error> {
        Self::launch(runtime, setting, Options::default().or_env()?, Mode::Attached)
    }

    pub(crate) fn launch(
        runtime: Runtime,
        SessionOptions { program, embedded, guest }: SessionOptions,
        mut options: Options,
        mode: Mode,
    ) -> Result<Self, Error> {
        let parent = variable(options::SOCKET);
        let is_lane = parent.is_some() && variable(options::LANE).is_some();
        let rank = variable("RANK").and_then(|rank| rank.to_str()?.parse().ok());
        // Ranks would fight over the terminal.
        options.showing.headless |= embedded || rank.is_some();
        let (fixes, insist, nvml) = (options.fix.clone(), options.insist, !options.no_nvml);
        let config = Config { program: program.clone(), rank, fixes, insist, nvml, digest: is_lane };
        let (watch, link) = Watch::start(runtime, config).map_err(|error| match error {
            StartError::AlreadyWatching => Error::AlreadyWatching,
            error => Error::System(error.to_string()),
        })?;

        let signals = (!embedded && !guest).then(HeldSignals::hold);
        let events = Events { receiver: link.events, tensor_bytes: Arc::default() };
        let tensor_bytes = Arc::clone(&events.tensor_bytes);
        let state = match &parent {
            Some(socket) => {
                Uplink::start(Path::new(socket), events, link.commands, is_lane, embedded).map(State::Uplink)
            }
            None => Local::start(program.clone(), &options, mode, events, link.commands).map(State::Local),
        };
        let state = state.inspect_err(|_| signals.iter().for_each(HeldSignals::release))?;
        let viewer = if let State::Local(local) = &state { Some(local.viewer.clone()) } else { None };
        let is_gate = options.showing.fail_on_leak && parent.is_none() && mode == Mode::Attached;
        let state = Mutex::new(state);
        let session = Self(Arc::new(Shared { watch, program, state, signals, viewer, is_gate, tensor_bytes }));
        endings::hook_exit();
        if !guest {
            endings::attend(&session.0)?;
        }
        Ok(session)
    }

    /// The handle for the training loop.
    pub fn watch(&self) -> &Watch {
        &self.0.watch
    }

    /// Stops watching, and waits for the viewer. Later calls give the same result.
    pub fn finish(&self, end: End) -> Result<Report, Error> {
        self.0.finish(end)
    }
}

#[cfg(feature = "tch")]
impl Session {
    pub(crate) fn step(&self) {
        endings::forget_panic();
        self.0.watch.step();
    }

    /// Finishes after a panic that was caught.
    pub(crate) fn fail(&self) -> Result<Report, Error> {
        self.finish(endings::by_panic())
    }

    pub(crate) fn has_screen(&self) -> bool {
        matches!(&*self.0.state.lock(), State::Local(local) if local.has_screen)
    }

    /// The bytes of live tensors at a recent step.
    pub(crate) fn tensor_bytes(&self) -> u64 {
        self.0.tensor_bytes.load(Relaxed)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.0.watch.is_forked_child() {
            // Its threads are the parent's, and its locks may have been held at the fork.
            return std::mem::forget(Arc::clone(&self.0));
        }
        self.0.finish_unasked(if thread::panicking() { endings::by_panic() } else { End::default() });
    }
}

impl Shared {
    fn finish(&self, end: End) -> Result<Report, Error> {
        if self.watch.is_forked_child() {
            return Ok(self.report_of(Summary::default()));
        }
        let summary = self.watch.finish(end);
        let mut state = self.state.lock();
        let ended = summary.end.ended;
        let report = self.report_of(summary);
        if self.is_gate && report.leaks() {
            endings::fail_at_exit();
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

    /// Finishes where there is nobody to hand an error to.
    fn finish_unasked(&self, end: End) {
        if !self.is_finished()
            && let Err(error) = self.finish(end)
        {
            say(error.to_string());
        }
    }

    fn is_finished(&self) -> bool {
        self.state.try_lock().is_some_and(|state| matches!(*state, State::Finished(_)))
    }

    fn stop(&self, reason: String) {
        self.viewer.iter().for_each(|viewer| viewer.interrupt.store(true, Relaxed));
        self.finish_unasked(End { ended: Ending::Stopped, reason: Some(reason) });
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

/// A killed process loses what it had not yet sent, so the rest between two batches is a small share of the run so far.
const REST_SHARE: f64 = 0.01;
const SHORTEST_REST: Duration = Duration::from_millis(5);
const LONGEST_REST: Duration = Duration::from_millis(60);

/// The watch's events, taken in batches: waking a thread for each would cost training more than the probe does.
struct Events {
    receiver: Receiver<Event>,
    tensor_bytes: Arc<AtomicU64>,
}

impl Events {
    /// Calls `take` with each batch, which may be empty, until the watch has finished.
    fn in_batches(self, mut take: impl FnMut(Vec<Event>)) {
        let mut first_step = None;
        loop {
            let first = match self.receiver.recv_timeout(IDLE_TICK) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            let batch: Vec<_> = first.into_iter().chain(self.receiver.drain()).collect();
            if let Some(Event::Sample(sample)) = batch.iter().rfind(|event| matches!(event, Event::Sample(_))) {
                self.tensor_bytes.store(sample.bytes, Relaxed);
                first_step.get_or_insert_with(Instant::now);
            }
            take(batch);
            if !self.receiver.is_disconnected() {
                let trained = first_step.map_or(Duration::ZERO, |at| at.elapsed());
                thread::sleep(trained.mul_f64(REST_SHARE).clamp(SHORTEST_REST, LONGEST_REST));
            }
        }
    }
}
