//! Finds the leaks of the heap, outside tensors and graphs.
//!
//! Frameworks fill bounded caches for thousands of steps, so no rate tells a leak. Growth becomes a case when a
//! container is found that grows with it and accounts for it, or when it is steady and has reached a size that matters.

mod inventory;
mod look;
mod shares;

use leaktop_protocol::finding::{Growth, Kind, Note, NoteKind};
use leaktop_protocol::text::{bytes, counted, signed_bytes, signed_count};

use self::inventory::{Pile, Schedule};
use self::look::Look;
pub use self::look::Progress;
pub use self::shares::share_out;
use crate::budget::Budget;
use crate::cases::{Case, Cases, Stage};
use crate::detectors::{Answer, Pace};
use crate::growth::{HeapGrowth, Measurements};
use crate::holder::{Contents, Keeping};
use crate::policy::heap::{
    GARBAGE_BACKOFF, GARBAGE_BYTES, KEPT_PACE, KERNEL_BYTES, LARGE_BYTES, LEAST_BYTES_PER_PASS,
    MODULE_BYTES_PER_PARAMETER, MOST_OVERCOUNT, NOTED_BYTES, OBJECTS_PER_PASS,
};
use crate::subject::{Objects, Subject};

#[derive(Debug, Default)]
pub struct HeapWatch {
    /// The growth that is being looked into, as of the last review.
    growth: Option<HeapGrowth>,
    schedule: Schedule,
    /// What the containers of the last inventory add per step.
    in_containers: f64,
    /// No container explains the growth, and the collector has yet to show whether it is garbage.
    pub wants_collection: bool,
    /// The steps that growth must span, once shorter growth has turned out to be garbage.
    span_beyond_garbage: u64,
    look: Option<Look>,
    can_take_inventory: bool,
}

impl HeapWatch {
    /// Decides whether there is anything to look into, and opens a case for large growth that no container explains.
    pub fn review(&mut self, measured: &Measurements, cases: &mut Cases, can_take_inventory: bool) {
        self.can_take_inventory = can_take_inventory;
        let modules = cases.all.iter().filter(|case| case.finding.kind == Kind::ParametersGrow);
        let in_modules: f64 = modules.map(|case| case.present_growth.tensors * MODULE_BYTES_PER_PARAMETER).sum();
        let least = in_modules.max(LEAST_BYTES_PER_PASS * measured.passes_per_step() as f64);
        self.growth = measured.heap.unexplained.filter(|HeapGrowth { trend, .. }| {
            trend.rate >= least && measured.step >= trend.since + self.span_beyond_garbage
        });
        self.wants_collection &= self.growth.is_some();
        let Some(growth) = self.growth else { return };
        let has_counted = !can_take_inventory || self.schedule.has_seen_large(growth, measured);
        let is_open = cases.all.iter().any(|case| case.is_on_heap() && case.keeper().is_none());
        // The size of objects that own themselves cannot be measured, and they are the likeliest cause.
        let is_claimed = cases.all.iter().any(Case::hides_heap);
        if has_counted && !is_open && !is_claimed && self.rest_is_large(growth, measured) {
            cases.open_on_heap(growth.trend.since);
        }
    }

    /// Whether most of the growth is in no container, and that part matters by its size alone.
    fn rest_is_large(&self, growth: HeapGrowth, measured: &Measurements) -> bool {
        let share = 1.0 - self.in_containers / growth.trend.rate;
        let is_large = growth.trend.lasting && share >= 0.5 && growth.gain * share >= LARGE_BYTES;
        is_large && !may_be_kernels(growth.trend.rate, measured)
    }

    /// Whether work on the growth cannot wait for time to be earned: it is large enough to be called by its size, or
    /// may be part of a finding, whose rate is wrong without it.
    pub fn is_pressing(&self, measured: &Measurements, cases: &Cases) -> bool {
        self.growth.is_some_and(|growth| {
            self.rest_is_large(growth, measured)
                || (cases.any_in(Stage::Growing) && !self.schedule.has_answer(growth, measured))
        })
    }

