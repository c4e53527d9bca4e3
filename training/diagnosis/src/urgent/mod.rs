//! Growth that would fill a memory before the periodic review could call it: within one step, or within a few.
//!
//! Its cases are kept apart from the review's, which would withdraw them for want of a trend.

mod climb;
mod look;
mod words;

use leaktop_protocol::event::{Counts, Language, Sample};
use leaktop_protocol::finding::{Diagnosis, Finding, Note, Status, Withdrawal};
use leaktop_protocol::site::{Place, SiteId};

use self::climb::StepClimbs;
pub use self::climb::{Climb, FEWEST_RISES};
pub use self::words::no_grad;
use crate::budget::Budget;
use crate::cases::{Case, Cases, Fixing, Input, Inquiry, Stage};
use crate::conclusions::{Conclusions, first_id};
use crate::detectors::{Answer, Pace};
use crate::fixes::{Context, Fixes};

/// A climb that could not be explained is looked at again once it has risen by one part in this many.
const BACKOFF: u64 = 4;
const MOST_WITHDRAWN: usize = 8;

/// The climb behind a case, and its objects, at the latest look before any fix.
#[derive(Debug)]
struct Evidence {
    finding: u32,
    climb: Climb,
    counts: Counts,
}

#[derive(Debug)]
pub struct Urgent {
    pub cases: Cases,
    language: Language,
    steps: StepClimbs,
    /// As of the last step's end.
    pub latest_climb: Option<Climb>,
    evidence: Vec<Evidence>,
    /// The last look: whether it was at passes, in which step, and after how many rises.
    looked: Option<(bool, u64, u64)>,
    withdrawn: Vec<Withdrawal>,
    released: Option<Note>,
}

/// Whether two findings are about the same lines' objects.
pub fn are_twins(a: &Finding, b: &Finding) -> bool {
    a.kind.is_graph() == b.kind.is_graph() && a.sites.iter().any(|place| b.sites.contains(place))
}

impl Urgent {
    pub fn new(language: Language) -> Self {
        let (steps, latest_climb, evidence, looked, withdrawn, released) = Default::default();
        Self {
            cases: Cases::numbered_after(first_id::URGENT),
            language,
            steps,
            latest_climb,
            evidence,
            looked,
            withdrawn,
            released,
        }
    }

    /// Takes in a step. Gives the climb from step to step, if there is one.
    pub fn climb_after(&mut self, sample: &Sample) -> Option<Climb> {
        self.latest_climb = self.steps.observe(sample);
        self.latest_climb.clone()
    }

    /// Equal for as long as no case has come, gone or changed its stage.
    pub fn outline(&self) -> Vec<(u32, Stage)> {
        self.cases.all.iter().map(|case| (case.finding.id, case.stage)).collect()
    }

    /// The case of this kind of climb that no fix has touched.
    fn open_case(&mut self, climb: &Climb) -> Option<&mut Case> {
        self.cases.all.iter_mut().find(|case| case.finding.per_pass == climb.per_pass && case.switched_at.is_none())
    }

    /// Takes in a climb that is notable. Looks for its cause if that is unknown, or has to be confirmed.
    pub fn observe(&mut self, climb: &Climb, context: &mut Context) {
        let step = context.measured.step;
        let is_settled = self.open_case(climb).is_some_and(|case| case.is_confirmed() || !climb.is_threat());
        let is_fresh = self.looked.is_none_or(|(per_pass, at, rises)| {
            let is_same = per_pass == climb.per_pass && (at == step || !per_pass) && climb.rises >= rises;
            !is_same || climb.rises > rises + rises / BACKOFF || (climb.rises > rises && self.has_suspect())
        });
        if !is_settled && is_fresh {
            self.looked = Some((climb.per_pass, step, climb.rises));
            self.look(climb, climb.is_threat(), context);
        }
        let language = self.language;
        if let Some(case) = self.open_case(climb) {
            if climb.per_pass {
                words::advise(&mut case.finding, climb, language);
            }
            let finding = case.finding.id;
            let counts = self.evidence.pop_if(|evidence| evidence.finding == finding).map(|evidence| evidence.counts);
            self.evidence.retain(|evidence| evidence.finding != finding);
            self.evidence.push(Evidence { finding, climb: climb.clone(), counts: counts.unwrap_or_default() });
        }
    }

    fn has_suspect(&self) -> bool {
        self.cases.all.iter().any(|case| !case.is_confirmed())
    }

    /// The finding behind a climb that has ended in a refused request. The program may yet survive that.
    pub fn last_look(&self, climb: &Climb, context: &mut Context) -> Option<Finding> {
        let mut apart = Self { cases: Cases::numbered_after(first_id::OUTSIDE - 2), ..Self::new(self.language) };
        apart.look(climb, true, context);
        apart.cases.all.pop().map(|case| case.finding)
    }

