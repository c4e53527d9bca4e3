//! Says which fixes are safe and wanted, and keeps the record of those that were tried.

use leaktop_protocol::command::FixKind;
use leaktop_protocol::event::Counts;
use leaktop_protocol::finding::{Kind, Outcome, Status, Trial};
use leaktop_protocol::site::{Place, SiteId, list_places};

use super::growth::CountFloors;
use super::trials::{Measured, TRIAL_SPAN};
use super::{Diagnoser, Subject};

/// Kept graphs that backward needs for at most this many further steps are cut that much later.
const LONGEST_DELAY: u64 = 8;
/// A graph that grows while no backward runs may be waiting for one, so `auto` leaves it alone this long.
const STEPS_TO_AWAIT_BACKWARD: u64 = 100;
/// Older trials that have ended are forgotten.
const MOST_TRIALS: usize = 200;

/// Whether a fix would leave training as it is.
#[derive(Clone, Debug, PartialEq)]
pub enum Safety {
    /// It would, as far as the steps so far show.
    Safe {
        /// The steps for which `detach` must spare a tensor, since backward may still need it.
        delay: u64,
    },
    /// It would not, for this reason.
    Unsafe(String),
}

impl Diagnoser {
    fn covered<'a>(&'a self, places: &'a [Place]) -> impl Iterator<Item = SiteId> + 'a {
        self.sites.iter().filter(|site| places.iter().any(|place| place.covers(site))).map(|site| site.id)
    }

    /// The case that a fix on `places` is aimed at: the one that blames them, or else the largest that they touch.
    fn case_at(&self, places: &[Place]) -> Option<usize> {
        let covered: Vec<_> = self.covered(places).collect();
        let touched = self.cases.iter().enumerate().filter(|(_, case)| {
            case.finding.sites == places || case.finding.members.iter().any(|site| covered.binary_search(site).is_ok())
        });
        touched
            .min_by_key(|(_, case)| (!case.finding.kind.is_graph(), case.finding.sites != places))
            .map(|found| found.0)
    }

    /// Judges a fix by what backward has needed. Call [`Diagnoser::sites`] first.
    pub fn safety(&self, fix: FixKind, places: &[Place], subject: &dyn Subject) -> Safety {
        let lag = self.covered(places).filter_map(|site| subject.backward_lag(site)).max();
        let keeps_graphs =
            || self.case_at(places).is_some_and(|case| self.cases[case].finding.kind == Kind::GraphRetained);
        let at = list_places(places);
        match (fix, lag) {
            (_, None) | (FixKind::Detach, Some(0)) => Safety::Safe { delay: 0 },
            (FixKind::NoGrad, Some(_)) => Safety::Unsafe(format!(
                "{at} feeds the loss: backward runs through it, so no_grad would break training"
            )),
            (FixKind::Detach, Some(lag @ ..=LONGEST_DELAY)) if keeps_graphs() => Safety::Safe { delay: lag },
            (FixKind::Detach, Some(_)) => Safety::Unsafe(format!(
                "backward runs through what {at} made in earlier steps, so detach would change the gradients"
            )),
        }
    }

    /// The next fix for `--fix auto`. With `only`, that kind is tried on each finding whether or not it can work.
    pub fn wanted_fix(&self, only: Option<FixKind>) -> Option<(FixKind, Vec<Place>)> {
        self.cases.iter().filter(|case| case.finding.status == Status::Growing).find_map(|case| {
            let finding = &case.finding;
            let tried: Vec<_> = self.trials.iter().map(|measured| &measured.trial).collect();
            let is_first = !tried.iter().any(|trial| trial.finding.is_some());
            let own: Vec<_> = tried.into_iter().filter(|trial| trial.finding == Some(finding.id)).collect();
            // A fix that is still being measured, or that the user switched off, is left alone.
            let is_busy = own.iter().any(|trial| match trial.is_on() {
                true => trial.outcome == Outcome::TooEarly,
                false => trial.outcome != Outcome::Refused,
            });
            let may_await_backward = finding.kind.is_graph()
                && self.last_backward.is_none_or(|step| step <= finding.since_step)
                && self.step < finding.since_step + STEPS_TO_AWAIT_BACKWARD;
            let candidates = match only {
                Some(fix) if finding.kind.is_graph() || is_first => vec![fix],
                Some(_) => Vec::new(),
                None => finding.fixes.clone(),
            };
            let is_new = |fix: &FixKind| !own.iter().any(|trial| trial.fix == *fix && trial.sites == finding.sites);
            let fix = candidates.into_iter().find(is_new)?;
            (!is_busy && !may_await_backward && !finding.sites.is_empty()).then(|| (fix, finding.sites.clone()))
        })
    }

