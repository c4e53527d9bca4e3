//! The readings of a step that do not come from the ledger, each taken only as often as it is cheap.

use std::time::{Duration, Instant};

use leaktop_protocol::event::Sample;

use crate::system::{heap, host};

const HOST_FREE_EVERY: Duration = Duration::from_secs(1);
/// Resident memory takes a system call, which is a noticeable part of a step that is shorter than this and not traced.
const UNTRACED_RSS_EVERY: Duration = Duration::from_millis(20);
/// The heap is read by steps and not by the clock, so that a verdict does not depend on the machine. The interval
/// widens from the first of these to the second, gradually, so that steady growth still looks regular.
const FEWEST_HEAP_STEPS: u64 = 4;
const MOST_HEAP_STEPS: u64 = 256;
const HEAP_READINGS_PER_RUN: u64 = 16;
/// A reading walks the holes between live objects, so every so many of those widen the interval by a step.
const OBJECTS_PER_HEAP_STEP: u64 = 400;
/// A heap that sets a record by this much is read as often as at the start, so that a late leak is called as soon.
const HEAP_RECORD_BYTES: u64 = 512 << 10;

/// When a step ended, in seconds since the start, and how long it took.
#[derive(Clone, Copy)]
pub struct Timing {
    pub step: u64,
    pub time: f64,
    pub ms: f64,
}

pub struct Gauges {
    started: Instant,
    step_began: Instant,
    host_free: Option<(Instant, Option<u64>)>,
    rss: (Instant, Option<u64>),
    heap: Option<u64>,
    most_heap: u64,
    counts_objects: bool,
    next_heap_step: u64,
    /// The step from which the interval widens.
    paced_from: u64,
}

impl Gauges {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            started: now,
            step_began: now,
            host_free: None,
            rss: (now, None),
            heap: None,
            most_heap: 0,
            counts_objects: false,
            next_heap_step: 2,
            paced_from: 0,
        }
    }

    /// Call it when training goes on, so that neither a pause nor the monitor counts as step time.
    pub fn begin_step(&mut self) {
        self.step_began = Instant::now();
    }

    /// Takes a pause within the step out of its time.
    pub fn leave_out(&mut self, pause: Duration) {
        self.step_began += pause;
    }

    pub fn step_seconds(&self) -> f64 {
        self.step_began.elapsed().as_millis() as f64 / 1e3
    }

    pub fn timing(&self, step: u64, ended: Instant) -> Timing {
        let microseconds = |since| ended.saturating_duration_since(since).as_micros() as f64;
        Timing { step, time: microseconds(self.started) / 1e6, ms: microseconds(self.step_began) / 1e3 }
    }

    /// Whether a step that is not traced would get a new reading of any of them.
    pub fn are_due(&self, step: u64, ended: Instant) -> bool {
        step >= self.next_heap_step || ended >= self.rss.0 + UNTRACED_RSS_EVERY
    }

    /// The sample of a step that ended at `ended`, without its counts, and the heap if it was read just now.
    pub fn read(&mut self, step: u64, ended: Instant, live_objects: u64, is_traced: bool) -> (Sample, Option<u64>) {
        if self.host_free.is_none_or(|(at, _)| ended.saturating_duration_since(at) >= HOST_FREE_EVERY) {
            self.host_free = Some((ended, host::host_free()));
        }
        if is_traced || ended >= self.rss.0 + UNTRACED_RSS_EVERY {
            self.rss = (ended, host::rss());
        }
        let fresh_heap = (step >= self.next_heap_step).then(|| self.read_heap(step, live_objects)).flatten();
        let Timing { time, ms, .. } = self.timing(step, ended);
        let sample = Sample {
            step,
            time,
            ms,
            rss: self.rss.1,
            heap: self.heap,
            host_free: self.host_free.and_then(|(_, free)| free),
            ..Sample::default()
        };
        (sample, fresh_heap)
    }

    fn read_heap(&mut self, step: u64, live_objects: u64) -> Option<u64> {
        let reading = heap::bytes_in_use();
        // While tracemalloc runs, Python does not say what its small objects take.
        self.counts_objects |= reading.is_some_and(|(_, has_objects)| has_objects);
        self.heap = reading.filter(|&(_, has_objects)| has_objects == self.counts_objects).map(|(bytes, _)| bytes);
        let heap = self.heap.unwrap_or(0);
        if heap >= self.most_heap + HEAP_RECORD_BYTES {
            self.paced_from = step;
        }
        self.most_heap = self.most_heap.max(heap);
        let by_age = ((step - self.paced_from) / HEAP_READINGS_PER_RUN).clamp(FEWEST_HEAP_STEPS, MOST_HEAP_STEPS);
        self.next_heap_step = step + by_age.max(live_objects / OBJECTS_PER_HEAP_STEP);
        self.heap
    }
}