    fn look(&mut self, climb: &Climb, confirms: bool, context: &mut Context) {
        let Context { sites, measured, detectors, subject, .. } = context;
        let Some(snapshot) = subject.snapshot() else { return };
        let Some((detector, leak, per_step)) = look::explain(climb, &snapshot, detectors, sites) else { return };
        // Backward has run through an unroll or an episode before. One that does not fit is too large, but no leak.
        let is_awaited = |&site: &SiteId| subject.backward_lag(site).is_some();
        if climb.per_pass && leak.mechanism.kind().is_graph() && leak.culprits.iter().any(is_awaited) {
            return;
        }
        let step = snapshot.step;
        let kept = self.cases.take_leaks(vec![(detector, leak)], &snapshot, sites);
        drop(snapshot);
        let is_seen =
            |case: &&mut Case| case.switched_at.is_none() && kept.iter().any(|kept| kept.0 == case.finding.id);
        let Some(case) = self.cases.all.iter_mut().find(is_seen) else { return };
        let steps = if climb.per_pass { 0 } else { (climb.rises as f64 * climb.period) as u64 };
        let pace = Pace { per_step, since: step.saturating_sub(steps), period: climb.period as u64 };
        let id = case.finding.id;
        case.finding.per_pass = climb.per_pass;
        case.review(step, if confirms { Answer::Yes(pace) } else { Answer::TooEarly(pace) }, Fixing::Untouched);
        // Garbage that fills the memory kills the job all the same, so the case is given no setting to wait in.
        case.advance(Input::SearchPlanned, step);
        let mut budget = Budget::default();
        budget.begin(subject.now());
        self.cases.confirm(step, &kept, *subject);
        self.cases.advise(&Inquiry { sites, measured, budget: &budget, language: self.language }, true, *subject);
        for case in self.cases.all.iter_mut().filter(|case| case.finding.id == id && climb.per_pass) {
            words::advise(&mut case.finding, climb, self.language);
            // The program trains, and never through this line. With the memory running out, that has to do.
            case.finding.fixes = if measured.has_trained { case.candidates.clone() } else { Vec::new() };
        }
    }

    /// Follows the cases by what their sites have alive.
    pub fn settle(
        &mut self,
        step: u64,
        counts: &dyn Fn(&[SiteId]) -> Counts,
        is_used: &dyn Fn(&[SiteId]) -> bool,
        fixes: &mut Fixes,
    ) {
        self.cases.all.retain_mut(|case| {
            let Some(evidence) = self.evidence.iter_mut().find(|evidence| evidence.finding == case.finding.id) else {
                return true;
            };
            let (now, before) = (counts(&case.finding.members), evidence.counts);
            if case.switched_at.is_some() {
                if case.finding.per_pass
                    && now.nodes as f64 <= before.nodes as f64 + 2.0 * case.finding.growth_per_step.nodes
                {
                    fixes.has_held(case.finding.id);
                }
                case.review(
                    step,
                    Answer::No,
                    if fixes.fixing(case, step) == Fixing::Works { Fixing::Works } else { Fixing::Settling },
                );
                return true;
            }
            if 2 * now.bytes >= before.bytes {
                evidence.counts = if now.bytes > before.bytes { now } else { before };
                return true;
            }
            let is_used = is_used(&case.finding.members);
            if case.finding.per_pass {
                self.released = Some(words::released(&case.finding, &evidence.climb, is_used, self.language));
            }
            let reason = if is_used { "backward has used its graphs" } else { "its memory was given back" };
            let withdrawal = Withdrawal { finding: case.finding.clone(), step, reason: reason.to_owned() };
            self.withdrawn.extend(case.is_confirmed().then_some(withdrawal));
            false
        });
        self.tidy();
    }

    /// Drops the untouched cases that the review has confirmed too, or whose climb has ended.
    pub fn hand_over(&mut self, step: u64, reviewed: &Cases, is_climbing: bool) {
        self.cases.all.retain(|case| {
            let is_taken =
                reviewed.all.iter().any(|other| other.is_confirmed() && are_twins(&other.finding, &case.finding));
            let has_ended =
                !is_climbing && step > case.finding.confirmed_step.unwrap_or(case.finding.since_step) + FEWEST_RISES;
            if case.switched_at.is_none() && case.is_confirmed() && has_ended && !is_taken {
                let reason = "it has stopped growing".to_owned();
                self.withdrawn.push(Withdrawal { finding: case.finding.clone(), step, reason });
            }
            case.switched_at.is_some() || !(is_taken || has_ended)
        });
        self.tidy();
    }

    fn tidy(&mut self) {
        self.evidence.retain(|evidence| self.cases.all.iter().any(|case| case.finding.id == evidence.finding));
        self.withdrawn.drain(..self.withdrawn.len().saturating_sub(MOST_WITHDRAWN));
    }

    /// The case that blames these places.
    pub fn at(&self, places: &[Place]) -> Option<&Case> {
        self.cases.all.iter().find(|case| case.finding.sites.iter().any(|place| places.contains(place)))
    }

    /// What it has found, without what the review's `diagnosis` has too. A suspect there gives way to a case here.
    pub fn conclusions(&self, diagnosis: &mut Diagnosis) -> Conclusions {
        let is_news = |case: &&Case| {
            case.switched_at.is_some() || !diagnosis.findings.iter().any(|other| are_twins(other, &case.finding))
        };
        let findings: Vec<_> = self.cases.all.iter().filter(is_news).map(|case| case.finding.clone()).collect();
        diagnosis.suspects.retain(|suspect| !findings.iter().any(|finding| are_twins(suspect, finding)));
        let is_growing = |evidence: &&Evidence| {
            self.cases.all.iter().any(|case| {
                case.finding.id == evidence.finding && case.stage == Stage::Growing && case.switched_at.is_none()
            })
        };
        let full_in = self.evidence.iter().rfind(is_growing).and_then(|evidence| evidence.climb.forecast());
        let is_stopped = findings.iter().any(|finding| finding.per_pass && finding.status == Status::Stopped);
        let notes = self.released.clone().filter(|_| !is_stopped).into_iter().collect();
        Conclusions { findings, withdrawn: self.withdrawn.clone(), notes, full_in }
    }
}
