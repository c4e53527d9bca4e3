//! When the program's containers are counted, and which of those that grow are evidence of a leak.

use leaktop_protocol::text::{counted, signed_count};

use crate::holder::{ContainerGrowth, Contents, Holder, HolderKind};
use crate::policy::heap::{
    CACHE_BYTES, INVENTORY_BACKOFF, LARGE_BYTES, LIBRARY_SPANS, NUMBERS_PER_PASS, OBJECTS_PER_STEP, WANDER_BYTES,
};
use crate::policy::pace::{MEASURABLE_BYTES, PATIENCE_DIVISOR};
use crate::policy::trend::QUIET_STEPS;
use crate::series::{HeapGrowth, Measurements};
use crate::subject::Reach;

/// The first inventory is a baseline. Each later one shows what has grown since the one before.
#[derive(Debug, Default)]
pub struct Inventories {
    pub reach: Reach,
    last: Option<u64>,
    next: u64,
    /// Whether the last had a baseline, and whether the growth was large by then.
    has_answer: bool,
    was_large: bool,
    /// The heap's level at the last, and its rate up to then.
    heap: (f64, f64),
    pub has_ever_answered: bool,
    /// How many have been taken since the heap lost its trend, to check on the containers that were growing.
    pub checks: u32,
}

impl Inventories {
    /// Every heap creeps a little, so libraries' objects are walked only for growth that is, or soon will be, more than
    /// that. `unexplained` is the share of it that the containers of the last inventory leave.
    pub fn widen_for(&mut self, growth: HeapGrowth, unexplained: f64, measured: &Measurements) {
        let is_fast = 2.0 * growth.trend.rate * measured.span() as f64 >= WANDER_BYTES;
        let is_large =
            growth.gain >= if self.has_answer && unexplained > 0.5 { WANDER_BYTES } else { MEASURABLE_BYTES };
        if self.reach == Reach::Users && (is_fast || is_large) {
            // The counts so far are no baseline for a wider one.
            *self = Self { reach: Reach::Whole, has_ever_answered: self.has_ever_answered, ..Self::default() };
        }
    }

    /// The steps since an inventory that can serve as the baseline for `growth`.
    pub fn steps_since_last(&self, growth: HeapGrowth, measured: &Measurements) -> Option<u64> {
        self.last.filter(|last| last + measured.span() >= growth.trend.since).map(|last| measured.step - last)
    }

    pub fn is_due(&self, growth: HeapGrowth, measured: &Measurements) -> bool {
        let (step, span, trend) = (measured.step, measured.span(), growth.trend);
        let Some(steps) = self.steps_since_last(growth, measured) else { return step >= trend.since + span / 2 };
        let has_become_large = growth.gain >= LARGE_BYTES && !self.was_large;
        // The last inventory says nothing of growth that has begun since.
        let (level, rate) = self.heap;
        let has_sped_up = measured.heap.level().bytes - level - 2.0 * rate * steps as f64 >= 2.0 * WANDER_BYTES;
        trend.lasting
            && steps >= (span / 4).max(2 * growth.latest.period)
            && (step >= self.next || has_become_large || has_sped_up)
    }

    /// `is_open` says that a container has yet to be settled, so that the next count should come sooner.
    pub fn taken(&mut self, growth: HeapGrowth, measured: &Measurements, is_open: bool) {
        let (step, has_answer) = (measured.step, self.steps_since_last(growth, measured).is_some());
        let wait = step.saturating_sub(growth.trend.since) * if is_open { 1 } else { INVENTORY_BACKOFF - 1 };
        let (next, was_large) = (step + if has_answer { wait } else { 0 }, has_answer && growth.gain >= LARGE_BYTES);
        let heap = (measured.heap.level().bytes, growth.trend.rate);
        let has_ever_answered = self.has_ever_answered || has_answer;
        *self = Self {
            reach: self.reach,
            last: Some(step),
            next,
            has_answer,
            was_large,
            heap,
            has_ever_answered,
            checks: 0,
        };
    }

    /// The first check still shows the growth since the count before it, so a second follows soon. Later ones are rarer.
    pub fn is_check_due(&self, step: u64) -> bool {
        let wait = |last: u64| QUIET_STEPS.max(if self.checks < 2 { last / PATIENCE_DIVISOR } else { last / 2 });
        self.last.is_some_and(|last| step >= last + wait(last))
    }

    pub fn checked(&mut self, step: u64) {
        (self.last, self.checks) = (Some(step), self.checks + 1);
    }

    pub fn has_answer(&self, growth: HeapGrowth, measured: &Measurements) -> bool {
        self.has_answer && self.steps_since_last(growth, measured).is_some()
    }

    /// Whether the containers have been counted since the growth became large.
    pub fn has_seen_large(&self, growth: HeapGrowth, measured: &Measurements) -> bool {
        self.was_large && self.has_answer(growth, measured)
    }
}

/// A container that grows, per step.
#[derive(Debug)]
pub struct Container {
    pub holder: Option<Holder>,
    pub contents: Contents,
    length: u64,
    pub entries: f64,
    pub rate: f64,
    /// For how many steps it must have grown at this pace.
    pub age: u64,
}

impl Container {
    pub fn new(ContainerGrowth { holder, length, added, bytes, contents }: ContainerGrowth, steps: u64) -> Self {
        let per_step = |amount: u64| amount as f64 / steps as f64;
        let age = length.saturating_mul(steps) / added.max(1);
        Self { holder, contents, length, entries: per_step(added), rate: per_step(bytes), age }
    }

    pub fn kind(&self) -> Option<HolderKind> {
        self.holder.as_ref().map(|holder| holder.kind)
    }

    /// Whether it is more than a log.
    pub fn matters(&self, measured: &Measurements) -> bool {
        let (heap_rate, numbers) = (measured.heap.rate, NUMBERS_PER_PASS * measured.passes_per_step() as f64);
        match (self.kind(), self.contents) {
            (None | Some(HolderKind::Uncollected), _) => false,
            (Some(HolderKind::Garbage), Contents::Opaque) => heap_rate >= numbers,
            (Some(kind), Contents::Opaque) if kind.hides_heap() && kind != HolderKind::Threads => true,
            (Some(kind), _) if kind.is_waste() => true,
            (_, Contents::Numbers) => self.rate.min(heap_rate) >= numbers,
            _ => self.rate.min(heap_rate) >= OBJECTS_PER_STEP || self.rate * self.age as f64 >= CACHE_BYTES,
        }
    }

    /// Whether it has grown along with the heap, and is no list that is emptied every few steps.
    pub fn has_lasted(&self, growth: HeapGrowth, measured: &Measurements) -> bool {
        let (span, heap_age) = (measured.span(), measured.step.saturating_sub(growth.trend.since));
        4 * self.age.min(heap_age) >= 3 * span && self.age * INVENTORY_BACKOFF >= heap_age.min(span * LIBRARY_SPANS)
    }

    pub fn evidence(&self) -> Option<String> {
        let length = counted(self.length, self.kind()?.entry_noun()?);
        Some(format!("it had reached {length}, {} per step", signed_count(self.entries)))
    }
}

/// Makes one of the containers that are the same holder, such as the series of a log that one line feeds.
pub fn join_by_holder(containers: &mut Vec<Container>) {
    for container in std::mem::take(containers) {
        let is_same =
            |known: &&mut Container| known.holder.as_ref().zip(container.holder.as_ref()).is_some_and(|(a, b)| a.is(b));
        match containers.iter_mut().find(is_same) {
            Some(known) => known.rate += container.rate,
            None => containers.push(container),
        }
    }
}
