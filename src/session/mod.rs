//! A watch joined to its viewer: a thread of this process, or the parent under `run` and `compare`.

mod batches;
mod config;
mod endings;
mod local;
mod own_prompts;
mod shared;
mod uplink;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread;

use leaktop_probe::{Config, HeldSignals, Latest, Runtime, StartError, Watch};
use leaktop_protocol::command::Command;
use leaktop_protocol::event::End;
use leaktop_tui::Mode;
use leaktop_view::board::Board;
use leaktop_view::metrics;
use parking_lot::Mutex;

use self::batches::Events;
pub use self::config::{Origin, SessionConfig, SessionOptions};
use self::local::Local;
use self::shared::{Shared, State};
use self::uplink::Uplink;
use crate::api::report::Report;
use crate::error::Error;
use crate::options::Options;
use crate::settings::Settings;

/// One monitored stretch of a process.
pub struct Session(Arc<Shared>);

impl Session {
    /// Starts watching as the settings say, or else the command that attaches.
    pub fn start(runtime: Runtime, setting: SessionOptions) -> Result<Self, Error> {
        let config = match &setting.origin {
            Origin::Attach { options, .. } => {
                let options = serde_json::from_str(options).map_err(|error| Error::Setting(error.to_string()))?;
                SessionConfig { parent: None, ..SessionConfig::from_env(setting, options, Mode::Attached) }
            }
            Origin::Test { folder, ignore } => {
                let mut options = Options::default().or(&Settings::find_from(folder)?)?.without_outputs();
                options.ignore.extend_from_slice(ignore);
                // A fix would hide the leak that the test is there to find.
                (options.fix, options.showing.fail_on_leak, options.showing.max_peak) = (Vec::new(), false, None);
                SessionConfig::from_env(setting, options, Mode::Attached)
            }
            _ => SessionConfig::from_env(setting, Options::default().or(&Settings::find()?)?, Mode::Attached),
        };
        Self::launch(runtime, config)
    }

    pub(crate) fn launch(runtime: Runtime, config: SessionConfig) -> Result<Self, Error> {
        let SessionConfig { setting, mut options, mode, parent, rank } = config;
        let SessionOptions { program, embedded, guest, origin, .. } = setting;
        let is_lane = parent.as_ref().is_some_and(|parent| parent.is_lane);
        // Ranks would fight over the terminal.
        options.showing.headless |= embedded || rank.is_some();
        let (fixes, insist, nvml) = (options.fix.clone(), options.insist, !options.no_nvml);
        // A comparison needs every step's digest, which is of the parameters that backward is seen to reach.
        let (ignore, trace, light) = (options.ignore.clone(), options.trace || is_lane, options.light);
        let is_proof = parent.as_ref().is_some_and(|parent| parent.is_proof);
        let (digest, hold_at) = (is_lane, parent.as_ref().and_then(|parent| parent.hold_at));
        let config = Config {
            program: program.clone(),
            rank,
            fixes,
            insist,
            ignore,
            trace,
            light,
            nvml,
            digest,
            is_proof,
            hold_at,
        };
        let (watch, link) = Watch::start(runtime, config).map_err(|error| match error {
            StartError::AlreadyWatching => Error::AlreadyWatching,
            error => Error::System(error.to_string()),
        })?;

        let signals = (!embedded && !guest).then(HeldSignals::hold);
        let mirror = (parent.is_some() && matches!(origin, Origin::Notebook)).then(|| {
            let mut board = Board::live(program.clone());
            board.add_run(String::new());
            Arc::new(Mutex::new(board))
        });
        let events = Events {
            receiver: link.events,
            tensor_bytes: Arc::default(),
            job_bytes: Arc::default(),
            rank: Arc::default(),
            mirror: mirror.clone(),
        };
        let commands = link.commands.downgrade();
        let (tensor_bytes, rank) = (Arc::clone(&events.tensor_bytes), Arc::clone(&events.rank));
        let job_bytes = Arc::clone(&events.job_bytes);
        let state = match &parent {
            Some(parent) => Uplink::start(parent, events, link.commands, embedded).map(State::Uplink),
            None => Local::start(program.clone(), &options, mode, &origin, events, link.commands).map(State::Local),
        };
        let state = state.inspect_err(|_| signals.iter().for_each(HeldSignals::release))?;
        let viewer = if let State::Local(local) = &state { Some(local.viewer.clone()) } else { None };
        let (showing, sets_exit_code) = (options.showing, mode == Mode::Attached);
        let state = Mutex::new(state);
        let session = Self(Arc::new(Shared {
            watch,
            program,
            state,
            signals,
            board: viewer.as_ref().map(|viewer| Arc::clone(&viewer.board)).or(mirror),
            commands,
            viewer,
            showing,
            sets_exit_code,
            judgement: OnceLock::new(),
            tensor_bytes,
            job_bytes,
            rank,
        }));
        endings::hook_exit();
        if !guest {
            endings::guard(&session.0)?;
        }
        Ok(session)
    }

    /// The handle for the training loop.
    pub fn watch(&self) -> &Watch {
        &self.0.watch
    }

    /// Says that the process trains, so that a launcher's variables are about it. `rank` overrules them.
    pub fn settle_rank(&self, rank: Option<u32>) {
        let _ = rank.or_else(crate::rank::from_env).map(|rank| self.0.rank.set(rank));
    }

    /// Gives a command, as a viewer would.
    pub fn send(&self, command: Command) {
        let _ = self.0.commands.upgrade().map(|commands| commands.send(command));
    }

    /// Whether all who had attached have left, with no fix on.
    pub fn is_deserted(&self) -> bool {
        let state = self.0.state.try_lock();
        state.is_some_and(|state| matches!(&*state, State::Local(local) if local.is_deserted.load(Relaxed)))
    }

    /// The figures of `--metrics` as of the last step, each after its tag.
    pub fn latest(&self) -> Vec<(String, f64)> {
        let Some(Latest { sample, diagnosis, peak }) = self.0.watch.latest() else { return Vec::new() };
        let job = Some(self.0.job_bytes.load(Relaxed)).filter(|&bytes| bytes > 0);
        let metrics = metrics::State { sample: &sample, diagnosis: &diagnosis, peak, job }.metrics();
        metrics.iter().map(|metric| (metric.tag(), metric.value)).collect()
    }

    /// Reads the board, if this process has one.
    pub fn look<T>(&self, read: impl FnOnce(&Board) -> T) -> Option<T> {
        self.0.board.as_ref().map(|board| read(&board.lock()))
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

    /// How the finished session stands against `--fail-on-leak` and `--max-peak`.
    pub(crate) fn judgement(&self) -> crate::gate::Judgement {
        self.0.judgement.get().copied().unwrap_or_default()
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
        self.0.finish_or_say(if thread::panicking() { endings::by_panic() } else { self.0.watch.presumed_end() });
    }
}
