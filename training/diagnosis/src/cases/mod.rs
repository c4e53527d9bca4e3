//! Follows each leak over time, and makes its finding.

mod advice;
mod blame;
mod case;
mod sources;
mod stage;

use std::collections::BTreeSet;

use leaktop_protocol::command::FixKind;
use leaktop_protocol::event::Language;
use leaktop_protocol::finding::Growth;
use leaktop_protocol::site::{Line, Place, Site, SiteId};

use self::advice::Circumstances;
use self::blame::Blame;
pub use self::case::{Case, Proof};
pub use self::sources::Sources;
pub use self::stage::{Fixing, Input, Stage};
use crate::budget::Budget;
use crate::detectors::DetectorId;
use crate::growth::Measurements;
use crate::leak::{Leak, Mechanism};
use crate::safety::Question;
use crate::snapshot::Snapshot;
use crate::subject::{Holder, Kept, Subject};

/// The open cases, the most important first.
#[derive(Debug, Default)]
pub struct Cases {
    pub all: Vec<Case>,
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
        let mut case = Case { detector, ..Case::default() };
        case.finding.id = self.last_id;
        case.set_mechanism(mechanism);
        self.all.push(case);
        self.all.len() - 1
    }

    pub fn any_in(&self, stage: Stage) -> bool {
        self.all.iter().any(|case| case.stage == stage)
    }

    /// Matches the leaks of a snapshot to cases, opens cases for the rest, and withdraws those that it no longer shows.
    /// Gives what the leak of each case keeps, by the finding's id.
    pub fn take_leaks(
        &mut self,
        found: Vec<(DetectorId, Leak)>,
        snapshot: &Snapshot,
        sites: &[Site],
    ) -> Vec<(u32, Vec<Kept>)> {
        let (mut seen, mut kept) = (BTreeSet::new(), Vec::new());
        for (detector, leak, places) in self.join_by_line(found, &Blame::new(sites, snapshot)) {
            let is_it =
                |case: &Case| case.detector == detector && !seen.contains(&case.finding.id) && case.is(&leak, &places);
            let index = self.all.iter().position(is_it).unwrap_or_else(|| self.open(detector, leak.mechanism));
            let case = &mut self.all[index];
            case.update(&leak, places, &mut self.sources);
            seen.insert(case.finding.id);
            kept.push((case.finding.id, leak.kept));
        }
        self.all
            .retain(|case| seen.contains(&case.finding.id) || case.switched_at.is_some() || case.counters.is_empty());
        kept
    }

    /// Finds each leak's lines. Leaks of one detector that blame the same line first become one.
    fn join_by_line(&mut self, found: Vec<(DetectorId, Leak)>, blame: &Blame) -> Vec<(DetectorId, Leak, Vec<Place>)> {
        let mut leaks: Vec<(DetectorId, Leak, Vec<Place>)> = Vec::new();
        for (detector, leak) in found {
            let places = blame.places(&leak.culprits, &mut self.sources);
            match leaks.iter_mut().find(|(other, _, at)| *other == detector && at.first() == places.first()) {
                Some((_, earlier, at)) => {
                    earlier.counters.extend(leak.counters);
                    at.extend(places.into_iter().filter(|place| !at.contains(place)).collect::<Vec<_>>());
                }
                None => leaks.push((detector, leak, places)),
            }
        }
        leaks
    }

    /// Settles the cases that await a snapshot, by one search for all their holders.
    /// Gives their detectors.
    pub fn confirm(
        &mut self,
        step: u64,
        kept: &[(u32, Vec<Kept>)],
        budget: &Budget,
        subject: &dyn Subject,
    ) -> Vec<DetectorId> {
        let cases: Vec<_> = self.all.iter_mut().filter(|case| case.stage.awaits_snapshot()).collect();
        let kept_by =
            |case: &&mut Case| kept.iter().find(|(id, _)| *id == case.finding.id).map_or(&[][..], |(_, kept)| kept);
        let wanted: Vec<_> =
            cases.iter().map(|case| if case.searched.is_some() { &[] } else { kept_by(case) }).collect();
        let objects = subject.objects().filter(|_| wanted.iter().any(|kept| !kept.is_empty()));
        let holders = objects.map(|objects| objects.holders(&wanted, budget.time_for_search(subject.now())));
        let mut holders = holders.into_iter().flatten();
        let confirmed = cases.into_iter().filter_map(|case| {
            let found = holders.next().unwrap_or(Holder::Unknown);
            let holder = case.searched.take().unwrap_or(found);
            case.confirm(step, holder, &mut self.sources);
            case.is_confirmed().then_some(case.detector)
        });
        confirmed.collect()
    }

    /// Takes the line that a detector has found by a look of its own.
    pub fn set_line(&mut self, detector: DetectorId, line: Line) {
        let place = Place { file: Some(line.file), line: Some(line.line), ..Place::default() };
        for case in self.all.iter_mut().filter(|case| case.detector == detector) {
            case.set_places(vec![place.clone()], &mut self.sources);
        }
    }

    /// Brings the advice and the fixes up to date: of every case, or only of those that wait for a proof.
    pub fn advise(&mut self, inquiry: &Inquiry, are_all_due: bool, subject: &mut dyn Subject) {
        let Inquiry { sites, measured, budget, language } = *inquiry;
        let step = measured.step;
        for case in &mut self.all {
            let wants_proof = case.finding.kind.is_graph()
                && match case.proof {
                    Proof::Untried => are_all_due || !case.candidates.is_empty(),
                    Proof::Failed { retry_at, .. } => step >= retry_at && (are_all_due || case.is_confirmed()),
                    Proof::Holds => false,
                };
            if !(are_all_due || wants_proof || case.finding.advice.is_empty()) {
                continue;
            }
            let on_accelerator = measured.memory.accelerator_grows(step, measured.span());
            let mut circumstances = Circumstances {
                language,
                on_accelerator,
                lacks_lines: language == Language::Rust,
                ..Circumstances::default()
            };
            case.candidates.clear();
            if case.finding.kind.is_graph() {
                let question = Question::new(&case.finding.sites, sites, Some(case.mechanism), measured);
                circumstances.feeds_loss = question.delay(FixKind::NoGrad, subject).is_err();
                circumstances.feeds_later_loss = question.delay(FixKind::Detach, subject).is_err();
                case.candidates.extend((!circumstances.feeds_later_loss).then_some(FixKind::Detach));
                // Gradients are made inside backward, where grad mode is not ours to switch.
                let can_switch = case.mechanism != Mechanism::GradientCycle;
                case.candidates.extend((!circumstances.feeds_loss && can_switch).then_some(FixKind::NoGrad));
                if wants_proof && !case.candidates.is_empty() && budget.allows_work(subject.now()) {
                    case.proof = case.proof_from(question.prove(subject), step);
                }
            }
            case.advise(circumstances);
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
        let growing = self.all.iter().filter(|case| case.stage == Stage::Growing).map(|case| case.present_growth);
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

/// What advice is made from.
#[derive(Clone, Copy)]
pub struct Inquiry<'a> {
    pub sites: &'a [Site],
    pub measured: &'a Measurements,
    pub budget: &'a Budget,
    pub language: Language,
}
