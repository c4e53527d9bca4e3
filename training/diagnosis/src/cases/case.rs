//! Some growth followed over time, and the finding that is published of it.

use leaktop_protocol::command::FixKind;
use leaktop_protocol::event::Counts;
use leaktop_protocol::finding::{Finding, Growth, Kind, Status};
use leaktop_protocol::site::{Place, SiteId};

use super::assessment::Program;
use super::course::{Course, Ending, Moment};
use super::replacement::Replacement;
use super::stage::{Acquittal, Fixing, Review, Sign, Stage};
use crate::explain::{Leak, Mechanism};
use crate::fixes::Doubt;
use crate::holder::{Holder, HolderKind, LimitBasis, Ownership};
use crate::policy::pace::{PATIENCE_DIVISOR, REVIEW_EVERY};
use crate::series::{Measurements, Pace, RapidGrowth, weight};
use crate::sources::Sources;

/// Of a leak over very many lines, only so many are quoted.
const MOST_EXCERPTS: usize = 8;

/// What a case measures.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Series {
    /// The tensors and nodes of some sites.
    #[default]
    Sites,
    /// The heap, as far as one container accounts for it.
    Container,
    /// A figure that needs no search for a holder, and that comes with its own words. This is its name.
    Described(String),
}

/// Whether it is known that no backward will use a case's graphs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Proof {
    #[default]
    Untried,
    Failed {
        doubt: Doubt,
        retry_at: u64,
    },
    Holds,
}

#[derive(Debug, Default)]
pub struct Case {
    pub finding: Finding,
    pub series: Series,
    pub stage: Stage,
    /// The stage, the explanation and the change that the explainer of a described series has given it.
    pub described: (Stage, String, String),
    /// The memory that it fills, unless that is wherever its tensors are.
    pub memory: Option<String>,

    /// The latest known pace, and whether the latest review still saw it.
    pub pace: Pace,
    pub has_trend: bool,
    /// What it adds per step, with the heap that goes with it. The finding keeps the rate from before any fix.
    pub rate: Growth,
    /// The heap that its holder was measured to gain per step.
    pub own_heap: Option<f64>,
    /// Growth so fast that one snapshot had to explain it, for as long as no trend has taken over.
    pub rapid: Option<RapidGrowth>,
    pub is_threat: bool,
    pub course: Course,
    /// The most that its sites have had alive before any fix.
    pub most: Counts,
    pub replacement: Replacement,

    /// What the latest snapshot showed, the lines that made it, and the mechanism given the holder too.
    pub leak: Leak,
    pub made: Vec<Place>,
    pub mechanism: Mechanism,
    pub ownership: Ownership,
    pub searched_at: Option<u64>,
    /// Whether several leaks with one holder have become this case.
    pub is_merged: bool,
    pub is_ignored: bool,

    /// Whether backward has ever run through its lines, and whether it runs through all that is kept, again and again.
    pub is_differentiated: bool,
    pub outlives_backward: bool,
    /// When a fix on it was last switched.
    pub switched_at: Option<u64>,
    /// The fixes that could stop it, and that no backward so far speaks against. The best comes first.
    pub candidates: Vec<FixKind>,
    pub proof: Proof,
    /// A fix on the line that stores the tensors would reach graphs that backward needs, so that line is only quoted.
    pub spares_store: bool,
}

pub fn weight_of(Counts { tensors, bytes, nodes }: Counts) -> f64 {
    weight(Growth { bytes: bytes as f64, tensors: tensors as f64, nodes: nodes as f64 })
}

impl Case {
    pub fn is_confirmed(&self) -> bool {
        self.stage.status() != Status::Suspected
    }

    /// Whether its memory rises now, and nothing has excused that.
    pub fn is_rising(&self) -> bool {
        !self.stage.is_harmless()
            && self.stage != Stage::Stopped
            && !self.is_ignored
            && self.finding.until_step.is_none()
    }

    pub fn holder(&self) -> Option<&Holder> {
        if let Ownership::Held(holder) = &self.ownership { Some(holder) } else { None }
    }

    pub fn is_held_by(&self, holder: &Holder) -> bool {
        self.holder().is_some_and(|own| own.is(holder))
    }

    /// Whether it may keep any amount of heap that no inventory can see.
    pub fn hides_heap(&self) -> bool {
        let hides = self.mechanism == Mechanism::HiddenCycle || self.holder().is_some_and(|it| it.kind.hides_heap());
        hides && self.series == Series::Sites && self.is_rising()
    }

