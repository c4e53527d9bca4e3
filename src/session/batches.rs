//! Takes the watch's events in batches, since waking a thread for each would cost training more than the probe does.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use flume::{Receiver, RecvTimeoutError};
use leaktop_probe::report_viewer_heap;
use leaktop_protocol::event::{Event, Start};
use leaktop_view::board::Board;
use parking_lot::Mutex;

/// How long the thread that takes the events waits for one before it sees to its other work.
const IDLE_TICK: Duration = Duration::from_millis(100);
/// A killed process loses what it had not yet sent, so the rest between two batches is a small share of the run so far.
const REST_SHARE: f64 = 0.04;
const SHORTEST_REST: Duration = Duration::from_millis(5);
const LONGEST_REST: Duration = Duration::from_millis(60);

pub struct Events {
    pub receiver: Receiver<Event>,
    /// Kept at the bytes of the latest sample.
    pub tensor_bytes: Arc<AtomicU64>,
    /// Kept at the bytes of the latest reading of the job, and 0 before the first.
    pub job_bytes: Arc<AtomicU64>,
    /// Set before the first step, by a process that did not know its rank at the start.
    pub rank: Arc<OnceLock<u32>>,
    /// A board of one run to keep up to date, for a program that shows it while the viewer is its parent.
    pub mirror: Option<Arc<Mutex<Board>>>,
}

impl Events {
    /// Calls `take` with each batch, which may be empty, until the watch has finished.
    pub fn in_batches(self, mut take: impl FnMut(Vec<Event>)) {
        let (mut first_step, mut start) = (None, None);
        loop {
            let first = match self.receiver.recv_timeout(IDLE_TICK) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            let mut batch: Vec<_> = first.into_iter().chain(self.receiver.drain()).collect();
            let is_first = matches!(batch.first(), Some(Event::Start(_)));
            if let Some(Event::Start(first)) = batch.first() {
                start = Some(first.clone());
            }
            if let Some(&rank) = self.rank.get()
                && let Some(start) = start.take().filter(|start| start.rank != Some(rank))
            {
                batch.insert(usize::from(is_first), Event::Start(Start { rank: Some(rank), ..start }));
            }
            if let Some(Event::Sample(sample)) = batch.iter().rfind(|event| matches!(event, Event::Sample(_))) {
                self.tensor_bytes.store(sample.bytes, Relaxed);
                first_step.get_or_insert_with(Instant::now);
            }
            if let Some(Event::Job(job)) = batch.iter().rfind(|event| matches!(event, Event::Job(_))) {
                self.job_bytes.store(job.bytes, Relaxed);
            }
            if let Some(mut board) = self.mirror.as_ref().map(|board| board.lock()) {
                batch.iter().for_each(|event| board.runs[0].apply(event.clone()));
                report_viewer_heap(board.heap_bytes());
            }
            take(batch);
            if !self.receiver.is_disconnected() {
                let trained = first_step.map_or(Duration::ZERO, |at| at.elapsed());
                thread::sleep(trained.mul_f64(REST_SHARE).clamp(SHORTEST_REST, LONGEST_REST));
            }
        }
    }
}
