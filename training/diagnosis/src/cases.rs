//! A leak followed over time: suspected, confirmed, then stopped or withdrawn.

use std::collections::BTreeSet;

use leaktop_protocol::event::Language;
use leaktop_protocol::finding::{Finding, Kind, Status};
use leaktop_protocol::site::Place;

use super::Holder;
use super::advice::{self, Circumstances};
use super::blame::Sources;
use super::floor::Trend;
use super::growth::{Measure, Series, Trends};
use super::mechanism::{Leak, Mechanism};

/// About the heap that a node or a tensor takes. It only ranks findings, and is never shown.
const OBJECT_WEIGHT: f64 = 500.0;

/// A finding, and what is needed to keep it up to date.
#[derive(Debug, Default)]
pub struct Case {
    pub finding: Finding,
    pub mechanism: Mechanism,
    pub series: BTreeSet<Series>,
    /// The steps between two rises.
    pub period: u64,
    /// Whether it has grown for long enough to be confirmed.
    pub lasting: bool,
    /// When the garbage collector was given its chance to make it go away.
    pub collected_at: Option<u64>,
    /// When a fix on it was last switched. Such a case is never withdrawn.
    pub toggled_at: Option<u64>,
    /// It is kept in a container that will soon be full, so it is not confirmed before this step.
    pub bounded_until: u64,
}

impl Case {
    pub fn is_confirmed(&self) -> bool {
        self.finding.status != Status::Suspected
    }

    /// The trends that make it a leak of its kind. A graph's tensors may go on growing without it.
    pub fn own_trends<'a>(&'a self, trends: &'a Trends) -> impl Iterator<Item = Trend> + 'a {
        let is_own = |series: &&Series| !self.finding.kind.is_graph() || series.0 == Measure::Nodes;
        self.series.iter().filter(is_own).filter_map(|series| trends.get(series).copied())
    }

    /// Whether `leak` is this case, seen again.
    pub fn is(&self, leak: &Leak, places: &[Place]) -> bool {
        let same_family = self.finding.kind.is_graph() == leak.mechanism.kind().is_graph();
        let same_line = self.finding.sites.iter().any(|place| places.contains(place));
        // Under a fix, what still grows at other lines is a further leak.
        let same_growth = self.toggled_at.is_none() && !self.series.is_disjoint(&leak.series);
        same_family && self.mechanism != Mechanism::Host && (same_line || same_growth)
    }

    /// Takes over what the latest snapshot shows.
    pub fn update(&mut self, leak: &Leak, places: Vec<Place>, sources: &mut Sources) {
        self.series.clone_from(&leak.series);
        self.finding.members = leak.series.iter().map(|series| series.1).collect::<BTreeSet<_>>().into_iter().collect();
        if self.finding.sites != places || self.mechanism == leak.mechanism || !self.is_confirmed() {
            self.set_mechanism(leak.mechanism);
            self.finding.evidence.clone_from(&leak.evidence);
        }
        if self.finding.sites != places {
            self.set_places(places, sources);
        }
    }

    pub fn set_places(&mut self, places: Vec<Place>, sources: &mut Sources) {
        let lines = places.iter().flat_map(|place| place.user_line().into_iter().chain(place.library.clone()));
        self.finding.source = lines.filter_map(|line| sources.excerpt(&line)).collect();
        self.finding.source.dedup();
        self.finding.sites = places;
    }

    pub fn set_mechanism(&mut self, mechanism: Mechanism) {
        self.mechanism = mechanism;
        self.finding.kind = mechanism.kind();
    }

    /// Takes in what the search of the program's variables found, which may change the mechanism.
    pub fn set_holder(&mut self, holder: Holder, sources: &mut Sources) {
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

    pub fn advise(&mut self, circumstances: Circumstances) {
        let finding = &mut self.finding;
        finding.change = advice::change(self.mechanism, circumstances);
        finding.advice = format!("{} {}", advice::explanation(self.mechanism, circumstances), finding.change);
        let lacks_lines = circumstances.language == Language::Rust
            && finding.kind != Kind::HostGrowth
            && finding.sites.iter().all(|place| place.line.is_none());
        if lacks_lines {
            finding.advice =
                finding.advice.replace(&finding.change, &format!("{} {}", advice::HOW_TO_GET_LINES, finding.change));
        }
    }

    /// How much it matters, for the order of findings.
    pub fn weight(&self) -> f64 {
        let growth = self.finding.growth_per_step;
        growth.bytes + (growth.nodes + growth.tensors) * OBJECT_WEIGHT
    }
}