    pub fn doubt(&self) -> Option<Doubt> {
        if let Proof::Failed { doubt, .. } = self.proof { Some(doubt) } else { None }
    }

    pub fn proof_from(&self, attempt: Result<(), Doubt>, step: u64) -> Proof {
        let retry_at = step + REVIEW_EVERY.max(step.saturating_sub(self.finding.since_step) / PATIENCE_DIVISOR);
        attempt.map_or_else(|doubt| Proof::Failed { doubt, retry_at }, |()| Proof::Holds)
    }

    /// Starts to follow growth that is at `level`.
    pub(super) fn begin(&mut self, level: f64, pace: Pace, measured: &Measurements, now: Moment) {
        let trained_steps = measured.training.steps_after(pace.since) as u64;
        self.course = Course::new(level, pace, trained_steps, now);
        self.finding.since_step = pace.since;
        self.set_pace(Some(pace));
    }

    /// Takes in the trend that its series has now, if it has one.
    pub fn set_pace(&mut self, pace: Option<Pace>) {
        self.has_trend = pace.is_some();
        if let Some(pace) = pace {
            // A trend starts anew after each interruption, but the growth is as old as it ever was.
            let is_known = self.searched_at.is_some() || self.is_confirmed();
            let since = if is_known { pace.since.min(self.finding.since_step) } else { pace.since };
            (self.pace, self.rate) = (Pace { since, ..pace }, pace.per_step);
        }
    }

    /// Whether a search for its holder would tell something new.
    pub fn wants_search(&self, step: u64) -> bool {
        let is_open = match self.stage {
            Stage::Leak | Stage::Stopped => false,
            Stage::Harmless(Acquittal::TooSmall) => false,
            _ => self.mechanism != Mechanism::Gradients,
        };
        let is_due = self.searched_at.is_none_or(|at| {
            // The holder may change, fill up or pass its limit, so it is read again whenever the growth is older by half.
            step >= at + if self.awaits_length() { self.pace.period } else { at.saturating_sub(self.pace.since) / 2 }
        });
        self.series == Series::Sites && is_open && self.has_trend && self.pace.is_lasting && is_due
    }

    /// Whether a second reading of its holder's length would settle it.
    pub fn awaits_length(&self) -> bool {
        match self.stage {
            Stage::Unproven(Sign::Limit(limit)) => {
                limit.basis == LimitBasis::Slots && self.replacement.has_same_length().is_none()
            }
            stage => stage == Stage::Unproven(Sign::Replacing),
        }
    }

    /// Moves on to the stage that the evidence points to. Gives how it has ended, if that closes the case.
    pub(super) fn advance(&mut self, program: Program, fixing: Fixing, step: u64) -> Result<(), Option<Ending>> {
        let ending = (!self.has_trend).then(|| self.course.ending(self.pace)).flatten();
        // The limit that a confirmed leak has passed does not come back.
        let assessed = self.has_trend.then(|| if self.is_confirmed() { Stage::Leak } else { self.assess(program) });
        let stage = self.stage.after(Review { assessed, ending, fixing, is_waste: self.is_waste() }).ok_or(ending)?;
        let until_step = ending.filter(|_| fixing == Fixing::Untouched).map(|_| self.course.rose_at);
        if (stage, until_step) != (self.stage, self.finding.until_step) {
            self.forget_advice();
        }
        (self.stage, self.finding.status, self.finding.until_step) = (stage, stage.status(), until_step);
        self.finding.confirmed_step = self.is_confirmed().then(|| self.finding.confirmed_step.unwrap_or(step));
        if self.switched_at.is_none() {
            (self.finding.growth_per_step, self.finding.since_step) = (self.rate, self.pace.since);
            // Other series are read only now and then, so their period is that of the readings.
            self.finding.period = if self.series == Series::Sites { self.pace.period } else { 0 };
        }
        Ok(())
    }

    /// Has its advice written anew.
    pub fn forget_advice(&mut self) {
        self.finding.change.clear();
    }

