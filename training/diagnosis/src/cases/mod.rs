//! Follows each leak over time, and makes its finding.

mod advice;
mod blame;
mod case;
mod corroboration;
mod counsel;
mod level;
mod merging;
mod remedy;
mod sources;
mod stage;
mod waiting;

use leaktop_protocol::finding::Growth;
use leaktop_protocol::site::{Line, Place, Site, SiteId};

use self::blame::Blame;
pub use self::case::{Case, Proof};
pub use self::counsel::Inquiry;
use self::merging::Found;
pub use self::sources::{Sources, remember_source};
pub use self::stage::{Fixing, Input, Stage};
pub use self::waiting::Setting;
use crate::detectors::DetectorId;
use crate::holder::{Holder, Kept, Search};
use crate::leak::{Leak, Mechanism};
use crate::snapshot::Snapshot;
use crate::subject::Subject;

/// The search for the line that stores a leak starts from at most so many of those that made it.
const MOST_LINES: usize = 8;

/// The open cases, the most important first.
#[derive(Debug, Default)]
pub struct Cases {
    pub all: Vec<Case>,
    /// Those that the latest snapshot no longer showed.
    pub vanished: Vec<Case>,
    last_id: u32,
    sources: Sources,
}

impl Cases {
    /// Cases whose ids follow `last_id`, so that they can be listed beside others.
    pub fn numbered_after(last_id: u32) -> Self {
        Self { last_id, ..Self::default() }
    }

    pub fn open(&mut self, detector: DetectorId, mechanism: Mechanism) -> usize {
        self.last_id += 1;
        let mut case = Case::default();
        (case.detector, case.finding.id, case.detected.mechanism) = (detector, self.last_id, mechanism);
        case.find_mechanism();
        self.all.push(case);
        self.all.len() - 1
    }

    pub fn open_on_heap(&mut self, since: u64) -> &mut Case {
        let index = self.open(DetectorId::default(), Mechanism::Host);
        self.all[index].finding.since_step = since;
        &mut self.all[index]
    }

    /// Whether a case is in this stage. Intended growth does not count as growing.
    pub fn any_in(&self, stage: Stage) -> bool {
        self.all.iter().any(|case| if stage == Stage::Growing { case.is_growing() } else { case.stage == stage })
    }

    /// Matches the leaks of a snapshot to cases, opens cases for the rest, and withdraws those that it no longer shows.
    /// Gives what the leak of each case keeps, by the finding's id.
    pub fn take_leaks(
        &mut self,
        found: Vec<(DetectorId, Leak)>,
        snapshot: &Snapshot,
        sites: &[Site],
    ) -> Vec<(u32, Vec<Kept>)> {
        let blame = Blame::new(sites, snapshot);
        let found = found.into_iter().map(|(detector, leak)| {
            let places = blame.places(&leak.culprits, &mut self.sources);
            Found { detector, leak, places }
        });
        let mut shown: Vec<Option<Found>> = self.all.iter().map(|_| None).collect();
        for found in merging::join_by_line(found) {
            let is_it = |(case, shown): (&Case, &Option<Found>)| {
                (shown.is_none() || case.is_merged) && case.is(found.detector, &found.leak, &found.places)
            };
            match self.all.iter().zip(&shown).position(is_it).map(|index| &mut shown[index]) {
                Some(Some(first)) => first.join(found),
                Some(empty) => *empty = Some(found),
                None => {
                    self.open(found.detector, found.leak.mechanism);
                    shown.push(Some(found));
                }
            }
        }
        let mut kept = Vec::new();
        self.vanished.clear();
        for (mut case, found) in std::mem::take(&mut self.all).into_iter().zip(shown) {
            if let Some(Found { detector, leak, places }) = found {
                case.detector = detector;
                case.update(&leak, places, &mut self.sources);
                kept.push((case.finding.id, leak.kept));
            } else if case.switched_at.is_none() && !case.is_on_heap() {
                self.vanished.push(case);
                continue;
            }
            self.all.push(case);
        }
        kept
    }

    /// Settles the cases that await a snapshot, by one search for all their holders.
    /// Gives the detectors of those that it has confirmed.
    pub fn confirm(&mut self, step: u64, kept: &[(u32, Vec<Kept>)], subject: &dyn Subject) -> Vec<DetectorId> {
        let cases: Vec<_> = self.all.iter_mut().filter(|case| case.stage.awaits_snapshot()).collect();
        let search = |case: &&mut Case| {
            let own = kept.iter().find(|(id, _)| *id == case.finding.id && case.searched.is_none());
            Search {
                kept: own.map_or(&[][..], |(_, kept)| kept),
                lines: case.made.iter().filter_map(Place::user_line).take(MOST_LINES).collect(),
                is_pile: case.mechanism.is_pile(),
                are_casts: case.detected.are_casts,
            }
        };
        let searches: Vec<_> = cases.iter().map(search).collect();
        let objects = subject.objects().filter(|_| searches.iter().any(|search| !search.kept.is_empty()));
        let holders = objects.map(|objects| objects.holders(&searches));
        let mut holders = holders.into_iter().flatten();
        let confirmed = cases.into_iter().filter_map(|case| {
            let found = holders.next().unwrap_or(Holder::Unknown);
            let holder = case.searched.take().unwrap_or(found);
            case.confirm(step, holder, &mut self.sources);
            case.is_confirmed().then_some(case.detector)
        });
        let confirmed = confirmed.collect();
        self.merge();
        confirmed
    }

    /// Settles the cases that an inventory has opened.
    pub fn confirm_on_heap(&mut self, step: u64) {
        for case in self.all.iter_mut().filter(|case| case.is_on_heap()) {
            if let Some(holder) = case.searched.take() {
                case.confirm(step, holder, &mut self.sources);
            }
        }
        self.merge();
    }

    /// Confirms the waiting cases whose reason to wait has lapsed. Gives whether there were any.
    pub fn reconsider(&mut self, step: u64) -> bool {
        let waiting = |cases: &[Case]| cases.iter().filter(|case| case.stage == Stage::Waiting).count();
        let before = waiting(&self.all);
        self.all.iter_mut().for_each(|case| case.reconsider(step));
        let has_confirmed = waiting(&self.all) < before;
        if has_confirmed {
            self.merge();
        }
        has_confirmed
    }

    fn merge(&mut self) {
        merging::join_by_holder(&mut self.all, &mut self.sources);
    }

    /// Gives the leaks of the heap that have no line the one that a look has found.
    pub fn set_heap_line(&mut self, line: Line) {
        let place = Place { file: Some(line.file), line: Some(line.line), ..Place::default() };
        // The look finds the line of whatever grows most, which may be another case's.
        if self.all.iter().all(|case| !case.is_on_heap() || !case.finding.sites.contains(&place)) {
            let lacks_line = |case: &&mut Case| case.has_had_look && case.finding.sites.is_empty();
            if let Some(case) = self.all.iter_mut().find(lacks_line) {
                case.made = vec![place];
                case.list_lines(&mut self.sources);
            }
        }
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

    /// What the confirmed leaks add per step now.
    pub fn growth(&self) -> Growth {
        let growing = self.all.iter().filter(|case| case.is_growing()).map(|case| case.present_growth);
        growing.fold(Growth::default(), |sum, more| Growth {
            bytes: sum.bytes + more.bytes,
            tensors: sum.tensors + more.tensors,
            nodes: sum.nodes + more.nodes,
        })
    }

    pub fn sort(&mut self) {
        self.all.sort_by(|a, b| b.weight().total_cmp(&a.weight()));
    }
}
