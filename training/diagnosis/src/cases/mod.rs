//! The one store of cases. It follows all growth, whatever the series, from suspicion to its end.

mod assessment;
mod case;
mod course;
mod matching;
mod merging;
mod outcomes;
mod replacement;
mod shares;
mod stage;

use leaktop_protocol::event::Counts;
use leaktop_protocol::finding::{Finding, Growth};
use leaktop_protocol::site::{Place, SiteId};

pub use self::assessment::Program;
use self::case::weight_of;
pub use self::case::{Case, Proof, Series};
pub use self::course::{Course, Loop, Moment};
pub use self::outcomes::{Outcomes, garbage_note};
pub use self::stage::{Acquittal, Fixing, Sign, Stage};
use crate::explain::Mechanism;
use crate::holder::{Holder, Ownership};
use crate::policy::pace::{REVIEW_EVERY, TRAINING_STEPS};
use crate::series::{Level, Measurements, Pace, weight};
use crate::sources::Sources;
use crate::subject::Subject;

/// The state of a series whose explainer measures it and puts it into words, such as another process's memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Described {
    /// Tells it from the other series.
    pub(crate) name: String,
    pub(crate) level: Level,
    pub(crate) growth: Option<Description>,
}

/// Growth of such a series that is worth showing.
#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    pub pace: Pace,
    pub stage: Stage,
    /// The memory that it fills. Growth that must end before that is full has the empty name.
    pub memory: String,
    /// The part of a finding that says where and why.
    pub words: Finding,
}

/// The open cases, the most important first.
#[derive(Debug, Default)]
pub struct Cases {
    pub all: Vec<Case>,
    pub outcomes: Outcomes,
    pub sources: Sources,
    /// The sites whose tensors have a holder of their own, although they share graphs with another leak.
    separate: Vec<SiteId>,
    /// The latest level of each described series.
    levels: Vec<(String, Level)>,
    last_id: u32,
    now: Moment,
}

impl Cases {
    /// A store whose ids follow this one's, for a finding that may never be published.
    pub fn scratch(&mut self) -> Self {
        self.last_id += 1;
        Self { last_id: self.last_id - 1, now: self.now, ..Self::default() }
    }

    fn open(&mut self, series: Series, mechanism: Mechanism) -> &mut Case {
        self.last_id += 1;
        let mut case = Case { series, ..Case::default() };
        (case.finding.id, case.leak.mechanism) = (self.last_id, mechanism);
        case.find_mechanism();
        self.all.push(case);
        let last = self.all.len() - 1;
        &mut self.all[last]
    }

    /// Takes in the end of a step. One of a rest tells nothing of the sites' counts.
    pub fn observe(&mut self, measured: &Measurements, is_resting: bool, subject: &dyn Subject) {
        let (step, last_trained) = (measured.step, measured.training.latest());
        let trains = last_trained == Some(step);
        let is_needed = !self.all.is_empty() || step.is_multiple_of(REVIEW_EVERY);
        // With no case, repeats are taken in late, when the running loop may be another. They are of the last one seen.
        let is_late = measured.is_repeat && self.all.is_empty();
        let stack = if is_needed && !is_late { subject.running_loop() } else { self.now.running.stack };
        self.now = Moment { step, running: Loop { stack, trains }, last_trained };
        for case in &mut self.all {
            let reading = match &case.series {
                Series::Described(name) => self.levels.iter().find(|(known, _)| known == name).map(|known| known.1),
                Series::Sites if is_resting => {
                    case.course.skip_to(step);
                    None
                }
                Series::Container => Some(measured.heap.level()),
                Series::Sites => Some(Level { step, bytes: case.count(measured.sites.sum(&case.finding.members)) }),
            };
            if let Some(Level { step, bytes }) = reading {
                // Once its container is seen to be level, whatever else grows on the heap is not this case's.
                let bytes = if case.own_heap == Some(0.0) { bytes.min(case.course.risen_to()) } else { bytes };
                case.course.observe(bytes, case.pace, case.has_trend, Moment { step, ..self.now });
            }
        }
    }

    /// Takes in the state of a described series, and opens a case if it grows.
    pub fn take_described(&mut self, described: Described, measured: &Measurements) {
        let Described { name, level, growth } = described;
        self.levels.retain(|(known, _)| *known != name);
        self.levels.push((name.clone(), level));
        let (series, now) = (Series::Described(name), self.now);
        let case = match (self.all.iter().position(|case| case.series == series), &growth) {
            (Some(index), _) => &mut self.all[index],
            (None, Some(growth)) => {
                let case = self.open(series, Mechanism::Host);
                case.begin(level.bytes, growth.pace, measured, now);
                case
            }
            (None, None) => return,
        };
        case.set_pace(growth.as_ref().map(|growth| growth.pace));
        if let Some(Description { stage, memory, words, .. }) = growth {
            let Finding { id, status, since_step, confirmed_step, growth_per_step, .. } = case.finding;
            case.leak.evidence.clone_from(&words.evidence);
            case.described = (stage, words.explanation.clone(), words.change.clone());
            case.finding = Finding { id, status, since_step, confirmed_step, growth_per_step, ..words };
            case.memory = Some(memory);
            case.forget_advice();
        }
    }