    fn open_trial(&mut self, fix: FixKind, places: &[Place]) -> &mut Measured {
        let case = self.case_at(places).map(|case| &self.cases[case]);
        let whole = (self.step >= TRIAL_SPAN).then(|| self.totals.growth(self.step, TRIAL_SPAN));
        let trial = Trial {
            fix,
            sites: places.to_vec(),
            step: self.step,
            until_step: None,
            finding: case.map(|case| case.finding.id),
            outcome: Outcome::TooEarly,
            reason: None,
            growth_before: case.map(|case| case.finding.growth_per_step).or(whole),
            growth_after: None,
            reclaimed_bytes: 0,
            reclaimed_nodes: 0,
        };
        let measured = Measured {
            trial,
            members: case.map(|case| case.finding.members.clone()),
            period: case.map_or(1, |case| case.period),
            on_graph: case.is_none_or(|case| case.finding.kind.is_graph()),
            acted: false,
            floors: CountFloors::default(),
        };
        if self.trials.len() >= MOST_TRIALS
            && let Some(oldest) = self.trials.iter().position(|measured| !measured.trial.is_on())
        {
            self.trials.remove(oldest);
        }
        self.trials.push(measured);
        let last = self.trials.len() - 1;
        &mut self.trials[last]
    }

    fn running_trial(&mut self, fix: FixKind, places: &[Place]) -> Option<&mut Measured> {
        let is_it = |trial: &Trial| trial.is_on() && trial.fix == fix && trial.sites == places;
        self.trials.iter_mut().rev().find(|measured| is_it(&measured.trial))
    }

    /// A toggle opens a new segment for the sites that it bears on.
    fn start_segment(&mut self, finding: Option<u32>, places: &[Place]) {
        let mut sites: Vec<_> = self.covered(places).collect();
        if let Some(case) = self.cases.iter_mut().find(|case| Some(case.finding.id) == finding) {
            if !case.finding.kind.is_graph() {
                return;
            }
            case.toggled_at = Some(self.step);
            sites.extend(&case.finding.members);
        }
        self.floors.restart(&sites);
        self.totals = CountFloors::default();
        self.memory.restart();
    }

    /// Records a fix that was not applied.
    pub fn fix_refused(&mut self, fix: FixKind, places: &[Place], reason: String) {
        let trial = &mut self.open_trial(fix, places).trial;
        (trial.outcome, trial.reason, trial.until_step) = (Outcome::Refused, Some(reason), Some(trial.step));
    }

    /// Records a fix that is now on, and what it freed.
    pub fn fix_started(&mut self, fix: FixKind, places: &[Place], reclaimed: Counts) {
        let trial = &mut self.open_trial(fix, places).trial;
        (trial.reclaimed_bytes, trial.reclaimed_nodes) = (reclaimed.bytes, reclaimed.nodes);
        let finding = trial.finding;
        self.start_segment(finding, places);
    }

    /// Records that a fix has cut a tensor or run an operator without grad.
    pub fn fix_acted(&mut self, fix: FixKind, places: &[Place]) {
        if let Some(measured) = self.running_trial(fix, places) {
            measured.acted = true;
        }
    }

    /// Records a fix that is now off: by request, or because it did `harm`.
    pub fn fix_ended(&mut self, fix: FixKind, places: &[Place], harm: Option<String>) {
        let now = self.step;
        let Some(measured) = self.running_trial(fix, places) else { return };
        measured.judge(now);
        let trial = &mut measured.trial;
        trial.until_step = Some(now);
        if harm.is_some() {
            (trial.outcome, trial.reason) = (Outcome::Refused, harm);
        }
        let finding = trial.finding;
        self.start_segment(finding, places);
    }
}
