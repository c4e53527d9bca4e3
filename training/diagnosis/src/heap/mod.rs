//! Finds the leaks of the heap, outside tensors and graphs.
//!
//! Frameworks fill bounded caches for thousands of steps, so no rate tells a leak. Growth becomes a case when a
//! container is found that grows with it and accounts for it, or when it is steady and has reached a size that matters.

mod inventory;
mod shares;

use leaktop_protocol::finding::{Growth, Kind, Note, NoteKind};
use leaktop_protocol::site::Line;
use leaktop_protocol::text::{bytes, counted, signed_bytes, signed_count};

use self::inventory::{Pile, Schedule};
pub use self::shares::share_out;
use crate::cases::{Case, Cases, Stage};
use crate::detectors::{Answer, Pace};
use crate::growth::{HeapGrowth, Measurements};
use crate::holder::{Contents, Keeping};
use crate::policy::heap::{
    KEPT_PACE, KERNEL_BYTES, LARGE_BYTES, LEAST_BYTES_PER_PASS, LEAST_SHARE, MODULE_BYTES_PER_PARAMETER,
    MOST_OVERCOUNT, NOTED_BYTES, OBJECTS_PER_PASS,
};
use crate::policy::time::HEAP_LOOK_STEPS;
use crate::subject::{HeapLook, Objects, Subject};

#[derive(Debug, Default)]
pub struct HeapWatch {
    /// The growth that is being looked into, as of the last review.
    growth: Option<HeapGrowth>,
    schedule: Schedule,
    /// What the containers of the last inventory add per step.
    in_containers: f64,
    /// Whether most of that is garbage, which the collector has yet to visit.
    is_garbage: bool,
    /// The step after which the look for a line began, while that is under way.
    look: Option<u64>,
    can_take_inventory: bool,
}

impl HeapWatch {
    /// Decides whether there is anything to look into, and opens a case for large growth that no container explains.
    pub fn review(&mut self, measured: &Measurements, cases: &mut Cases, can_take_inventory: bool) {
        self.can_take_inventory = can_take_inventory;
        let modules = cases.all.iter().filter(|case| case.finding.kind == Kind::ParametersGrow);
        let in_modules: f64 = modules.map(|case| case.present_growth.tensors * MODULE_BYTES_PER_PARAMETER).sum();
        let least = in_modules.max(LEAST_BYTES_PER_PASS * measured.passes_per_step() as f64);
        self.growth = measured.heap.unexplained.filter(|growth| growth.trend.rate >= least);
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
        self.is_looking() || self.growth.is_some_and(awaits_answer)
    }

    /// Counts the containers, and opens a case for each that is a leak. Gives the note if garbage is what grows.
    pub fn take_inventory(
        &mut self,
        measured: &Measurements,
        cases: &mut Cases,
        subject: &dyn Subject,
    ) -> Option<Note> {
        let (growth, objects) = self.growth.zip(subject.objects())?;
        let steps = self.schedule.steps_since_last(growth, measured);
        let least = steps.map_or(u64::MAX, |steps| steps * measured.passes_per_step() * OBJECTS_PER_PASS as u64);
        let growers = objects.inventory(least);
        let piles = growers.into_iter().filter_map(|grower| Some(Pile::new(grower, steps?)));
        // What claims far more than the heap gains is replaced as it goes, or refers to what was there before.
        let piles = piles.filter(|pile| pile.rate <= measured.heap.rate * MOST_OVERCOUNT);
        let (mut piles, young): (Vec<_>, Vec<_>) = piles.partition(|pile| pile.has_lasted(growth, measured));
        let matters = |pile: &Pile| pile.matters(measured.heap.rate, measured);
        self.schedule.taken(growth, measured, young.iter().any(matters));

        self.in_containers = piles.iter().map(|pile| pile.rate).sum();
        let is_explained = self.in_containers * 2.0 >= growth.trend.rate;
        let is_large = self.rest_is_large(growth, measured);
        let claims = |pile: &&mut Pile| {
            // Young garbage comes and goes, so it is the cause only if there is more of it with each rise of the heap.
            let keeps_pace = !pile.is_garbage() || 2.0 * pile.entries * growth.trend.period as f64 >= 1.0;
            let may_be_cause = pile.contents == Contents::Opaque && pile.keeper.is_some() && keeps_pace;
            may_be_cause && (is_large || matters(pile)) && !is_explained
        };
        if let Some(pile) = piles.iter_mut().find(claims) {
            pile.rate += growth.trend.rate - std::mem::replace(&mut self.in_containers, growth.trend.rate);
        }
        let is_most =
            |pile: &Pile| pile.keeping() == Some(Keeping::Uncollected) && pile.rate * 2.0 >= growth.trend.rate;
        self.is_garbage = piles.iter().any(is_most);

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
        (self.is_garbage && growth.gain >= NOTED_BYTES)
            .then(|| crate::outcomes::garbage("Python objects", growth.gain as u64, measured.step))
    }

    /// Starts the look for a line, if a leak of the heap has none.
    pub fn begin_look(&mut self, measured: &Measurements, cases: &mut Cases) {
        for case in cases.all.iter_mut().filter(|case| case.is_on_heap() && case.stage == Stage::Growing) {
            if case.finding.sites.is_empty() && !std::mem::replace(&mut case.has_had_look, true) {
                self.look.get_or_insert(measured.step);
            }
        }
    }

    pub fn is_looking(&self) -> bool {
        self.look.is_some()
    }

    /// Takes in a step of the look. Gives the line, once it has found one.
    pub fn continue_look(&mut self, measured: &Measurements, objects: Option<&dyn Objects>) -> Option<Line> {
        let (began, objects) = self.look.take().zip(objects)?;
        // Python fills its own caches at any line, which must not be blamed for what native code leaks.
        match objects.heap_line(measured.heap.rate * LEAST_SHARE, measured.step >= began + HEAP_LOOK_STEPS) {
            HeapLook::Looking => self.look = Some(began),
            HeapLook::Done(line) => return line,
        }
        None
    }

    /// The remark on growth that no case accounts for.
    pub fn note(&self, measured: &Measurements, cases: &Cases) -> Option<Note> {
        let HeapGrowth { trend, gain } = measured.heap.going_on().filter(|growth| growth.gain >= NOTED_BYTES)?;
        let is_explained = self.is_garbage || cases.all.iter().any(|case| case.stage != Stage::Suspected);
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