    /// Is this case of the heap a leak now?
    pub fn judge(&self, case: &Case, measured: &Measurements) -> Answer {
        let Some(HeapGrowth { trend, .. }) = measured.heap.going_on() else { return Answer::No };
        let bytes = case.own_heap.map_or(trend.rate - self.in_containers, |own| own.min(measured.heap.rate));
        if bytes <= 0.0 || bytes < case.own_heap.unwrap_or(case.finding.growth_per_step.bytes) * KEPT_PACE {
            return Answer::No;
        }
        let per_step = Growth { bytes, ..Growth::default() };
        Answer::Yes(Pace { per_step, since: case.finding.since_step, period: trend.period })
    }

    pub fn wants_inventory(&self, measured: &Measurements) -> bool {
        self.look.is_none() && self.growth.is_some_and(|growth| self.schedule.is_due(growth, measured))
    }

    /// Whether growth is waiting for the inventory that says what it is.
    pub fn is_undecided(&self, measured: &Measurements) -> bool {
        self.growth.is_some_and(|growth| {
            let will_be_large = growth.trend.rate * (2 * measured.span()) as f64 >= LARGE_BYTES;
            let will_be_large = will_be_large && !may_be_kernels(growth.trend.rate, measured);
            will_be_large || (self.can_take_inventory && !self.schedule.has_answer(growth, measured))
        })
    }

    /// Whether some work on the growth is yet to be done.
    pub fn is_inquiring(&self, measured: &Measurements) -> bool {
        let awaits_answer = |growth| self.can_take_inventory && !self.schedule.has_answer(growth, measured);
        self.is_looking() || self.wants_collection || self.growth.is_some_and(awaits_answer)
    }

    /// Counts the containers, and opens a case for each that is a leak.
    pub fn take_inventory(
        &mut self,
        measured: &Measurements,
        cases: &mut Cases,
        budget: &Budget,
        subject: &dyn Subject,
    ) {
        let Some((growth, objects)) = self.growth.zip(subject.objects()) else { return };
        let steps = self.schedule.steps_since_last(growth, measured);
        let least = steps.map_or(u64::MAX, |steps| steps * measured.passes_per_step() * OBJECTS_PER_PASS as u64);
        let growers = objects.inventory(least, budget.time_for_search(subject.now()));
        let piles = growers.into_iter().filter_map(|grower| Some(Pile::new(grower, steps?)));
        // What claims far more than the heap gains is replaced as it goes, or refers to what was there before.
        let piles = piles.filter(|pile| pile.rate <= measured.heap.rate * MOST_OVERCOUNT);
        let (mut piles, young): (Vec<_>, Vec<_>) = piles.partition(|pile| pile.has_lasted(growth, measured));
        let matters = |pile: &Pile| pile.matters(measured.heap.rate, measured);
        self.schedule.taken(growth, measured, young.iter().any(matters));

        self.in_containers = piles.iter().map(|pile| pile.rate).sum();
        // Any growing container raises the count of objects that the collector has yet to see.
        let is_explained = self.in_containers * 2.0 >= growth.trend.rate;
        piles.retain(|pile| !(is_explained && pile.keeping() == Some(Keeping::Garbage)));
        let is_large = self.rest_is_large(growth, measured);
        let claims = |pile: &&mut Pile| {
            pile.contents == Contents::Opaque && pile.keeper.is_some() && (is_large || matters(pile)) && !is_explained
        };
        if let Some(pile) = piles.iter_mut().find(claims) {
            pile.rate += growth.trend.rate - std::mem::replace(&mut self.in_containers, growth.trend.rate);
        }
        self.wants_collection = self.in_containers * 2.0 < growth.trend.rate
            && (GARBAGE_BYTES..LARGE_BYTES).contains(&growth.gain)
            && objects.are_few();

        // A container that has stopped growing ends its case, whatever the rest of the heap does.
        for case in cases.all.iter_mut().filter(|case| case.is_on_heap() && steps.is_some()) {
            let is_it = |pile: &Pile| pile.keeper.as_ref().is_some_and(|keeper| case.is_held_by(keeper));
            if case.keeper().is_some() && is_explained && !piles.iter().any(is_it) {
                case.own_heap = Some(0.0);
            }
        }
        for pile in piles {
            let (matters, evidence) = (matters(&pile), describe(&pile));
            let since = growth.trend.since.max(measured.step.saturating_sub(pile.age));
            let Some(keeper) = pile.keeper else { continue };
            if let Some(case) = cases.all.iter_mut().find(|case| case.is_held_by(&keeper)) {
                case.own_heap = Some(pile.rate);
            } else if matters {
                cases.open_on_heap(since).found_in(keeper, pile.rate, evidence);
            }
        }
    }

