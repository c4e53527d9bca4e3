//! Takes libtorch's callbacks to the calling thread's part of the current observer.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::mute::is_muted;
use super::nursery::Batch;
use super::shared::Observer;
use super::thread::Thread;
use crate::shim::{self, Callbacks, Id, Leaf, Operator, Seen, Treatment, WeakNode};
use crate::system::process;
use crate::{counters, gate};

static CURRENT: Mutex<Option<Arc<Observer>>> = Mutex::new(None);
/// The address of the current observer, by which a thread sees that its own is out of date.
static CURRENT_ADDRESS: AtomicUsize = AtomicUsize::new(0);
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static THREAD: RefCell<Option<Thread>> = const { RefCell::new(None) };
}

/// Starts watching every thread. Gives false if another observer is at work.
pub fn install(observer: &Arc<Observer>) -> bool {
    let mut current = CURRENT.lock();
    if current.is_some() {
        return false;
    }
    *current = Some(Arc::clone(observer));
    process::notice_forks();
    HAS_FAILED.store(false, Relaxed);
    CURRENT_ADDRESS.store(Arc::as_ptr(observer) as usize, Relaxed);
    // A fork inherits its parent's callbacks, in whatever state they were.
    shim::watch_inputs(false);
    shim::stop_watching();
    shim::watch::<CurrentThread>();
    observer.watch_inputs_if_needed();
    true
}

pub fn uninstall(observer: &Observer) {
    let mut current = CURRENT.lock();
    shim::watch_inputs(false);
    shim::stop_watching();
    counters::stop();
    CURRENT_ADDRESS.store(0, Relaxed);
    *current = None;
    observer.sites.close();
}

/// Leaves this thread's operators unwatched until [`end_unwatched`]. Gives whether it does.
pub fn begin_unwatched() -> bool {
    with_joined_thread(Thread::begin_unwatched).unwrap_or(false)
}

pub fn end_unwatched() {
    with_thread(Thread::end_unwatched);
}

/// Has the rest of this step traced.
pub fn resume_tracing() {
    with_joined_thread(|thread| thread.observer.switch.resume());
}

/// What this thread has seen, which the ledger is then not told of.
pub fn take_back_sightings() -> Option<Batch> {
    with_thread(Thread::take_batch)
}

/// Called after a panic in a callback. The next step reports it and ends the watch.
pub fn give_up() {
    HAS_FAILED.store(true, Relaxed);
}

pub fn has_failed() -> bool {
    HAS_FAILED.load(Relaxed)
}

fn with_thread<T>(work: impl FnOnce(&Thread) -> T) -> Option<T> {
    if process::is_forked() {
        return None;
    }
    THREAD.try_with(|thread| thread.try_borrow().ok()?.as_ref().map(work)).ok()?
}

/// As [`with_thread`], for the start of an operator or node: this is where a thread joins the current observer.
fn with_joined_thread<T>(work: impl FnOnce(&Thread) -> T) -> Option<T> {
    if is_muted() || process::is_forked() || has_failed() {
        return None;
    }
    let joined = |slot: &RefCell<Option<Thread>>| {
        let is_current = |thread: &Thread| {
            Arc::as_ptr(&thread.observer) as usize == CURRENT_ADDRESS.load(Relaxed)
                || (gate::is_inside() && !thread.is_unwatched())
        };
        if !slot.try_borrow().ok()?.as_ref().is_some_and(is_current) {
            let thread = CURRENT.lock().clone().map(Thread::new);
            let outdated = std::mem::replace(&mut *slot.try_borrow_mut().ok()?, thread);
            drop(outdated);
        }
        slot.try_borrow().ok()?.as_ref().map(work)
    };
    THREAD.try_with(joined).ok()?
}

struct CurrentThread;

impl Callbacks for CurrentThread {
    fn begin(operator: &Operator) -> Treatment {
        with_joined_thread(|thread| thread.begin(operator)).unwrap_or(Treatment::Ignore)
    }

    fn inputs(inputs: &mut impl Iterator<Item = Seen>, of_first_input: usize, any_requires_grad: bool) {
        with_thread(|thread| thread.inputs(inputs, of_first_input, any_requires_grad));
    }

    fn outputs(outputs: &mut impl Iterator<Item = Seen>, outermost: bool) {
        with_thread(|thread| thread.outputs(outputs, outermost));
    }

    fn end(failed: bool) {
        with_thread(|thread| thread.end(failed));
    }

    fn begin_node(node: Option<WeakNode>) {
        with_joined_thread(|thread| thread.begin_node(node));
    }

    fn begin_accumulator(leaf: Leaf) {
        with_joined_thread(|thread| thread.begin_accumulator(leaf));
    }

    fn end_node(gradient: Id) {
        if !is_muted() {
            with_thread(|thread| thread.end_node(gradient));
        }
    }

    fn resume() {
        resume_tracing();
    }

    fn end_optimizer() {
        end_unwatched();
    }

    fn give_up() {
        give_up();
    }
}
