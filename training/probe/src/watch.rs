//! The handle that a training loop holds. Nothing here panics or blocks for long, whatever goes wrong behind it.

use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use flume::{Receiver, Sender};
use leaktop_protocol::command::Command;
use leaktop_protocol::event::{End, Ending, Event};
use parking_lot::Mutex;

use crate::config::{Config, Latest, Summary};
use crate::engine::{Annotations, Engine, QUEUE_LENGTH, SharedEngine};
use crate::observer::scope::Scope;
use crate::observer::{Observer, callbacks};
use crate::runtime::Runtime;
use crate::shim::{self, LiveTensor};
use crate::sites::Sites;
use crate::system::{process, python};

/// A program that still trains this long after the user's SIGINT has lost it.
const INTERRUPT_PATIENCE: Duration = Duration::from_secs(1);
/// Copying a loss from a device costs as much as several operators, so it is done at most this often.
const TRACED_LOSS_EVERY: Duration = Duration::from_millis(5);
const UNTRACED_LOSS_EVERY: Duration = Duration::from_millis(50);
/// Further scalars are ignored, so that names made up per step cannot make the monitor a leak.
const MOST_SCALARS: usize = 64;

/// The viewer's ends of the two channels.
pub struct Link {
    /// Bounded. It closes after [`Event::End`].
    pub events: Receiver<Event>,
    /// Commands take effect at the next step boundary.
    pub commands: Sender<Command>,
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
    engine: Arc<SharedEngine>,
    annotations: Mutex<Annotations>,
    loss_copied_at: Mutex<Instant>,
    summary: Mutex<Option<Summary>>,
    stop_requested: AtomicBool,
    has_failed: AtomicBool,
}

impl Watch {
    /// Starts counting, on every thread of the process.
    pub fn start(runtime: Runtime, config: Config) -> Result<(Self, Link), StartError> {
        if process::is_forked() {
            return Err(StartError::AlreadyWatching);
        }
        let observer = Arc::new(Observer::new(runtime, Sites::start()?));
        if !callbacks::install(&observer) {
            observer.sites.close();
            return Err(StartError::AlreadyWatching);
        }
        let (event_sender, events) = flume::bounded(QUEUE_LENGTH);
        let (commands, command_receiver) = flume::unbounded();
        let engine = Engine::new(Arc::clone(&observer), config, event_sender, command_receiver);
        let engine = Arc::new(SharedEngine::new(engine));
        let called = Arc::downgrade(&engine);
        observer
            .calls
            .engine
            .get_or_init(|| Box::new(move |call| called.upgrade().iter().for_each(|engine| engine.answer(call))));
        let watch = Self {
            observer,
            engine,
            annotations: Mutex::default(),
            loss_copied_at: Mutex::new(Instant::now()),
            summary: Mutex::default(),
            stop_requested: AtomicBool::new(false),
            has_failed: AtomicBool::new(false),
        };
        Ok((watch, Link { events, commands }))
    }

    /// Marks the end of a training step. It returns late while the viewer holds training.
    pub fn step(&self) {
        callbacks::end_unwatched();
        self.engine.with(|engine| {
            let has_failed = self.has_failed.load(Relaxed) || callbacks::has_failed();
            let Some(engine) = engine.as_mut().filter(|_| !has_failed) else { return };
            let annotations = {
                let mut annotations = self.annotations.lock();
                Annotations {
                    has_replayed_training: std::mem::take(&mut annotations.has_replayed_training),
                    scalars: annotations.scalars.clone(),
                    passes: annotations.passes.take(),
                    warnings: std::mem::take(&mut annotations.warnings),
                }
            };
            engine.step(annotations, &|| self.engine.is_wanted.load(Relaxed));
            self.stop_requested.store(engine.inbox.stop_requested, Relaxed);
        });
        self.stop_if_failed();
    }

    /// After a panic of ours, takes the callbacks away and says so. There may never be another step to do that in.
    fn stop_if_failed(&self) {
        if callbacks::has_failed() && !self.has_failed.load(Relaxed) {
            self.engine.with(|engine| {
                let Some(engine) = engine.as_mut().filter(|_| !self.has_failed.swap(true, Relaxed)) else { return };
                callbacks::uninstall(&self.observer);
                engine.give_up();
            });
        }
    }