    /// Takes in a container that an inventory has seen to grow by `pace`.
    pub fn take_container(&mut self, holder: Holder, pace: Pace, evidence: Option<String>, measured: &Measurements) {
        let now = self.now;
        let index = self.all.iter().position(|case| case.is_held_by(&holder)).unwrap_or_else(|| {
            self.open(Series::Container, Mechanism::Host).begin(measured.heap.level().bytes, pace, measured, now);
            self.all.len() - 1
        });
        let case = &mut self.all[index];
        case.own_heap = Some(pace.per_step.bytes);
        if case.series == Series::Container {
            case.course.rebase();
            case.memory = Some("host".to_owned());
            case.leak.evidence = evidence.into_iter().collect();
            case.finding.evidence.clone_from(&case.leak.evidence);
            case.searched(Ownership::Held(Box::new(holder)), measured.step, &mut self.sources);
        }
    }

    /// Brings the paces of the sites' and the containers' cases up to date.
    pub fn measure(&mut self, measured: &Measurements) {
        for case in &mut self.all {
            match case.series {
                Series::Sites if measured.has_site_counts() => case.measure_sites(measured),
                Series::Container => case.set_pace(shares::pace_of_container(case, measured)),
                Series::Sites | Series::Described(_) => {}
            }
        }
        shares::share_out(&mut self.all, measured);
    }

    /// Moves each case that `is_due` on to its next stage, and closes those that have been acquitted.
    pub fn advance(&mut self, program: Program, is_due: impl Fn(&Case) -> bool, fixing: impl Fn(&Case) -> Fixing) {
        let (step, outcomes) = (program.measured.step, &mut self.outcomes);
        self.all.retain_mut(|case| {
            if !is_due(case) {
                return true;
            }
            let confirmed = case.is_confirmed().then(|| case.finding.clone());
            let result = case.advance(program, fixing(case), step);
            outcomes.take(case, confirmed, result.err(), step);
            result.is_ok()
        });
        merging::join_by_holder(&mut self.all, &mut self.sources);
        self.all.sort_by(|a, b| weight(b.finding.growth_per_step).total_cmp(&weight(a.finding.growth_per_step)));
    }

    /// The case that a fix on `places` is aimed at: the one that blames them, or else the largest that they touch.
    pub fn at(&self, places: &[Place], covered: &[SiteId]) -> Option<usize> {
        let touched = self.all.iter().enumerate().filter(|(_, case)| {
            case.finding.sites == places || case.finding.members.iter().any(|site| covered.binary_search(site).is_ok())
        });
        touched
            .min_by_key(|(_, case)| (!case.finding.kind.is_graph(), case.finding.sites != places))
            .map(|found| found.0)
    }

    /// The cases of tensors and graphs, which only traced steps tell of.
    pub fn at_sites(&self) -> impl Iterator<Item = &Case> {
        self.all.iter().filter(|case| case.series == Series::Sites)
    }

    /// The cases that the verdict rests on and that still grow: the leaks, or else the suspects.
    pub fn rising(&self) -> Vec<&Case> {
        let has_leaks = self.all.iter().any(|case| case.is_confirmed() && !case.is_ignored);
        self.all.iter().filter(|case| case.is_rising() && case.is_confirmed() == has_leaks).collect()
    }

    /// What those add per step now. Growth within a step adds nothing to that.
    pub fn growth(&self) -> Growth {
        self.rising().into_iter().filter(|case| !case.finding.per_pass).map(|case| case.rate).sum()
    }
}

impl Case {
    /// Takes in what its sites have alive, and gives that as a level.
    pub fn count(&mut self, counts: Counts) -> f64 {
        if self.switched_at.is_none() && weight_of(counts) > weight_of(self.most) {
            self.most = counts;
        }
        weight_of(counts)
    }

    fn measure_sites(&mut self, measured: &Measurements) {
        let pace = Pace::of_counters(&self.leak.counters, self.leak.is_graph(), &measured.trends);
        if self.switched_at.is_none() && pace.is_some_and(|pace| pace.is_lasting) {
            (self.rapid, self.finding.per_pass) = (None, false);
        }
        if self.rapid.is_none() || self.switched_at.is_some() {
            self.set_pace(pace.filter(|_| !self.finding.per_pass));
        }
        if let Some(pace) = pace.filter(|_| self.switched_at.is_none() && self.mechanism.is_many()) {
            self.replacement.review(pace, self.is_confirmed(), measured);
        }
    }

    /// Takes in how backward has used its lines.
    pub fn note_backward(&mut self, measured: &Measurements, subject: &dyn Subject) {
        let lag = self.leak.culprits.iter().filter_map(|&site| subject.backward_lag(site)).max();
        self.is_differentiated = lag.is_some();
        // An episode's backward also goes through all of it, but only once.
        let runs_often = measured.training.steps_after(self.pace.since) >= TRAINING_STEPS;
        self.outlives_backward |=
            runs_often && lag.is_some_and(|lag| self.pace.since + lag + REVIEW_EVERY >= measured.step);
    }
}
