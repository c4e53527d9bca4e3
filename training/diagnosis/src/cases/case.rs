//! A leak followed over time: its finding, and what is needed to keep that up to date.

use std::collections::BTreeSet;

use leaktop_protocol::command::FixKind;
use leaktop_protocol::event::Counts;
use leaktop_protocol::finding::{Finding, Growth, Kind, Status};
use leaktop_protocol::site::{Place, SiteId};
use leaktop_protocol::text::signed_bytes;

use super::corroboration::{Corroboration, Outcome};
use super::level::Level;
use super::sources::Sources;
use super::stage::{Fixing, Input, Stage};
use super::waiting::{Setting, Wait};
use crate::detectors::{Answer, DetectorId};
use crate::growth::{Counter, Measurements};
use crate::holder::{Holder, Keeper, Keeping};
use crate::leak::{Leak, Mechanism};
use crate::policy::heap::LEAST_SHARE;
use crate::policy::pace::{FILLING_MARGIN, FILLING_STEPS, OBJECT_WEIGHT, REVIEW_EVERY, SOON_FULL};
use crate::policy::time::PROOF_BACKOFF;
use crate::safety::Doubt;

/// Of a leak over very many lines, only so many are quoted.
const MOST_EXCERPTS: usize = 8;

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
    /// It means nothing for a case of the heap.
    pub detector: DetectorId,
    pub stage: Stage,
    pub mechanism: Mechanism,
    /// Empty for a case of the heap.
    pub counters: BTreeSet<Counter>,
    /// The sites that made what is kept, and their lines.
    pub culprits: Vec<SiteId>,
    pub made: Vec<Place>,
    /// What the detector said, before the holder was known.
    pub(super) detected: Detected,
    pub holder: Holder,
    /// The holder that an inventory has found, so that no search is needed.
    pub searched: Option<Holder>,
    /// Whether several leaks with one holder have become this case.
    pub(super) is_merged: bool,
    /// The steps between two rises.
    pub period: u64,
    /// What it adds per step now, whereas the finding keeps the rate from before any fix.
    pub present_growth: Growth,
    /// The heap that its holder was measured to gain per step.
    pub own_heap: Option<f64>,
    /// For a case of the heap, the heap's level when the growth began.
    heap_before: Option<f64>,
    pub has_had_look: bool,
    pub level: Level,
    pub corroboration: Corroboration,
    /// Without one, growth is confirmed whatever may become of it.
    pub setting: Option<Setting>,
    pub wait: Option<Wait>,
    pub is_ignored: bool,
    /// When a fix on it was last switched.
    pub switched_at: Option<u64>,
    /// The fixes that could stop it, and that no backward so far speaks against. The best comes first.
    pub candidates: Vec<FixKind>,
    pub proof: Proof,
    /// A fix on the line that stores the tensors would reach graphs that backward needs, so that line is only quoted.
    pub(super) spares_store: bool,
}

#[derive(Debug, Default)]
pub(super) struct Detected {
    pub mechanism: Mechanism,
    pub evidence: Vec<String>,
    pub are_casts: bool,
}

impl Case {
    pub fn is_confirmed(&self) -> bool {
        self.stage.status() != Status::Suspected
    }

    /// Whether it is a leak that goes on, and that the user has not marked as intended.
    pub fn is_growing(&self) -> bool {
        self.stage == Stage::Growing && !self.is_ignored
    }

    /// Whether it waits for the second reading of its holder's length.
    pub fn awaits_length(&self, step: u64) -> bool {
        self.corroboration.has_read_length()
            && matches!(self.stage, Stage::Filling { until } if until <= step + self.period)
    }

    pub fn is_left_to_fill(&self) -> bool {
        matches!(self.stage, Stage::Filling { .. })
    }

    /// Whether it is garbage that the collector will free.
    pub fn is_uncollected(&self) -> bool {
        self.keeper().is_some_and(|keeper| keeper.keeping == Keeping::Uncollected)
    }

    pub fn is_on_heap(&self) -> bool {
        self.mechanism == Mechanism::Host
    }

    pub fn keeper(&self) -> Option<&Keeper> {
        if let Holder::Found(keeper) = &self.holder { Some(keeper) } else { None }
    }

    pub fn is_held_by(&self, keeper: &Keeper) -> bool {
        self.keeper().is_some_and(|own| own.is(keeper))
    }

    /// Whether it may keep any amount of heap that no inventory can see.
    pub fn hides_heap(&self) -> bool {
        let is_unreachable =
            |keeper: &Keeper| matches!(keeper.keeping, Keeping::Garbage | Keeping::Uncollected | Keeping::Threads);
        let hides = self.mechanism == Mechanism::HiddenCycle || self.keeper().is_some_and(is_unreachable);
        hides && !self.is_on_heap() && self.is_growing()
    }