    /// The collector has run and has freed `freed`. Gives the note if that is what was growing.
    pub fn collected(&mut self, freed: u64, measured: &mut Measurements) -> Option<Note> {
        self.wants_collection = false;
        let growth = self.growth.filter(|growth| growth.gain >= NOTED_BYTES)?;
        let steps = measured.step.saturating_sub(growth.trend.since);
        let gain = growth.trend.rate * steps as f64;
        if freed as f64 * 4.0 >= gain && gain - (freed as f64) < LARGE_BYTES {
            measured.heap.forget();
            (self.growth, self.span_beyond_garbage) = (None, GARBAGE_BACKOFF * steps);
        }
        (freed as f64 * 2.0 >= gain).then(|| crate::outcomes::garbage("Python objects", freed, measured.step))
    }

    /// Starts the look for a line, if a leak of the heap has none.
    pub fn begin_look(&mut self, measured: &Measurements, cases: &mut Cases) {
        for case in cases.all.iter_mut().filter(|case| case.is_on_heap() && case.stage == Stage::Growing) {
            if case.finding.sites.is_empty() && !std::mem::replace(&mut case.has_had_look, true) {
                self.look.get_or_insert_with(|| Look::new(measured));
            }
        }
    }

    pub fn is_looking(&self) -> bool {
        self.look.is_some()
    }

    pub fn continue_look(&mut self, measured: &Measurements, objects: Option<&dyn Objects>) -> Progress {
        let advanced = self.look.as_mut().zip(objects).map(|(look, objects)| look.advance(measured, objects));
        let (progress, is_over) = advanced.unwrap_or((Progress::default(), true));
        self.look.take_if(|_| is_over);
        progress
    }

    /// The remark on growth that no case accounts for.
    pub fn note(&self, measured: &Measurements, cases: &Cases) -> Option<Note> {
        let HeapGrowth { trend, gain } = measured.heap.going_on().filter(|growth| growth.gain >= NOTED_BYTES)?;
        let is_explained = cases.all.iter().any(|case| case.stage != Stage::Suspected);
        (trend.lasting && !is_explained).then(|| {
            let what = match self.in_containers * 2.0 >= trend.rate {
                true => "Most of it is in small records, as a log keeps them.",
                false if may_be_kernels(trend.rate, measured) => {
                    "Inputs keep coming in new shapes, and libtorch keeps kernels for each until its cache is full. \
                     Padding them to a few sizes avoids that."
                }
                false => "Libraries fill bounded caches in this way, so it is called a leak only if it keeps up.",
            };
            let (rate, gain) = (signed_bytes(trend.rate), bytes(gain as u64));
            let text = format!("The heap grows by {rate} per step, {gain} since step {}. {what}", trend.since);
            Note { kind: NoteKind::SlowGrowth, text, is_minor: true }
        })
    }
}

/// Whether the kernels for new shapes can account for the heap's growth at `rate`.
fn may_be_kernels(rate: f64, measured: &Measurements) -> bool {
    measured.new_shapes * KERNEL_BYTES >= rate
}

fn describe(pile: &Pile) -> Option<String> {
    let noun = match pile.keeping()? {
        Keeping::Container | Keeping::Cache => "item",
        Keeping::Hooks => "hook",
        Keeping::Threads => "thread",
        Keeping::TracedGraphs => "function",
        Keeping::Garbage => "uncollected object",
        _ => return None,
    };
    Some(format!("it had reached {}, {} per step", counted(pile.length, noun), signed_count(pile.entries)))
}
