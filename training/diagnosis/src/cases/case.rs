//! A leak followed over time: its finding, and what is needed to keep that up to date.

use std::collections::BTreeSet;

use leaktop_protocol::command::FixKind;
use leaktop_protocol::finding::{Finding, Growth, Kind, Status};
use leaktop_protocol::site::Place;

use super::advice::{self, Circumstances, Remedy};
use super::sources::Sources;
use super::stage::{Fixing, Input, Stage};
use crate::detectors::{Answer, DetectorId};
use crate::growth::Counter;
use crate::leak::{Leak, Mechanism};
use crate::policy::pace::{FILLING_MARGIN, FILLING_STEPS, OBJECT_WEIGHT, REVIEW_EVERY, SOON_FULL};
use crate::policy::time::PROOF_BACKOFF;
use crate::safety::Doubt;
use crate::subject::Holder;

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
    pub detector: DetectorId,
    pub stage: Stage,
    pub mechanism: Mechanism,
    /// Empty for a leak that no snapshot shows.
    pub counters: BTreeSet<Counter>,
    /// The steps between two rises.
    pub period: u64,
    /// What it adds per step now, whereas the finding keeps the rate from before any fix.
    pub present_growth: Growth,
    /// When a fix on it was last switched.
    pub switched_at: Option<u64>,
    /// The fixes that could stop it, and that no backward so far speaks against. The best comes first.
    pub candidates: Vec<FixKind>,
    pub proof: Proof,
    /// What a search ahead of the collection came to, so that it need not be made again.
    pub searched: Option<Holder>,
}

impl Case {
    pub fn is_confirmed(&self) -> bool {
        self.stage.status() != Status::Suspected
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
            (self.finding.growth_per_step, self.finding.since_step, self.period) =
                (pace.per_step, pace.since, pace.period);
        }
        self.present_growth = answer.pace().map_or(self.finding.growth_per_step, |pace| pace.per_step);
        self.advance(Input::Reviewed { step, answer, fixing }, step)
    }

    /// Confirms it, unless it may still be garbage, or its holder is a container that will soon be full.
    pub fn confirm(&mut self, step: u64, holder: Holder, sources: &mut Sources) {
        let since = self.finding.since_step;
        let input = match holder {
            Holder::Variable { filled: Some(filled), .. }
                if (SOON_FULL..1.0).contains(&filled) && self.mechanism != Mechanism::Chain =>
            {
                Input::FoundBounded {
                    until: since + ((step - since) as f64 / filled * FILLING_MARGIN) as u64 + FILLING_STEPS,
                }
            }
            Holder::Nobody | Holder::Unknown if self.stage == Stage::Searching => {
                self.searched = Some(holder);
                Input::FoundNoVariable
            }
            holder => {
                self.set_holder(holder, sources);
                Input::Confirmed
            }
        };
        self.advance(input, step);
    }

    /// Whether `leak`, from the same detector, is this case seen again.
    pub fn is(&self, leak: &Leak, places: &[Place]) -> bool {
        let same_line = self.finding.sites.iter().any(|place| places.contains(place));
        // Under a fix, what still grows at other lines is a further leak.
        same_line || (self.switched_at.is_none() && !self.counters.is_disjoint(&leak.counters))
    }

    /// Takes over what the latest snapshot shows.
    pub fn update(&mut self, leak: &Leak, places: Vec<Place>, sources: &mut Sources) {
        self.counters.clone_from(&leak.counters);
        self.finding.members =
            leak.counters.iter().map(|counter| counter.1).collect::<BTreeSet<_>>().into_iter().collect();
        if self.finding.sites != places || self.mechanism == leak.mechanism || !self.is_confirmed() {
            self.set_mechanism(leak.mechanism);
            self.finding.evidence.clone_from(&leak.evidence);
        }
        if self.finding.sites != places {
            self.set_places(places, sources);
        }
    }

    pub fn set_places(&mut self, places: Vec<Place>, sources: &mut Sources) {
        let lines = places
            .iter()
            .take(MOST_EXCERPTS)
            .flat_map(|place| place.user_line().into_iter().chain(place.library.clone()));
        self.finding.source = lines.filter_map(|line| sources.excerpt(&line)).collect();
        self.finding.source.dedup();
        self.finding.sites = places;
        self.proof = Proof::Untried;
    }

    pub fn set_mechanism(&mut self, mechanism: Mechanism) {
        self.mechanism = mechanism;
        self.finding.kind = mechanism.kind();
    }

    /// Takes in what the search of the program's variables found, which may change the mechanism.
    fn set_holder(&mut self, holder: Holder, sources: &mut Sources) {
        match holder {
            Holder::Nobody if self.finding.kind.is_graph() && self.mechanism != Mechanism::Chain => {
                if self.mechanism == Mechanism::KeptGraphs {
                    self.set_mechanism(Mechanism::HiddenCycle);
                }
                self.finding.holder = Some("no variable holds this".to_owned());
            }
            Holder::Nobody | Holder::Unknown => {}
            Holder::Variable { path, name, holds_parameters, .. } => {
                match (self.mechanism, holds_parameters) {
                    (Mechanism::KeptTensors, true) => self.set_mechanism(Mechanism::Parameters),
                    (Mechanism::Parameters, false) => self.set_mechanism(Mechanism::KeptTensors),
                    _ => {}
                }
                let line = self.finding.sites.first().and_then(Place::user_line);
                let store = line.and_then(|line| sources.store_into(&name, &line));
                self.finding.source.extend(store.filter(|store| !self.finding.source.contains(store)));
                self.finding.holder = Some(path);
            }
        }
    }

    pub fn proof_from(&self, attempt: Result<(), Doubt>, step: u64) -> Proof {
        let retry_at = step + REVIEW_EVERY.max(step.saturating_sub(self.finding.since_step) / PROOF_BACKOFF);
        attempt.map_or_else(|doubt| Proof::Failed { doubt, retry_at }, |()| Proof::Holds)
    }

    /// Words the advice, and lists the fixes that are proven safe.
    pub fn advise(&mut self, circumstances: Circumstances) {
        let doubt = if let Proof::Failed { doubt, .. } = self.proof { Some(doubt) } else { None };
        let finding = &mut self.finding;
        let lacks_lines = circumstances.lacks_lines
            && finding.kind != Kind::HostGrowth
            && finding.sites.iter().all(|place| place.line.is_none());
        let circumstances =
            Circumstances { doubt: doubt.filter(|_| !self.candidates.is_empty()), lacks_lines, ..circumstances };
        finding.fixes = if self.proof == Proof::Holds { self.candidates.clone() } else { Vec::new() };
        finding.change = Remedy::of(self.mechanism, circumstances).words(circumstances.language);
        finding.advice = format!("{} {}", advice::explanation(self.mechanism, circumstances), finding.change);
    }

    /// How much it matters, for the order of findings.
    pub fn weight(&self) -> f64 {
        let growth = self.finding.growth_per_step;
        growth.bytes + (growth.nodes + growth.tensors) * OBJECT_WEIGHT
    }
}
