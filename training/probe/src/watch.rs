//! The handle that a training loop holds. Nothing here panics or blocks for long, whatever goes wrong behind it.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use flume::{Receiver, Sender};
use leaktop_protocol::command::{Command, FixPlan};
use leaktop_protocol::event::{End, Ending, Event, Sample, Start};
use leaktop_protocol::finding::Diagnosis;
use parking_lot::Mutex;

use crate::engine::{Engine, Said};
use crate::observer::scope::Scope;
use crate::observer::{self, Observer};
use crate::outbox::{Outbox, QUEUE_LENGTH};
use crate::runtime::Runtime;
use crate::shim;
use crate::sites::Sites;
use crate::system::process;

/// Further scalars are ignored, so that names made up per step cannot make the monitor a leak.
const MOST_SCALARS: usize = 64;

thread_local! {
    /// A destructor that the engine runs may call back into the watch.
    static IS_IN_ENGINE: Cell<bool> = const { Cell::new(false) };
}

/// How to watch.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The scenario, script or executable.
    pub program: String,
    /// The rank in a torch.distributed job.
    pub rank: Option<u32>,
    /// The `--fix` options.
    pub fixes: Vec<FixPlan>,
    /// Apply those even where they would change training.
    pub insist: bool,
    /// Ask NVML for the device's totals.
    pub nvml: bool,
    /// Put a digest of the parameters into samples. It waits for the device.
    pub digest: bool,
}

/// The viewer's ends of the two channels.
pub struct Link {
    /// Bounded. It closes after [`Event::End`].
    pub events: Receiver<Event>,
    /// Commands take effect at the next step boundary.
    pub commands: Sender<Command>,
}

/// The last word on a run.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// The final diagnosis.
    pub diagnosis: Diagnosis,
    /// The last completed step.
    pub last: Option<Sample>,
    /// How it ended.
    pub end: End,
}

/// Why watching could not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// libtorch's callbacks are process-wide, so a process has one watch at a time.
    #[error("this process is already being watched; finish that monitor before starting another")]
    AlreadyWatching,
    /// The system refused a thread.
    #[error("cannot start the monitor's thread: {0}")]
    Thread(#[from] std::io::Error),
}

/// Watches libtorch until it is finished or dropped.
pub struct Watch {
    observer: Arc<Observer>,
    engine: Arc<Mutex<Option<Engine>>>,
    said: Mutex<Said>,
    summary: Mutex<Option<Summary>>,
    stop_requested: AtomicBool,
    is_finishing: AtomicBool,
    has_failed: AtomicBool,
}

impl Watch {
    /// Starts counting, on every thread of the process.
    pub fn start(runtime: Runtime, config: Config) -> Result<(Self, Link), StartError> {
        if process::is_forked() {
            return Err(StartError::AlreadyWatching);
        }
        let (language, sites) = (runtime.language(), Sites::start()?);
        let Some(observer) = Observer::install(runtime, Arc::clone(&sites)) else {
            sites.close();
            return Err(StartError::AlreadyWatching);
        };
        let (event_sender, events) = flume::bounded(QUEUE_LENGTH);
        let (commands, command_receiver) = flume::unbounded();
        let mut outbox = Outbox::new(event_sender);
        let (program, rank, torch) = (config.program.clone(), config.rank, shim::torch_version());
        outbox.send(Event::Start(Start { program, language, pid: std::process::id(), rank, torch }));

        let engine = Arc::new(Mutex::new(Some(Engine::new(Arc::clone(&observer), config, outbox, command_receiver))));
        let crowded = Arc::downgrade(&engine);
        observer.on_crowding.get_or_init(|| {
            Box::new(move || {
                let dead = crowded.upgrade().and_then(|engine| engine.try_lock()?.as_mut().map(Engine::relieve));
                drop(dead);
            })
        });
        let watch = Self {
            observer,
            engine,
            said: Mutex::default(),
            summary: Mutex::default(),
            stop_requested: AtomicBool::new(false),
            is_finishing: AtomicBool::new(false),
            has_failed: AtomicBool::new(false),
        };
        Ok((watch, Link { events, commands }))
    }

