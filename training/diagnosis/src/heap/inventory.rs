//! When the program's containers are counted, and which of those that grow are evidence of a leak.

use crate::growth::{HeapGrowth, Measurements};
use crate::holder::{Contents, Grower, Keeper, Keeping};
use crate::policy::heap::{INVENTORY_BACKOFF, LARGE_BYTES, LIBRARY_SPANS, NUMBERS_PER_PASS, OBJECTS_PER_PASS};

/// The first inventory is a baseline. Each later one shows what has grown since the one before.
#[derive(Debug, Default)]
pub struct Schedule {
    last: Option<u64>,
    next: u64,
    /// Whether the last had a baseline, and whether the growth was large by then.
    has_answer: bool,
    was_large: bool,
}

impl Schedule {
    /// The steps since an inventory that can serve as the baseline for `growth`.
    pub fn steps_since_last(&self, growth: HeapGrowth, measured: &Measurements) -> Option<u64> {
        self.last.filter(|last| last + measured.span() >= growth.trend.since).map(|last| measured.step - last)
    }

    pub fn is_due(&self, growth: HeapGrowth, measured: &Measurements) -> bool {
        let (step, span, trend) = (measured.step, measured.span(), growth.trend);
        let Some(steps) = self.steps_since_last(growth, measured) else { return step >= trend.since + span / 2 };
        let has_become_large = growth.gain >= LARGE_BYTES && !self.was_large;
        trend.lasting && steps >= (span / 4).max(2 * trend.period) && (step >= self.next || has_become_large)
    }

    /// `is_promising` says that a container needs only more time to count as a leak.
    pub fn taken(&mut self, growth: HeapGrowth, measured: &Measurements, is_promising: bool) {
        let (step, has_answer) = (measured.step, self.steps_since_last(growth, measured).is_some());
        let wait = step.saturating_sub(growth.trend.since) * if is_promising { 1 } else { INVENTORY_BACKOFF - 1 };
        let (next, was_large) = (step + if has_answer { wait } else { 0 }, has_answer && growth.gain >= LARGE_BYTES);
        *self = Self { last: Some(step), next, has_answer, was_large };
    }

    pub fn has_answer(&self, growth: HeapGrowth, measured: &Measurements) -> bool {
        self.has_answer && self.steps_since_last(growth, measured).is_some()
    }

    /// Whether the containers have been looked at since the growth became large.
    pub fn has_seen_large(&self, growth: HeapGrowth, measured: &Measurements) -> bool {
        self.was_large && self.has_answer(growth, measured)
    }
}

/// A container that grows, per step.
#[derive(Debug)]
pub struct Pile {
    pub keeper: Option<Keeper>,
    pub contents: Contents,
    pub length: u64,
    pub entries: f64,
    pub rate: f64,
    /// For how many steps it must have grown at this pace.
    pub age: u64,
}

impl Pile {
    pub fn new(Grower { keeper, length, added, bytes, contents }: Grower, steps: u64) -> Self {
        let per_step = |amount: u64| amount as f64 / steps as f64;
        let age = length.saturating_mul(steps) / added.max(1);
        Self { keeper, contents, length, entries: per_step(added), rate: per_step(bytes), age }
    }

    pub fn keeping(&self) -> Option<Keeping> {
        self.keeper.as_ref().map(|keeper| keeper.keeping)
    }

    pub fn is_garbage(&self) -> bool {
        matches!(self.keeping(), Some(Keeping::Garbage | Keeping::Uncollected))
    }

    /// Whether it is more than a log. `heap_rate` is all that the heap gains.
    pub fn matters(&self, heap_rate: f64, measured: &Measurements) -> bool {
        let passes = measured.passes_per_step() as f64;
        match (self.keeping(), self.contents) {
            (None | Some(Keeping::Uncollected), _) => false,
            (Some(Keeping::Hooks | Keeping::Profiler | Keeping::TracedGraphs), _) => true,
            (Some(Keeping::Garbage), Contents::Opaque) => heap_rate >= NUMBERS_PER_PASS * passes,
            (_, Contents::Numbers) => self.rate.min(heap_rate) >= NUMBERS_PER_PASS * passes,
            _ => self.rate.min(heap_rate) >= OBJECTS_PER_PASS * passes,
        }
    }

    /// Whether it has grown along with the heap, and is no list that is emptied every few steps.
    pub fn has_lasted(&self, growth: HeapGrowth, measured: &Measurements) -> bool {
        let (span, heap_age) = (measured.span(), measured.step.saturating_sub(growth.trend.since));
        let is_users = self.keeper.as_ref().is_some_and(|keeper| keeper.is_users);
        let needed = if is_users || growth.gain >= LARGE_BYTES { span * 3 / 4 } else { span * LIBRARY_SPANS };
        self.age.min(heap_age) >= needed && self.age * INVENTORY_BACKOFF >= heap_age.min(span * LIBRARY_SPANS)
    }
}