    /// Whether `leak` is this case seen again, or a part of it.
    pub(super) fn is(&self, leak: &Leak, places: &[Place]) -> bool {
        // Under a fix, what still grows at other lines is a further leak.
        let same_objects = self.switched_at.is_none() && !self.leak.counters.is_disjoint(&leak.counters);
        let same_line = || self.made.iter().any(|place| places.contains(place));
        match self.leak.is_graph() == leak.is_graph() {
            _ if self.series != Series::Sites => false,
            true => same_objects || same_line(),
            false => same_objects && self.is_merged,
        }
    }

    /// Takes over what the latest snapshot shows.
    pub(super) fn update(&mut self, mut leak: Leak, places: Vec<Place>, sources: &mut Sources) {
        let has_moved = self.made.len() != places.len() || places.iter().any(|place| !self.made.contains(place));
        // A confirmed leak keeps its mechanism, although a fix may make it look different.
        if !has_moved && self.is_confirmed() && self.leak.mechanism != leak.mechanism {
            (leak.mechanism, leak.evidence) = (self.leak.mechanism, std::mem::take(&mut self.leak.evidence));
        }
        self.finding.evidence.clone_from(&leak.evidence);
        self.leak = leak;
        self.list_members();
        self.find_mechanism();
        self.forget_advice();
        if has_moved {
            self.made = places;
            self.list_lines(sources);
        }
    }

    pub(super) fn list_members(&mut self) {
        let mut members: Vec<SiteId> = self.leak.counters.iter().map(|counter| counter.1).collect();
        members.sort_unstable();
        members.dedup();
        self.finding.members = members;
    }

    /// Lists the line that keeps the memory, and then those that made it.
    pub fn list_lines(&mut self, sources: &mut Sources) {
        let store = self.holder().and_then(|holder| holder.store.as_ref()).map(|store| store.line.clone());
        let mut places = self.made.clone();
        places.sort_by_key(|place| store.is_some() && place.user_line() != store);
        let store = store.filter(|store| places.first().and_then(Place::user_line).as_ref() != Some(store));
        places.extend(self.holder().and_then(|holder| holder.library_line.clone()).map(Place::at));
        let lines = places.iter().flat_map(|place| place.user_line().into_iter().chain(place.library.clone()));
        let lines = store.iter().cloned().chain(lines).take(MOST_EXCERPTS);
        self.finding.source = lines.filter_map(|line| sources.excerpt(&line)).collect();
        self.finding.source.dedup();
        if let Some(line) = store.filter(|_| !self.spares_store) {
            places.insert(0, Place::at(line));
        }
        if self.finding.sites != places {
            (self.finding.sites, self.proof) = (places, Proof::Untried);
        }
        self.forget_advice();
    }

    /// What the search of the program's variables found may correct what the snapshot showed.
    pub(super) fn find_mechanism(&mut self) {
        self.mechanism = match (self.leak.mechanism, &self.ownership) {
            // The compiler's tensors are fakes, and what it really takes is heap.
            (_, Ownership::Held(holder)) if holder.kind == HolderKind::CompiledGraphs => Mechanism::Host,
            (Mechanism::KeptGraphs, Ownership::Nobody) => Mechanism::HiddenCycle,
            (Mechanism::KeptGraphs, Ownership::Held(holder)) if holder.kind == HolderKind::OwnHook => {
                Mechanism::HiddenCycle
            }
            (Mechanism::KeptTensors, Ownership::Held(holder)) if holder.holds_parameters => Mechanism::Parameters,
            (Mechanism::Parameters, Ownership::Held(holder)) if !holder.holds_parameters => Mechanism::KeptTensors,
            (mechanism, _) => mechanism,
        };
        self.finding.kind = self.mechanism.kind();
    }

    /// Takes in the result of a search for its holder.
    pub(super) fn searched(&mut self, ownership: Ownership, step: u64, sources: &mut Sources) {
        self.replacement.searched(&ownership);
        self.searched_at = Some(step);
        self.ownership = match ownership {
            // No collector could free what owns itself through a node.
            Ownership::Held(holder) if holder.kind.is_garbage() && self.finding.kind == Kind::GraphCycle => {
                Ownership::Nobody
            }
            Ownership::Unknown => std::mem::take(&mut self.ownership),
            ownership => ownership,
        };
        self.find_mechanism();
        self.finding.holder = match &self.ownership {
            Ownership::Nobody if self.finding.kind == Kind::GraphCycle => Some("no variable holds this".to_owned()),
            _ => self.holder().map(|holder| holder.path.clone()),
        };
        self.list_lines(sources);
    }
}