    /// Runs `work` alone on the engine. Gives `None` in a forked child, on re-entry, or if it panics.
    fn with_engine<T>(&self, work: impl FnOnce(&mut Option<Engine>) -> T) -> Option<T> {
        if process::is_forked() || IS_IN_ENGINE.replace(true) {
            return None;
        }
        let mut engine = loop {
            match self.engine.try_lock() {
                Some(engine) => break engine,
                None => drop(self.observer.runtime.waiting(|| drop(self.engine.lock()))),
            }
        };
        let result = catch_unwind(AssertUnwindSafe(|| observer::muted(|| work(&mut engine))));
        IS_IN_ENGINE.set(false);
        result.map_err(|_| observer::give_up()).ok()
    }

    /// Marks the end of a training step. It returns late while the viewer holds training.
    pub fn step(&self) {
        self.with_engine(|engine| {
            let Some(engine) = engine.as_mut().filter(|_| !self.has_failed.load(Relaxed)) else { return };
            if observer::has_failed() {
                self.has_failed.store(true, Relaxed);
                self.observer.uninstall();
                return engine
                    .warn("leaktop has failed and stopped watching, and its fixes are off. Training goes on.".into());
            }
            let said = {
                let mut said = self.said.lock();
                Said { scalars: said.scalars.clone(), passes: said.passes.take() }
            };
            engine.step(said, &|| self.is_finishing.load(Relaxed));
            self.stop_requested.store(engine.stop_requested, Relaxed);
        });
    }

    /// Records a number for this step and, until it is recorded again, for later ones.
    pub fn scalar(&self, name: &str, value: f64) {
        if process::is_forked() {
            return;
        }
        let value = value.is_finite().then_some(value);
        let scalars = &mut self.said.lock().scalars;
        if let Some(known) = scalars.get_mut(name) {
            *known = value;
        } else if scalars.len() < MOST_SCALARS {
            scalars.insert(name.to_owned(), value);
        }
    }

    /// Names the operators that this thread runs while the guard lives.
    pub fn scope(&self, name: &str) -> Scope {
        Scope::open(name)
    }

    /// Whether the viewer has asked for training to end.
    pub fn stop_requested(&self) -> bool {
        self.stop_requested.load(Relaxed)
    }

    /// Whether this is a fork of the watched process, in which the watch does nothing.
    pub fn is_forked_child(&self) -> bool {
        process::is_forked()
    }

    /// Stops watching and closes the event stream. Later calls give the same summary.
    pub fn finish(&self, end: End) -> Summary {
        self.is_finishing.store(true, Relaxed);
        let finished = self.with_engine(|engine| {
            if let Some(engine) = engine.take() {
                let _uninstall = (!self.has_failed.load(Relaxed)).then(|| Uninstall(&self.observer));
                *self.summary.lock() = Some(engine.finish(end.clone()));
            }
            self.summary.lock().clone()
        });
        finished.flatten().unwrap_or_else(|| Summary { end, ..Summary::default() })
    }
}

/// What an interpreter's agent needs in order to find steps unaided, and to stay out of torch's way.
impl Watch {
    /// Says how many forward passes the step in progress has had.
    pub fn set_passes(&self, passes: u64) {
        if !process::is_forked() {
            self.said.lock().passes = Some(passes);
        }
    }

    /// Has this thread's operators bypass the probe, or not. Gives whether they now do.
    pub fn silence_thread(&self, silent: bool) -> bool {
        shim::silence_thread(silent)
    }

    /// Gives up every weak reference to the tensors at these addresses.
    pub fn forget_tensors(&self, addresses: &[usize]) {
        self.with_engine(|engine| engine.as_mut().map(|engine| engine.forget_tensors(addresses)));
    }
}

/// Takes the callbacks away even if finishing panics.
struct Uninstall<'a>(&'a Observer);

impl Drop for Uninstall<'_> {
    fn drop(&mut self) {
        self.0.uninstall();
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let ended = if std::thread::panicking() { Ending::Failed } else { Ending::Finished };
        self.finish(End { ended, reason: None });
    }
}