    /// Gives false if the case is withdrawn.
    pub fn advance(&mut self, input: Input, step: u64) -> bool {
        let Some(stage) = self.stage.after(input) else { return false };
        (self.stage, self.finding.status) = (stage, stage.status());
        if self.is_confirmed() {
            self.finding.confirmed_step.get_or_insert(step);
        }
        true
    }

    /// Takes in its detector's answer. Gives false if the case is withdrawn.
    pub fn review(&mut self, step: u64, answer: Answer, fixing: Fixing) -> bool {
        if let Some(pace) = answer.pace().filter(|_| self.switched_at.is_none()) {
            let since = if self.is_confirmed() { pace.since.min(self.finding.since_step) } else { pace.since };
            (self.finding.growth_per_step, self.finding.since_step, self.period) = (pace.per_step, since, pace.period);
        }
        self.present_growth = answer.pace().map_or(self.finding.growth_per_step, |pace| pace.per_step);
        self.advance(Input::Reviewed { step, answer, fixing }, step)
    }

    /// Takes in how much it holds now.
    pub fn measure(&mut self, measured: &Measurements) {
        if self.is_on_heap() {
            let age = measured.step.saturating_sub(self.finding.since_step);
            let (level, gain) = (measured.heap.level() as f64, self.present_growth.bytes * age as f64);
            let before = *self.heap_before.get_or_insert(level - gain);
            self.level.set(Counts { bytes: (level - before).min(gain) as u64, ..Counts::default() });
        } else {
            self.level.set(measured.sites.sum(&self.finding.members));
        }
    }

    /// Adds the heap that goes with its tensors and nodes to the rate of the last review.
    pub fn add_heap(&mut self, heap: f64) {
        if self.switched_at.is_some() {
            return;
        }
        let storages = self.present_growth.bytes;
        self.finding.evidence.clone_from(&self.detected.evidence);
        if heap >= 1.0 && heap >= storages * LEAST_SHARE {
            self.present_growth.bytes += heap;
            self.finding.growth_per_step = self.present_growth;
            let (storages, heap) = (signed_bytes(storages), signed_bytes(heap));
            self.finding.evidence.push(format!("per step, {storages} of tensor data and {heap} of heap"));
        }
    }

    /// Makes it the case of a container on the heap, ready to be confirmed.
    pub fn found_in(&mut self, keeper: Keeper, rate: f64, evidence: Option<String>) {
        self.finding.evidence = evidence.into_iter().collect();
        (self.own_heap, self.searched) = (Some(rate), Some(Holder::Found(Box::new(keeper))));
        self.stage = Stage::Searching;
    }

    /// Confirms it, unless it is garbage, or its holder will soon be full or let go of it.
    pub fn confirm(&mut self, step: u64, holder: Holder, sources: &mut Sources) {
        self.set_holder(holder, sources);
        let since = self.finding.since_step;
        self.wait = self.setting.and_then(|setting| setting.wait(self));
        let outcome = self.corroboration.judge(&self.holder);
        let input = match self.keeper().and_then(|keeper| keeper.filled) {
            // A leak may begin at the same line later, so garbage is looked at again.
            _ if self.is_uncollected() && self.setting.is_some_and(Setting::has_room) => {
                Input::FoundBounded { until: step + step.saturating_sub(since) / 2 }
            }
            Some(filled) if (SOON_FULL..1.0).contains(&filled) && self.mechanism != Mechanism::Chain => {
                let steps = step.saturating_sub(since) as f64 / filled * FILLING_MARGIN;
                Input::FoundBounded { until: since + steps as u64 + FILLING_STEPS }
            }
            _ if outcome == Outcome::Undecided => Input::FoundBounded { until: step + self.period },
            _ if outcome == Outcome::Refills => {
                Input::FoundBounded { until: step + FILLING_STEPS + step.saturating_sub(since) }
            }
            _ if self.wait.is_some() => Input::FoundPurpose,
            _ => Input::Confirmed,
        };
        self.advance(input, step);
    }

    /// Confirms it if the reason to wait has lapsed.
    pub fn reconsider(&mut self, step: u64) {
        if self.stage == Stage::Waiting && self.setting.and_then(|setting| setting.wait(self)).is_none() {
            (self.wait, self.finding.advice) = (None, String::new());
            self.advance(Input::Confirmed, step);
        }
    }

