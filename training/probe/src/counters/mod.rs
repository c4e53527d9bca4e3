//! Counts the births and deaths of tensors, storages and nodes, which keeps the totals exact while nothing is traced.
//!
//! There is one book for the life of the process, since an object may outlive the watch that saw its birth.

mod book;
mod envelope;
mod totals;

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use leaktop_protocol::event::Counts;
use parking_lot::{Mutex, MutexGuard};

use self::book::Book;
pub use self::book::Reading;
pub use self::totals::Totals;
use crate::observer::callbacks;
use crate::shim::{self, Births, Counting, Kind, StorageSize};
use crate::system::process;

/// What `shim/known_graph.h` makes.
const KNOWN_GRAPH: Counts = Counts { tensors: 3, bytes: 40, nodes: 2 };

static BOOK: LazyLock<Mutex<Book>> = LazyLock::new(Mutex::default);
static NODES_RUN: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// What this thread has made and not freed, while it checks the counters. Other threads may be training meanwhile.
    static CHECKED: Cell<Option<Counts>> = const { Cell::new(None) };
}

/// Why every step must be traced. Each reads as a clause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CannotCount {
    /// The hooks are compiled only for the releases and the processor that they were tried with.
    #[error("counting without tracing has not been tried with this release of torch or this processor")]
    NotTried,
    /// A function is missing, or the system has refused.
    #[error("the calls that make tensors cannot be redirected in this build of torch")]
    CannotHook,
    /// They were redirected, but the build calls past them.
    #[error("the counters have miscounted a known graph with this build of torch")]
    Miscounts,
}

/// No reference may be dropped and no tensor made while it is held, since either would need it again.
pub fn book() -> MutexGuard<'static, Book> {
    BOOK.lock()
}

/// Starts counting on every thread, if the counters pass their check.
pub fn start() -> Result<(), CannotCount> {
    process::notice_forks();
    book().restart();
    NODES_RUN.store(0, Relaxed);
    let result = match shim::count::<Counters>() {
        Counting::Works => check(),
        Counting::NotTried => Err(CannotCount::NotTried),
        Counting::CannotHook => Err(CannotCount::CannotHook),
    };
    result.inspect_err(|_| stop())
}

pub fn stop() {
    shim::stop_counting();
}

fn check() -> Result<(), CannotCount> {
    let mut seen = Vec::new();
    CHECKED.set(Some(Counts::default()));
    shim::with_known_graph(|| seen.extend(CHECKED.get()));
    CHECKED.set(None);
    if seen == [KNOWN_GRAPH, Counts::default()] { Ok(()) } else { Err(CannotCount::Miscounts) }
}

/// The nodes that backward has run since the last call.
pub fn take_nodes_run() -> u64 {
    NODES_RUN.swap(0, Relaxed)
}

fn note_for_check(change: impl FnOnce(&mut Counts)) {
    if let Some(mut counts) = CHECKED.get() {
        change(&mut counts);
        CHECKED.set(Some(counts));
    }
}

fn counts_of(kind: Kind, bytes: u64) -> Counts {
    Counts { tensors: u64::from(kind == Kind::Tensor), bytes, nodes: u64::from(kind == Kind::Node) }
}

struct Counters;

// A forked child touches no lock, since another thread may have held it at the fork.
impl Births for Counters {
    fn born(kind: Kind, object: usize, size: StorageSize) {
        if process::is_forked() {
            return;
        }
        note_for_check(|counts| *counts += counts_of(kind, size.bytes));
        let is_unusual = book().born(kind, object, size);
        if is_unusual {
            callbacks::resume_tracing();
        }
    }

    fn died(kind: Kind, object: usize) {
        if !process::is_forked() {
            let bytes = book().died(kind, object);
            note_for_check(|counts| *counts -= counts_of(kind, bytes));
        }
    }

    fn resized(storage: usize, size: StorageSize) {
        let is_unusual = !process::is_forked() && book().resized(storage, size);
        if is_unusual {
            callbacks::resume_tracing();
        }
    }

    fn node_runs() {
        NODES_RUN.fetch_add(1, Relaxed);
    }

    fn give_up() {
        callbacks::give_up();
    }
}
