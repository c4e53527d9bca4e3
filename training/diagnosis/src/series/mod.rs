//! Says *that* something grows, from the samples alone.

mod credits;
mod floor;
mod heap;
mod heap_readings;
mod levels;
mod memory;
mod rapid;
mod sites;
mod training;

use std::cmp::Ordering;

use leaktop_protocol::event::{Counts, Sample, Tracing};
use leaktop_protocol::site::{ADOPTED, SiteId};

pub use self::floor::{Floor, Trend};
use self::heap::Heap;
pub use self::heap::HeapGrowth;
pub use self::levels::{Level, Levels};
use self::memory::Memory;
pub use self::rapid::{RapidGrowth, RapidSeries};
use self::sites::SiteFloors;
pub use self::sites::{CountFloors, Counter, Pace, Quantity, Trends, growth_of, weight};
use self::training::Training;
use crate::policy::pace::{CONFIRM_PASSES, FEWEST_CONFIRM_STEPS, OLD_AGE, REVIEW_EVERY};
use crate::policy::trend::{QUIET_PERIODS, QUIET_STEPS};

/// What a step offers beyond its sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct StepExtras {
    /// The heap in use without the monitor's own, if it was read in this step.
    pub program_heap: Option<u64>,
    /// The forward passes in this step, if known. Accumulating gradients makes steps few and long.
    pub passes: Option<u64>,
    /// Whether the graph that the last step's backward ran was still alive in this step's forward pass.
    pub held_over: bool,
    /// Whether a CUDA graph that trains was replayed, which runs no backward that could be seen.
    pub has_replayed_training: bool,
    /// How many operators that apply weights have had a shape for the first time.
    pub new_shapes: u64,
    /// All that the counters have alive, which includes what no operator has returned.
    pub counted: Counts,
    /// What is alive of that which was made untraced.
    pub untraced: Counts,
    /// That, and what the ledger has adopted.
    pub without_site: Counts,
    /// Whether the step only repeated the one before. It may be taken in later, when the program has moved on.
    pub is_repeat: bool,
}

/// All that the samples so far show.
#[derive(Debug, Default)]
pub struct Measurements {
    /// The steps complete.
    pub step: u64,
    passes_per_step: u64,
    /// Whether the last of them only repeated the one before.
    pub is_repeat: bool,
    /// Whether backward has ever run.
    pub has_trained: bool,
    /// The steps in a row that have been traced from their start.
    pub traced_steps: u64,
    /// The sites' counts are not judged before this step, since light mode has left growth untraced.
    sites_resume_at: u64,
    /// Whether the program made tensors before the monitor began. Only those that it used at once are counted.
    pub has_older_tensors: bool,
    /// The tensors alive, and those of them that were made untraced.
    pub tensors: u64,
    untraced_tensors: u64,
    /// The latest traced step in which some of those died, other than a loop's variables.
    untraced_died_at: Option<u64>,
    pub training: Training,
    pub sites: SiteFloors,
    pub totals: CountFloors,
    pub memory: Memory,
    pub heap: Heap,
    /// The new shapes per step, as a moving average over a span.
    pub new_shapes: f64,
    /// What is left of the host, and of the fullest accelerator.
    pub host_room: Option<u64>,
    pub device_room: Option<u64>,
    /// The counters that were growing at the last review.
    pub trends: Trends,
    /// The weight that the totals gained per step then, and since when they had.
    pub rate_of_totals: f64,
    pub totals_grow_since: Option<u64>,
}

pub fn totals_of(sample: &Sample) -> Counts {
    Counts { tensors: sample.tensors, bytes: sample.bytes, nodes: sample.nodes }
}

