//! The work of the job's thread: read, judge, and tell.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use flume::{Receiver, RecvTimeoutError, Sender};
use leaktop_diagnosis::job::{Inspection, JobDiagnoser, JobReport, Reading};
use leaktop_protocol::event::{Event, Language};
use leaktop_protocol::job::Job;
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use super::feed::Feed;
use super::inspections::Question;
use super::pace::{LONGEST_WAIT, Pace};
use super::tree::{TRAINING_THREAD_NAME, Tree};
use super::{limits, origins};
use crate::observer::Observer;
use crate::system::process;

/// How often a process that has not yet trained is checked. A launcher or a worker never will, and is never read.
const IDLE_WAIT: Duration = Duration::from_millis(25);

/// What the thread leaves for the engine.
pub struct Results {
    pub report: Mutex<Option<JobReport>>,
    pub heap_bytes: AtomicUsize,
    /// The engine takes it away at the end, even if the thread is stuck in the kernel.
    pub events: Mutex<Option<Sender<Event>>>,
}

impl Results {
    fn send(&self, job: Option<Job>) {
        if let Some((events, job)) = self.events.lock().as_ref().zip(job) {
            _ = events.try_send(Event::Job(job));
        }
    }
}

pub struct Sampler {
    observer: Arc<Observer>,
    results: Arc<Results>,
    tree: Tree,
    diagnoser: JobDiagnoser,
    pace: Pace,
    feed: Feed,
    inspection: Question<Inspection>,
    holes: Question<Option<u64>>,
}

fn processor_seconds() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

impl Sampler {
    pub fn new(observer: Arc<Observer>, results: Arc<Results>, tree: Tree) -> Self {
        let diagnoser = JobDiagnoser::new(observer.runtime.language());
        let (inspection, holes) = (Question::inspection(), Question::holes());
        Self { observer, results, tree, diagnoser, pace: Pace::default(), feed: Feed::default(), inspection, holes }
    }

    fn step(&self) -> u64 {
        self.observer.step.load(Relaxed)
    }

    /// Follows the job until `stop` is closed.
    pub fn run(mut self, stop: &Receiver<()>) {
        let goes_on = |wait| stop.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
        while self.step() == 0 && goes_on(IDLE_WAIT) {}
        if self.step() == 0 {
            return;
        }
        process::name_thread(TRAINING_THREAD_NAME);
        let (started, mut last) = (Instant::now(), (0, 0.0));
        let now = || started.elapsed().as_secs_f64();
        loop {
            let (step, time, cost) = (self.step(), now(), processor_seconds());
            if step != last.0 || time - last.1 >= LONGEST_WAIT {
                let walks_pages = self.pace.is_walk_due(time, step, self.tree.has_descendants());
                self.read(step, time, walks_pages);
                self.pace.spent(time, step, processor_seconds() - cost, walks_pages, self.tree.has_descendants());
                last = (step, time);
            }
            let wait = Duration::from_secs_f64((self.pace.next_reading - now()).max(0.0));
            if !goes_on(if step == last.0 && time > last.1 { wait.max(IDLE_WAIT) } else { wait }) {
                return self.close(now());
            }
        }
    }

    fn read(&mut self, step: u64, seconds: f64, walks_pages: bool) {
        self.take_answers(step);
        let (processes, shares) = self.tree.read(origins::take(), walks_pages);
        let shared_memory = limits::shared_memory().map(|(used, _)| used);
        self.diagnoser.observe(&Reading { step, seconds, processes, shared_memory }, &self.tree.procfs);
        if !shares.is_empty() {
            let job = Job { step, bytes: shares.iter().map(|process| process.bytes).sum(), processes: shares };
            self.results.send(self.feed.offer(job, seconds));
        }
        self.ask();
        self.publish();
    }

    fn take_answers(&mut self, step: u64) {
        if let Some(inspection) = self.inspection.take_answer() {
            self.diagnoser.take_inspection(inspection, step);
        }
        if let Some(bytes) = self.holes.take_answer().flatten() {
            self.diagnoser.take_holes(bytes);
        }
    }

    fn ask(&mut self) {
        if self.observer.runtime.language() == Language::Python {
            self.inspection.put_to(self.diagnoser.wanted_inspection());
            self.holes.put_to(self.diagnoser.wanted_holes());
        }
    }

    fn publish(&self) {
        let mut report = self.diagnoser.report();
        report.notes.extend(self.tree.unseen.notes());
        *self.results.report.lock() = Some(report);
        let own = self.diagnoser.heap_bytes() + self.tree.heap_bytes() + self.feed.heap_bytes();
        self.results.heap_bytes.store(own, Relaxed);
    }

    fn close(mut self, seconds: f64) {
        let step = self.step();
        self.read(step, seconds, true);
        self.results.send(self.feed.close(step));
    }
}
