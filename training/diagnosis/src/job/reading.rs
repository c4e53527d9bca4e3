//! What the probe reads of the job, and what it learns inside a worker.

use std::sync::Arc;

use leaktop_protocol::job::Role;
use leaktop_protocol::site::Line;

/// The job at one tick of the clock.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// The steps complete.
    pub step: u64,
    /// Seconds since the first step.
    pub seconds: f64,
    /// The training process first.
    pub processes: Vec<ProcessReading>,
    /// The bytes in use in `/dev/shm`, by any program.
    pub shared_memory: Option<u64>,
}

/// One process. All but `pages` is cheap to read.
#[derive(Clone, Debug, Default)]
pub struct ProcessReading {
    /// Its id.
    pub pid: u32,
    /// What it is to the job.
    pub role: Role,
    /// What the kernel calls it.
    pub name: String,
    /// The user's lines that started it, innermost first.
    pub origin: Option<Arc<[Line]>>,
    /// It or an ancestor trains under a monitor of its own, which reports its growth.
    pub is_watched: bool,
    /// It sleeps until something arrives, as a process that is still starting does not.
    pub is_waiting: bool,
    /// The bytes of its mapped libraries.
    pub libraries: u64,
    /// Its anonymous memory, resident or swapped out. Copying a page does not change it, nor does any other process.
    pub anonymous: u64,
    /// The shared memory that it has mapped and touched.
    pub shared_memory: u64,
    /// Its threads.
    pub threads: Option<u64>,
    /// Its open files.
    pub descriptors: Option<u64>,
    /// What a walk of its page tables gave, if there was one at this tick.
    pub pages: Option<Pages>,
}

/// What a process has done with its pages, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pages {
    /// The proportional set size.
    pub proportional: u64,
    /// Its anonymous part, where the kernel says.
    pub proportional_anonymous: Option<u64>,
    /// Resident anonymous pages, shared or not.
    pub anonymous: u64,
    /// Written pages that no other process maps.
    pub private: u64,
    /// Pages that the process has itself touched, less those of files. A fork starts with none.
    pub touched: i64,
    /// Its minor faults, at a page each. Every copy takes one.
    pub faulted: u64,
}

/// What a worker has found in itself.
#[derive(Clone, Debug, Default)]
pub struct Inspection {
    /// The line whose objects pile up.
    pub line: Option<Line>,
    /// The data set's container that grew most.
    pub growing: Option<Container>,
    /// The data set's container with the most Python objects.
    pub largest: Option<Container>,
}

/// A list, dict or cache that a worker's data set can reach.
#[derive(Clone, Debug, Default)]
pub struct Container {
    /// As the data set's code would name it: `self.cache`.
    pub name: String,
    /// Its items.
    pub length: u64,
    /// The most that it will hold.
    pub limit: Option<u64>,
    /// The line that stores into it, or else one that reads it.
    pub line: Option<Line>,
}

/// How much is left of what can run out. It is asked only while something grows.
pub trait Limits {
    /// Bytes of the host's memory.
    fn host_free(&self) -> Option<u64>;
    /// The most files that this process may have open.
    fn most_descriptors(&self, pid: u32) -> Option<u64>;
    /// The threads that this process, which has `threads`, may still start.
    fn threads_left(&self, pid: u32, threads: u64) -> Option<u64>;
    /// The size of `/dev/shm`.
    fn shared_memory_size(&self) -> Option<u64>;
}
