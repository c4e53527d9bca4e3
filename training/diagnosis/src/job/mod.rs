//! Finds growth in the rest of the job: its other processes, descriptors, threads and shared memory.

mod case;
mod copies;
mod growth;
mod holes;
mod looks;
mod members;
mod pile;
mod policy;
mod reading;
mod resources;
mod series;
#[cfg(test)]
mod tests;
mod words;

use leaktop_protocol::event::Language;
use leaktop_protocol::finding::{Forecast, Withdrawal};
use leaktop_protocol::job::Role;

use self::case::{Case, Moment};
use self::growth::RoleGrowth;
use self::members::Members;
use self::pile::Pile;
use self::policy::{FARTHEST_SECONDS, MOST_WITHDRAWALS};
pub use self::reading::{Container, Limits, Pages, ProcessReading, Reading, WorkerLook};
use self::resources::Resources;
use self::series::Series;
use self::words::Writer;
use crate::conclusions::{Conclusions, first_id};

/// What the latest readings have said beyond their processes.
#[derive(Clone, Copy, Debug)]
struct Latest {
    step: u64,
    seconds: f64,
    shared_memory: Option<u64>,
    has_new_pages: bool,
}

/// The diagnosis of the rest of the job, kept up to date reading by reading.
#[derive(Debug)]
pub struct JobDiagnoser {
    members: Members,
    latest: Option<Latest>,
    microseconds: Series,
    workers: RoleGrowth,
    children: RoleGrowth,
    pile: Pile,
    resources: Resources,
    writer: Writer,
    withdrawn: Vec<Withdrawal>,
    full_in: Option<Forecast>,
}

impl JobDiagnoser {
    /// Its advice is in `language`.
    pub fn new(language: Language) -> Self {
        Self {
            members: Members::default(),
            latest: None,
            microseconds: Series::default(),
            workers: RoleGrowth::new(Role::Worker, first_id::JOB),
            children: RoleGrowth::new(Role::Child, first_id::JOB + 1),
            pile: Pile::new(first_id::JOB + 2),
            resources: Resources::default(),
            writer: Writer::new(language),
            withdrawn: Vec::new(),
            full_in: None,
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
        let Self { members, workers, children, pile, writer, withdrawn, .. } = self;
        let step = latest.step;
        self.microseconds.observe(step, (latest.seconds * 1e6) as i64);
        // A median, so that a pause is no part of it.
        let now = Moment { step, seconds_per_step: self.microseconds.median_rate(step / 2, 1).unwrap_or(0.0) / 1e6 };
        pile.observe(step, members);
        withdrawn.extend(pile.review(now, members));
        pile.publish(members, writer);
        for (growth, role) in [(workers, Role::Worker), (children, Role::Child)] {
            growth.observe(step, members, latest.has_new_pages);
            withdrawn.extend(growth.review(now, members, pile.explains(role), limits));
            growth.publish(members, writer);
        }
        withdrawn.drain(..withdrawn.len().saturating_sub(MOST_WITHDRAWALS));
        self.resources.review(now, members, latest.shared_memory, limits);
        self.full_in = self.forecast(now, limits);
    }

    fn cases(&self) -> [&Case; 3] {
        [&self.workers.case, &self.children.case, &self.pile.case]
    }

    fn forecast(&self, now: Moment, limits: &dyn Limits) -> Option<Forecast> {
        let free = self.cases().into_iter().any(Case::is_confirmed).then(|| limits.host_free())??;
        let growths = [&self.workers, &self.children].into_iter().filter(|all| all.can_take(free, &self.members));
        let cases = growths.map(|growth| &growth.case).chain([&self.pile.case]).filter(|case| case.is_confirmed());
        let rate: f64 = cases.flat_map(|case| &case.finding).map(|finding| finding.growth_per_step.bytes).sum();
        let steps = (rate >= 1.0).then(|| (free as f64 / rate).round())?;
        let seconds = steps * now.seconds_per_step;
        (seconds <= FARTHEST_SECONDS).then(|| Forecast { memory: "host".to_owned(), steps, seconds })
    }

    /// The worker that should be looking into itself now.
    pub fn wanted_look(&self) -> Option<u32> {
        self.workers.looks.asked
    }

    /// Takes in what that worker has found by `step`.
    pub fn take_look(&mut self, look: WorkerLook, step: u64) {
        self.workers.looks.take_answer(look, step);
        self.workers.publish(&self.members, &mut self.writer);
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
    pub fn conclusions(&self) -> Conclusions {
        Conclusions {
            findings: self.cases().into_iter().filter_map(|case| case.finding.clone()).collect(),
            withdrawn: self.withdrawn.clone(),
            notes: self
                .resources
                .notes
                .iter()
                .cloned()
                .chain(self.workers.notes())
                .chain(self.children.notes())
                .collect(),
            full_in: self.full_in.clone(),
        }
    }

    /// The heap that grows with the run, so that it is not taken for the program's.
    pub fn heap_bytes(&self) -> usize {
        self.members.heap_bytes()
            + self.microseconds.heap_bytes()
            + self.workers.heap_bytes()
            + self.children.heap_bytes()
            + self.pile.heap_bytes()
            + self.resources.heap_bytes()
    }
}
