//! Decides whether a process leaks, where, why, and what would stop it.
//!
//! It runs in the training process at step boundaries, and knows libtorch only through [`Subject`].
//! Floors of per-site counts say *that* something grows; a snapshot, taken only then, says *why*.

mod advice;
mod blame;
mod cases;
mod cycles;
mod fixing;
pub mod floor;
mod graphs;
mod growth;
mod mechanism;
mod memory;
mod notes;
mod piles;
pub mod post_mortem;
mod review;
pub mod snapshot;
mod trials;

use std::collections::BTreeSet;

use leaktop_protocol::event::{Counts, Language, Sample};
use leaktop_protocol::finding::{Diagnosis, Growth, Note, Status, Verdict};
use leaktop_protocol::site::{Line, Site, SiteId};

use self::blame::Sources;
use self::cases::Case;
pub use self::fixing::Safety;
use self::growth::{CountFloors, Series, SiteFloors};
use self::memory::Memory;
use self::snapshot::Snapshot;
use self::trials::Measured;

/// Steps between two looks at the floors.
const REVIEW_EVERY: u64 = 4;
/// Growth is confirmed once it has spanned this many forward passes, and at least so many steps.
const CONFIRM_PASSES: u64 = 40;
const FEWEST_CONFIRM_STEPS: u64 = 12;

/// The process under diagnosis.
pub trait Subject {
    /// The live objects, or `None` if other threads are too busy to allow a look.
    fn snapshot(&mut self) -> Option<Snapshot>;
    /// The sites from id `known` on, with their lines.
    fn sites_from(&mut self, known: usize) -> Vec<Site>;
    /// The most steps after their own in which backward has run this site's nodes. `None` if it never has.
    fn backward_lag(&self, site: SiteId) -> Option<u64>;
    /// Runs the language's garbage collector, if it has one. Gives the heap bytes that this freed.
    fn collect_garbage(&mut self) -> u64;
    /// Looks for the variable that holds the tensors or storages at these addresses.
    fn holder(&mut self, addresses: &[usize]) -> Holder;
    /// Starts or continues a short look for the line that grows the heap.
    fn host_line(&mut self) -> HostLook;
}

/// What keeps some tensors alive.
#[derive(Clone, Debug, PartialEq)]
pub enum Holder {
    /// The language cannot tell, or the search ran out of time.
    Unknown,
    /// The whole program was searched in vain.
    Nobody,
    /// A variable, attribute or container.
    Variable {
        /// As the user would say it: `curve in main()`.
        path: String,
        /// The bare name in it: `curve`.
        name: String,
        /// Whether the tensors are a module's parameters.
        holds_parameters: bool,
        /// How full the container is, if it has a limit.
        filled: Option<f64>,
    },
}

/// The progress of a look for the line that grows the heap.
#[derive(Clone, Debug, PartialEq)]
pub enum HostLook {
    /// Ask again after some more steps.
    Looking,
    /// It is over, with or without a line.
    Done(Option<Line>),
}

/// What a step offers beyond its sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct StepExtras {
    /// The heap in use without the monitor's own, if it was read in this step.
    pub program_heap: Option<u64>,
    /// The forward passes in this step, if known. Accumulating gradients makes steps few and long.
    pub passes: Option<u64>,
}

/// The diagnosis of one process, kept up to date step by step.
#[derive(Debug, Default)]
pub struct Diagnoser {
    language: Language,
    step: u64,
    passes_per_step: u64,
    last_backward: Option<u64>,
    sites: Vec<Site>,
    sources: Sources,
    floors: SiteFloors,
    totals: CountFloors,
    memory: Memory,
    cases: Vec<Case>,
    next_case: u32,
    /// The growing series that the last snapshot was asked to explain.
    examined: BTreeSet<Series>,
    next_snapshot: u64,
    next_notes: u64,
    looking_at_host: bool,
    notes: Vec<Note>,
    trials: Vec<Measured>,
    /// What the confirmed findings add per step now.
    growth: Growth,
}

impl Diagnoser {
    /// A diagnoser whose advice is in `language`.
    pub fn new(language: Language) -> Self {
        Self { language, passes_per_step: 1, next_notes: 16, ..Self::default() }
    }

    /// Takes in a step whose `sites` are all those that changed. Returns whether the diagnosis may have changed.
    pub fn observe(&mut self, sample: &Sample, extras: StepExtras, subject: &mut dyn Subject) -> bool {
        self.step = sample.step;
        // Imports leave megabytes of garbage. Collected later, it would hide the heap's growth until then.
        if sample.step == 1 {
            subject.collect_garbage();
        }
        self.passes_per_step = extras.passes.unwrap_or(self.passes_per_step).max(1);
        if sample.backward_nodes > 0 {
            self.last_backward = Some(sample.step);
        }
        let totals = Counts { tensors: sample.tensors, bytes: sample.bytes, nodes: sample.nodes };
        self.floors.observe(sample.step, &sample.sites);
        self.totals.observe(sample.step, totals);
        self.memory.observe(sample, extras.program_heap.filter(|_| !self.looking_at_host));
        for trial in self.trials.iter_mut().rev().filter(|measured| measured.trial.is_on()) {
            let counts = trial.members.as_ref().map_or(totals, |members| self.floors.sum(members));
            trial.observe(sample.step, counts);
        }
        let is_due = sample.step.is_multiple_of(REVIEW_EVERY);
        if is_due {
            self.review(subject);
        }
        is_due
    }

    /// The steps that growth must span to be confirmed.
    fn span(&self) -> u64 {
        (CONFIRM_PASSES / self.passes_per_step).max(FEWEST_CONFIRM_STEPS)
    }

    /// The present conclusions. `last` is the latest sample.
    pub fn diagnosis(&self, last: &Sample, subject: &dyn Subject) -> Diagnosis {
        let findings = |confirmed| {
            let cases = self.cases.iter().filter(|case| case.is_confirmed() == confirmed);
            cases.map(|case| case.finding.clone()).collect::<Vec<_>>()
        };
        let (findings, suspects) = (findings(true), findings(false));
        let is_undecided =
            self.step < self.span() + 2 * REVIEW_EVERY || (self.step < 2 * self.span() && !suspects.is_empty());
        let verdict = match (findings.is_empty(), is_undecided) {
            (false, _) => Verdict::Leak,
            (true, true) => Verdict::TooEarly,
            (true, false) => Verdict::Healthy,
        };
        let is_growing = findings.iter().any(|finding| finding.status == Status::Growing);
        let mut feeds_loss: Vec<_> = self.floors.sites().filter(|&site| subject.backward_lag(site).is_some()).collect();
        feeds_loss.sort_unstable();
        Diagnosis {
            step: self.step,
            verdict,
            growth_per_step: self.growth,
            full_in: is_growing.then(|| self.memory.forecast(last, self.growth.bytes, self.span())).flatten(),
            findings,
            suspects,
            notes: self.notes.clone(),
            fixes: self.trials.iter().map(|measured| measured.trial.clone()).collect(),
            feeds_loss,
            answers: None,
        }
    }

    /// The heap that grows with the run, so that it is not taken for the program's.
    pub fn heap_bytes(&self) -> usize {
        self.floors.heap_bytes() + self.memory.heap_bytes()
    }

    /// Every site so far, by id.
    pub fn sites(&mut self, subject: &mut dyn Subject) -> &[Site] {
        self.sites.extend(subject.sites_from(self.sites.len()));
        &self.sites
    }
}