    /// Whether `leak` is this case seen again, or a part of it.
    pub(super) fn is(&self, detector: DetectorId, leak: &Leak, places: &[Place]) -> bool {
        // Under a fix, what still grows at other lines is a further leak.
        let same_objects = self.switched_at.is_none() && !self.counters.is_disjoint(&leak.counters);
        let same_line = || self.made.iter().any(|place| places.contains(place));
        match self.detector == detector {
            _ if self.is_on_heap() => false,
            true => same_objects || same_line(),
            false => same_objects && self.is_merged,
        }
    }

    /// Takes over what the latest snapshot shows.
    pub(super) fn update(&mut self, leak: &Leak, places: Vec<Place>, sources: &mut Sources) {
        self.counters.clone_from(&leak.counters);
        self.culprits.clone_from(&leak.culprits);
        self.finding.members =
            leak.counters.iter().map(|counter| counter.1).collect::<BTreeSet<_>>().into_iter().collect();
        let has_moved = self.made.len() != places.len() || places.iter().any(|place| !self.made.contains(place));
        if has_moved || self.detected.mechanism == leak.mechanism || !self.is_confirmed() {
            let Leak { mechanism, evidence, are_casts, .. } = leak;
            self.detected = Detected { mechanism: *mechanism, evidence: evidence.clone(), are_casts: *are_casts };
            self.finding.evidence.clone_from(evidence);
            self.find_mechanism();
        }
        if has_moved {
            self.made = places;
            self.list_lines(sources);
        }
    }

    /// Lists the line that keeps the memory, and then those that made it.
    pub(super) fn list_lines(&mut self, sources: &mut Sources) {
        let store = self.keeper().and_then(|keeper| keeper.store.as_ref()).map(|store| store.line.clone());
        let mut places = self.made.clone();
        places.sort_by_key(|place| store.is_some() && place.user_line() != store);
        let store = store.filter(|store| places.first().and_then(Place::user_line).as_ref() != Some(store));
        let lines = places.iter().flat_map(|place| place.user_line().into_iter().chain(place.library.clone()));
        let lines = store.iter().cloned().chain(lines).take(MOST_EXCERPTS);
        self.finding.source = lines.filter_map(|line| sources.excerpt(&line)).collect();
        self.finding.source.dedup();
        if let Some(line) = store.filter(|_| !self.spares_store) {
            places.insert(0, Place { file: Some(line.file), line: Some(line.line), ..Place::default() });
        }
        if self.finding.sites != places {
            (self.finding.sites, self.proof) = (places, Proof::Untried);
        }
        self.finding.advice.clear();
    }

    /// What the search of the program's variables found may correct the detector.
    pub(super) fn find_mechanism(&mut self) {
        self.mechanism = match (self.detected.mechanism, &self.holder) {
            (Mechanism::KeptGraphs, Holder::Nobody) => Mechanism::HiddenCycle,
            (Mechanism::KeptTensors, Holder::Found(keeper)) if keeper.holds_parameters => Mechanism::Parameters,
            (Mechanism::Parameters, Holder::Found(keeper)) if !keeper.holds_parameters => Mechanism::KeptTensors,
            (mechanism, _) => mechanism,
        };
        self.finding.kind = self.mechanism.kind();
    }

    fn set_holder(&mut self, holder: Holder, sources: &mut Sources) {
        self.holder = match holder {
            // No collector could free what owns itself through a node.
            Holder::Found(keeper)
                if matches!(keeper.keeping, Keeping::Garbage | Keeping::Uncollected)
                    && self.finding.kind == Kind::GraphCycle =>
            {
                Holder::Nobody
            }
            Holder::Unknown => std::mem::take(&mut self.holder),
            holder => holder,
        };
        self.find_mechanism();
        self.finding.holder = match &self.holder {
            Holder::Nobody if self.finding.kind == Kind::GraphCycle => Some("no variable holds this".to_owned()),
            _ => self.keeper().map(|keeper| keeper.path.clone()),
        };
        self.list_lines(sources);
    }

    pub fn proof_from(&self, attempt: Result<(), Doubt>, step: u64) -> Proof {
        let retry_at = step + REVIEW_EVERY.max(step.saturating_sub(self.finding.since_step) / PROOF_BACKOFF);
        attempt.map_or_else(|doubt| Proof::Failed { doubt, retry_at }, |()| Proof::Holds)
    }

    /// How much it matters, for the order of findings.
    pub fn weight(&self) -> f64 {
        let growth = self.finding.growth_per_step;
        growth.bytes + (growth.nodes + growth.tensors) * OBJECT_WEIGHT
    }
}
