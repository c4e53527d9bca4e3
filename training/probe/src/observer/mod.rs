//! The part of the probe that runs inside every operator, on whichever thread that is.
//!
//! It never waits for the ledger, and never holds a lock while it needs Python's or drops a reference.

pub mod gate;
mod guesses;
pub mod nursery;
pub mod scope;
mod shells;
pub mod taint;
mod thread;

use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use leaktop_protocol::site::SiteId;
use parking_lot::Mutex;

use self::gate::{Gate, Held};
use self::nursery::Nursery;
use self::shells::Shells;
use self::taint::Taint;
use self::thread::Thread;
use crate::devices::OutOfMemory;
use crate::runtime::Runtime;
use crate::shim::{self, Id, STORAGE, Seen, TENSOR, Verdict, WeakNode};
use crate::sites::Sites;
use crate::system::process;

static CURRENT: Mutex<Option<Arc<Observer>>> = Mutex::new(None);
/// The address of the current observer, by which a thread sees that its own is out of date.
static CURRENT_ADDRESS: AtomicUsize = AtomicUsize::new(0);
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static THREAD: RefCell<Option<Thread>> = const { RefCell::new(None) };
    static IS_MUTED: Cell<bool> = const { Cell::new(false) };
}

/// What all threads share during one watch.
pub struct Observer {
    pub runtime: Runtime,
    pub sites: Arc<Sites>,
    pub nursery: Nursery,
    pub tensor_shells: Shells<TENSOR>,
    pub storage_shells: Shells<STORAGE>,
    pub taint: Taint,
    pub out_of_memory: OutOfMemory,
    /// Steps completed.
    pub step: AtomicU64,
    /// Nodes that backward has run in this step.
    pub backward_nodes: AtomicU64,
    /// Whether inputs that the ledger does not know are taken in.
    pub adopts_inputs: AtomicBool,
    /// Has the ledger take in the nursery, if it is free.
    pub on_crowding: OnceLock<Box<dyn Fn() + Send + Sync>>,
    gate: Gate,
    last_forward_site: AtomicU32,
}

impl Observer {
    /// Starts watching every thread. Gives `None` if another observer is at work.
    pub fn install(runtime: Runtime, sites: Arc<Sites>) -> Option<Arc<Self>> {
        let mut current = CURRENT.lock();
        if current.is_some() {
            return None;
        }
        let observer = current.insert(Arc::new(Self {
            adopts_inputs: AtomicBool::new(runtime.starts_late),
            runtime,
            sites,
            nursery: Nursery::default(),
            tensor_shells: Shells::default(),
            storage_shells: Shells::default(),
            taint: Taint::default(),
            out_of_memory: OutOfMemory::default(),
            step: AtomicU64::new(0),
            backward_nodes: AtomicU64::new(0),
            on_crowding: OnceLock::new(),
            gate: Gate::default(),
            last_forward_site: AtomicU32::new(0),
        }));
        process::notice_forks();
        HAS_FAILED.store(false, Relaxed);
        CURRENT_ADDRESS.store(Arc::as_ptr(observer) as usize, Relaxed);
        shim::watch(true);
        observer.watch_inputs_if_needed();
        Some(Arc::clone(observer))
    }

    pub fn uninstall(&self) {
        let mut current = CURRENT.lock();
        shim::watch_inputs(false);
        shim::watch(false);
        CURRENT_ADDRESS.store(0, Relaxed);
        *current = None;
        self.sites.close();
    }

    pub fn watch_inputs_if_needed(&self) {
        shim::watch_inputs(self.adopts_inputs.load(Relaxed) || self.taint.is_on());
    }

    /// Keeps other threads out of operators. It fails at once if this thread is in one itself.
    pub fn hold(&self, patience: Duration) -> Option<Held<'_>> {
        if with_thread(Thread::is_busy) == Some(true) { None } else { self.gate.hold(patience, &self.runtime) }
    }

    pub fn free_shells(&self) {
        self.tensor_shells.free_all();
        self.storage_shells.free_all();
    }

    fn relieve(&self) {
        if let Some(relieve) = self.on_crowding.get() {
            relieve();
        }
    }

    fn operator_failed(&self, site: SiteId) {
        self.out_of_memory.check(Some(site));
    }
}

/// Runs `work` with this thread's operators unobserved: they are the monitor's own, or a destructor's.
pub fn muted<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_MUTED.set(self.0);
        }
    }
    let _restore = Restore(IS_MUTED.replace(true));
    work()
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
fn with_current_thread<T>(work: impl FnOnce(&Thread) -> T) -> Option<T> {
    if IS_MUTED.get() || process::is_forked() || has_failed() {
        return None;
    }
    let joined = |slot: &RefCell<Option<Thread>>| {
        let is_current = |thread: &Thread| {
            Arc::as_ptr(&thread.observer) as usize == CURRENT_ADDRESS.load(Relaxed) || thread.is_busy()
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

pub fn begin(op: &CStr, stack_depth: usize, grad_mode: bool) -> Verdict {
    with_current_thread(|thread| thread.begin(op, stack_depth, grad_mode)).unwrap_or(Verdict::Ignore)
}

pub fn inputs(mut inputs: impl Iterator<Item = Seen>, any_requires_grad: bool) {
    with_thread(|thread| thread.inputs(&mut inputs, any_requires_grad));
    inputs.for_each(drop);
}

pub fn outputs(mut outputs: impl Iterator<Item = Seen>, outermost: bool) {
    with_thread(|thread| thread.outputs(&mut outputs, outermost));
    outputs.for_each(drop);
}

pub fn end(failed: bool) {
    with_thread(|thread| thread.end(failed));
}

pub fn begin_node(node: Option<WeakNode>, leaf: Option<Id>) {
    with_current_thread(|thread| thread.begin_node(node, leaf));
}

pub fn end_node() {
    if !IS_MUTED.get() {
        with_thread(Thread::leave);
    }
}