impl Measurements {
    pub fn observe(&mut self, sample: &Sample, extras: StepExtras) {
        (self.step, self.is_repeat) = (sample.step, extras.is_repeat);
        self.has_trained |= sample.backward_nodes > 0;
        self.memory.observe(sample, extras.program_heap);
        let is_traced = sample.tracing.is_none_or(Tracing::is_whole);
        self.traced_steps = if is_traced { self.traced_steps + 1 } else { 0 };
        // Module calls may go unheard in a step that is not traced, and the count is the lesser of two steps'.
        self.passes_per_step = extras.passes.filter(|_| self.traced_steps >= 2).unwrap_or(self.passes_per_step);
        self.follow_refills(sample, extras.untraced.tensors < self.untraced_tensors);
        (self.tensors, self.untraced_tensors) = (sample.tensors, extras.untraced.tensors);
        self.has_older_tensors |= sample.sites.iter().any(|row| row.site == ADOPTED && row.tensors > 0);
        self.training.observe(sample, extras);
        self.sites.observe(sample.step, &sample.sites);
        self.totals.observe(sample.step, totals_of(sample));
        self.heap.observe(sample, extras.program_heap);
        if is_traced {
            self.new_shapes += (extras.new_shapes as f64 - self.new_shapes) / self.span() as f64;
        }
        self.host_room = sample.host_free;
        self.device_room = sample.devices.iter().filter_map(|device| device.room).min();
    }

    /// A full buffer's line loses its entries in a gap and gets them back when tracing resumes, which is no growth.
    fn follow_refills(&mut self, sample: &Sample, have_untraced_died: bool) {
        // Until then, a loop's variables are replacing untraced ones.
        if self.traced_steps < OLD_AGE {
            return self.sites.thinned.extend(self.sites.changed(&sample.sites, Ordering::Less));
        }
        let rising = self.sites.changed(&sample.sites, Ordering::Greater);
        rising.iter().for_each(|site| _ = self.sites.thinned.remove(site));
        if have_untraced_died {
            self.untraced_died_at = Some(sample.step);
            if self.totals_grow_since.is_none() {
                self.sites.restart(&rising);
            }
        }
    }

    pub fn find_trends(&mut self) {
        let (step, span) = (self.step, self.span());
        self.totals_grow_since = self.totals.growing_since(step, span);
        self.rate_of_totals = self.totals_grow_since.map_or(0.0, |_| weight(self.totals.growth(step, span)));
        if self.has_site_counts() {
            self.trends = self.sites.trends(step, span);
        }
        if self.totals_grow_since.is_none() {
            self.trends.retain(|(_, site), _| !self.sites.thinned.contains(site));
        }
        self.heap.find_growth(self.step, self.span());
    }

    /// The room that is left in the memory whose tensors grow: an accelerator's if any do there, or else the host's.
    pub fn room_for_tensors(&self) -> Option<u64> {
        if self.memory.accelerator_grows(self.step, self.span()) { self.device_room } else { self.host_room }
    }

    pub fn passes_per_step(&self) -> u64 {
        self.passes_per_step.max(1)
    }

    /// The steps that growth must span to be confirmed.
    pub fn span(&self) -> u64 {
        (CONFIRM_PASSES / self.passes_per_step()).max(FEWEST_CONFIRM_STEPS)
    }

    /// Forgets the past of these sites and of the totals, so that what a fix gave back is not taken for a sawtooth.
    pub fn restart(&mut self, sites: &[SiteId]) {
        self.sites.restart(sites);
        self.totals = CountFloors::default();
        self.memory.restart();
        self.heap.restart();
    }

    /// Whether traced tensors have lately taken the place of untraced ones.
    pub fn are_untraced_replaced(&self) -> bool {
        self.untraced_died_at.is_some_and(|step| self.step <= step + QUIET_PERIODS * QUIET_STEPS)
    }

    /// Whether the sites' counts cover enough of the latest steps to be judged.
    pub fn has_site_counts(&self) -> bool {
        self.step >= self.sites_resume_at
    }

    /// Whether they have been judged since.
    pub fn has_reviewed_sites(&self) -> bool {
        self.step >= self.sites_resume_at.saturating_add(REVIEW_EVERY)
    }

    /// Growth goes untraced from now on. Its counts are then unknown, and not level.
    pub fn rest(&mut self) {
        self.sites_resume_at = u64::MAX;
    }

    /// The sites start anew, and are judged again after `patience` steps.
    pub fn resume(&mut self, patience: u64) {
        self.sites.restart(&Vec::from_iter(self.sites.sites()));
        self.sites_resume_at = self.step + patience;
    }

    pub fn heap_bytes(&self) -> usize {
        self.sites.heap_bytes() + self.memory.heap_bytes() + self.heap.heap_bytes()
    }
}
