//! Finds growth in the rest of the job: its other processes, descriptors, threads and shared memory.

mod copies;
mod growth;
mod holes;
mod inspections;
mod members;
mod policy;
mod processes;
mod reading;
mod resources;
mod series;
mod words;

use leaktop_protocol::event::Language;
use leaktop_protocol::finding::Note;
use leaktop_protocol::job::Role;

use self::growth::RoleGrowth;
use self::members::Members;
use self::processes::ProcessCount;
pub use self::reading::{Container, Inspection, Limits, Pages, ProcessReading, Reading};
use self::resources::Resources;
use self::series::{Series, Timing};
use self::words::Writer;
use crate::cases::Described;

/// What the rest of the job has been measured to do. The diagnosis of the training process judges it with all else.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobReport {
    pub(crate) series: Vec<Described>,
    /// Whether the workers' growth is suspect, and the first answer on what they keep is under way.
    pub(crate) awaits_worker: bool,
    /// Remarks.
    pub notes: Vec<Note>,
}

impl JobReport {
    /// The report on a job that has not been read.
    pub fn of_notes(notes: Vec<Note>) -> Self {
        Self { notes, ..Self::default() }
    }
}

/// What the latest readings have said beyond their processes.
#[derive(Clone, Copy, Debug)]
struct Latest {
    step: u64,
    seconds: f64,
    shared_memory: Option<u64>,
    has_new_pages: bool,
}

/// Measures and explains the rest of the job, reading by reading.
#[derive(Debug)]
pub struct JobDiagnoser {
    members: Members,
    latest: Option<Latest>,
    microseconds: Series,
    workers: RoleGrowth,
    children: RoleGrowth,
    processes: ProcessCount,
    resources: Resources,
    writer: Writer,
    series: Vec<Described>,
}

impl JobDiagnoser {
    /// Its advice is in `language`.
    pub fn new(language: Language) -> Self {
        Self {
            members: Members::default(),
            latest: None,
            microseconds: Series::default(),
            workers: RoleGrowth::new(Role::Worker),
            children: RoleGrowth::new(Role::Child),
            processes: ProcessCount::default(),
            resources: Resources::default(),
            writer: Writer::new(language),
            series: Vec::new(),
        }
    }

    /// Takes in a reading. It is judged once a later step has ended, so that what follows the last step never counts.
    pub fn observe(&mut self, reading: &Reading, limits: &dyn Limits) {
        self.advance(reading.step, limits);
        let has_new_pages = self.latest.is_some_and(|latest| latest.has_new_pages)
            || reading.processes.iter().any(|process| process.pages.is_some());
        let Reading { step, seconds, shared_memory, .. } = *reading;
        self.latest = Some(Latest { step, seconds, shared_memory, has_new_pages });
        self.members.update(reading);
    }

    /// Takes note that `step` steps are complete.
    pub fn advance(&mut self, step: u64, limits: &dyn Limits) {
        if let Some(latest) = self.latest.take_if(|latest| latest.step < step) {
            self.review(latest, limits);
        }
    }

    fn review(&mut self, latest: Latest, limits: &dyn Limits) {
        let Self { members, workers, children, processes, writer, .. } = self;
        let step = latest.step;
        self.microseconds.observe(step, (latest.seconds * 1e6) as i64);
        // A median, so that a pause is no part of it.
        let now = Timing { step, seconds_per_step: self.microseconds.median_rate(step / 2, 1).unwrap_or(0.0) / 1e6 };
        self.series = vec![processes.review(now, members, writer)];
        for (growth, role) in [(workers, Role::Worker), (children, Role::Child)] {
            growth.observe(step, members, latest.has_new_pages);
            self.series.push(growth.review(now, members, processes.explains(role), limits, writer));
        }
        self.resources.review(now, members, latest.shared_memory, limits);
    }

    /// The worker that should be inspecting itself now.
    pub fn wanted_inspection(&self) -> Option<u32> {
        self.workers.inspections.asked
    }

    /// Takes in what that worker has found by `step`.
    pub fn take_inspection(&mut self, inspection: Inspection, step: u64) {
        self.workers.inspections.take_answer(inspection, step);
    }

    /// The worker that should say how many free bytes its heap has.
    pub fn wanted_holes(&self) -> Option<u32> {
        self.workers.holes.asked
    }

    /// Takes in its answer.
    pub fn take_holes(&mut self, bytes: u64) {
        self.workers.holes.bytes = bytes;
    }

    /// What it has found so far.
    pub fn report(&self) -> JobReport {
        let slow = self.workers.note.iter().chain(&self.children.note);
        let notes = self.resources.notes.iter().chain(slow).cloned().collect();
        JobReport { series: self.series.clone(), awaits_worker: self.workers.awaits_answer, notes }
    }

    /// The heap that grows with the run, so that it is not taken for the program's.
    pub fn heap_bytes(&self) -> usize {
        self.members.heap_bytes()
            + self.microseconds.heap_bytes()
            + self.workers.heap_bytes()
            + self.children.heap_bytes()
            + self.processes.heap_bytes()
            + self.resources.heap_bytes()
    }
}