    /// Records a number for this step and, until it is recorded again, for later ones.
    pub fn scalar(&self, name: &str, value: f64) {
        if process::is_forked() {
            return;
        }
        let value = value.is_finite().then_some(value);
        let scalars = &mut self.annotations.lock().scalars;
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

    /// How much more tensors could take on the busiest device, as of the last step.
    pub fn room(&self) -> Option<u64> {
        self.observer.meter.room()
    }

    /// `None` before the first step.
    pub fn latest(&self) -> Option<Latest> {
        self.engine.with(|engine| engine.as_mut()?.latest())?
    }

    /// Whether this is a fork of the watched process, in which the watch does nothing.
    pub fn is_forked_child(&self) -> bool {
        process::is_forked()
    }

    /// How a program has ended that neither panicked nor said so: it may have returned an operator's error.
    pub fn presumed_end(&self) -> End {
        let is_full = !process::is_forked() && self.observer.out_of_memory.ended_last_operator();
        End::new(if is_full { Ending::OutOfMemory } else { Ending::Finished }, None)
    }

    /// Stops watching and closes the event stream. Later calls give the same summary.
    pub fn finish(&self, end: End) -> Summary {
        callbacks::end_unwatched();
        self.engine.is_wanted.store(true, Relaxed);
        self.stop_if_failed();
        let finished = self.engine.with(|engine| {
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
            self.annotations.lock().passes = Some(passes);
        }
    }

    /// Says that the step in progress has replayed a CUDA graph that trains.
    pub fn note_replayed_training(&self) {
        if !process::is_forked() {
            self.annotations.lock().has_replayed_training = true;
        }
    }

    /// Tells the user something at the next step boundary.
    pub fn warn(&self, text: String) {
        if !process::is_forked() {
            self.annotations.lock().warnings.push(text);
        }
    }

    /// Leaves the time since the last step out of the next, as a notebook's wait for its next cell.
    pub fn restart_clock(&self) {
        self.engine.with(|engine| engine.as_mut().map(Engine::restart_clock));
    }

    /// The steps complete.
    pub fn steps(&self) -> u64 {
        self.observer.step.load(Relaxed)
    }

    /// Leaves this thread's operators unwatched, until [`Watch::end_unwatched`] or the step's end. Gives whether it does.
    pub fn begin_unwatched(&self) -> bool {
        callbacks::begin_unwatched()
    }

    /// Watches this thread's operators again.
    pub fn end_unwatched(&self) {
        callbacks::end_unwatched();
    }

    /// Whether the step that is under way is being traced.
    pub fn is_tracing(&self) -> bool {
        self.observer.switch.is_tracing()
    }

    /// Records the loss, if the tensor is one number.
    pub fn read_loss(&self, tensor: LiveTensor) {
        let may_copy = {
            let (mut copied_at, now) = (self.loss_copied_at.lock(), Instant::now());
            let is_due = now >= *copied_at + if self.is_tracing() { TRACED_LOSS_EVERY } else { UNTRACED_LOSS_EVERY };
            *copied_at = if is_due { now } else { *copied_at };
            is_due
        };
        // A copy waits while the device's queue is full.
        let read = || shim::read_loss(tensor, may_copy);
        if let Some(loss) = if may_copy { python::unlocked(read) } else { read() } {
            self.scalar("loss", loss);
        }
    }

    /// Counts tensors that no operator has returned, as the results of one called `name`. Each comes with whether it
    /// is new.
    pub fn show<'a>(&self, name: &'static CStr, tensors: impl Iterator<Item = (LiveTensor<'a>, bool)>) {
        shim::show(name, tensors);
    }

    /// Backward has refused to run from or to the tensors at these addresses. A fix may be why.
    pub fn backward_failed(&self, addresses: &[usize]) {
        addresses.iter().for_each(|&tensor| self.observer.taint.backward_needed(tensor));
    }

    /// Whether the user has interrupted training a while ago. It says so only once.
    pub fn take_lost_interrupt(&self) -> bool {
        let take = |engine: &mut Engine| engine.inbox.interrupted_at.take_if(|at| at.elapsed() >= INTERRUPT_PATIENCE);
        self.stop_requested() && self.engine.with(|engine| engine.as_mut().and_then(take)).flatten().is_some()
    }

    /// Gives up every weak reference to the tensors at these addresses.
    pub fn forget_tensors(&self, addresses: &[usize]) {
        self.engine.with(|engine| engine.as_mut().map(|engine| engine.process.forget_tensors(addresses)));
    }
}

/// Takes the callbacks away even if finishing panics.
struct Uninstall<'a>(&'a Observer);

impl Drop for Uninstall<'_> {
    fn drop(&mut self) {
        callbacks::uninstall(self.0);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let ended = if std::thread::panicking() { Ending::Failed } else { Ending::Finished };
        self.finish(End::new(ended, None));
    }
}
