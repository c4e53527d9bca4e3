//! Follows the job's processes on a clock, off the training thread.

mod feed;
mod inspections;
mod limits;
mod origins;
mod pace;
mod procfs;
mod sampler;
#[cfg(test)]
mod tests;
mod tree;
mod unseen;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use flume::{Receiver, Sender};
use leaktop_diagnosis::job::JobReport;
use leaktop_protocol::event::Event;
use parking_lot::Mutex;

pub use self::inspections::inspection_prefix;
pub use self::origins::report_child;
use self::procfs::Procfs;
use self::sampler::{Results, Sampler};
use self::tree::Tree;
use self::unseen::Unseen;
use crate::observer::Observer;
use crate::system::signals::spawn_thread;
use crate::system::{heap, process, python};

/// A reading can wait on another process's lock, which must not keep the program from ending.
const LAST_PATIENCE: Duration = Duration::from_secs(2);

pub struct JobWatch {
    results: Arc<Results>,
    /// Closing the first ends the thread, which then closes the second.
    thread: Option<(Sender<()>, Receiver<()>)>,
}

fn give_up(results: &Results) {
    *results.report.lock() = Some(JobReport::of_notes(Unseen { job: true, ..Unseen::default() }.notes()));
}

impl JobWatch {
    pub fn start(observer: &Arc<Observer>, events: Sender<Event>) -> Self {
        let mut tree = Tree::new(Procfs("/proc".into()), std::process::id());
        tree.unseen.heap = heap::malloc_bytes().is_none();
        let results = Arc::new(Results {
            report: Mutex::new(Some(JobReport::of_notes(tree.unseen.notes()))),
            heap_bytes: AtomicUsize::new(0),
            events: Mutex::new(Some(events)),
        });
        let (sampler, shared) = (Sampler::new(Arc::clone(observer), Arc::clone(&results), tree), Arc::clone(&results));
        let ((running, stop), (ending, ended)) = (flume::bounded(0), flume::bounded::<()>(0));
        let follow = move || {
            let _ending = ending;
            catch_unwind(AssertUnwindSafe(|| sampler.run(&stop))).unwrap_or_else(|_| give_up(&shared));
        };
        if spawn_thread("job", follow).is_err() {
            give_up(&results);
        }
        Self { results, thread: Some((running, ended)) }
    }

    /// What it has found, if it has read the job since the last call.
    pub fn take_report(&self) -> Option<JobReport> {
        self.results.report.lock().take()
    }

    /// Ends the following, and lets go of the channel. The last report stays.
    pub fn stop(&mut self) {
        if let Some((running, ended)) = self.thread.take() {
            drop(running);
            python::unlocked(|| _ = ended.recv_timeout(LAST_PATIENCE));
        }
        self.results.events.lock().take();
    }

    /// The heap that it takes, so that it is not taken for the program's.
    pub fn heap_bytes(&self) -> usize {
        self.results.heap_bytes.load(Relaxed)
    }
}

impl Drop for JobWatch {
    fn drop(&mut self) {
        if process::is_forked() {
            // The thread is the parent's, and may have held a channel's lock at the fork.
            std::mem::forget((self.thread.take(), Arc::clone(&self.results)));
        }
    }
}
