//! Counts the births and deaths of tensors, storages and nodes, which keeps the totals exact while nothing is traced.
//!
//! There is one book for the life of the process, since an object may outlive the watch that saw its birth.

mod book;
mod envelope;
pub mod journal;
mod totals;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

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

/// Why every step must be traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CannotCount {
    /// The hooks are compiled only for the releases and the processor that they were tried with.
    #[error("every step is traced, which is slower: the counters have not been tried with this torch or processor")]
    NotTried,
    /// A function is missing, or the system has refused.
    #[error("every step is traced, which is slower: the counters cannot be hooked into this build of torch")]
    CannotHook,
    /// They were redirected, but the build calls past them.
    #[error("every step is traced, which is slower: the counters miscount a known graph with this build of torch")]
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
    book().own_counts = Some((thread::current().id(), Counts::default()));
    shim::with_known_graph(|| seen.extend(book().own_counts.map(|own| own.1)));
    book().own_counts = None;
    if seen == [KNOWN_GRAPH, Counts::default()] { Ok(()) } else { Err(CannotCount::Miscounts) }
}

/// The nodes that backward has run since the last call.
pub fn take_nodes_run() -> u64 {
    NODES_RUN.swap(0, Relaxed)
}

struct Counters;

// A forked child touches no lock, since another thread may have held it at the fork.
impl Births for Counters {
    fn born(kind: Kind, object: usize, size: StorageSize) {
        let is_unusual = !process::is_forked() && book().born(kind, object, size);
        if is_unusual {
            callbacks::resume_tracing();
        }
    }

    fn died(kind: Kind, object: usize) {
        if !process::is_forked() {
            book().died(kind, object);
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
