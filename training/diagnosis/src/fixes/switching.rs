//! Switches fixes on and off, and keeps the record of each.

use leaktop_protocol::command::FixKind;
use leaktop_protocol::event::Counts;
use leaktop_protocol::finding::{Outcome, Trial};
use leaktop_protocol::site::{Place, Site, list_places};

use super::fix::{Authority, Fix, has_had_time};
use super::safety::{Question, covered};
use crate::cases::{Case, Cases, Fixing};
use crate::policy::fixes::{MOST_TRIALS, TRIAL_SPAN};
use crate::series::{CountFloors, Measurements};
use crate::subject::{FixId, Order, Subject};

/// What switching a fix reads and changes.
pub struct Context<'a> {
    pub sites: &'a [Site],
    pub cases: &'a mut Cases,
    pub measured: &'a mut Measurements,
    pub subject: &'a mut dyn Subject,
}

/// Every fix that was asked for, oldest first.
#[derive(Debug, Default)]
pub struct Fixes {
    all: Vec<Fix>,
    last_id: FixId,
    /// What the user must be told.
    pub warnings: Vec<String>,
}

impl Fixes {
    pub fn trials(&self) -> impl Iterator<Item = &Trial> {
        self.all.iter().map(|fix| &fix.trial)
    }

    pub fn records(&self) -> &[Fix] {
        &self.all
    }

    pub fn observe(&mut self, measured: &Measurements, totals: Counts) {
        for fix in self.all.iter_mut().filter(|fix| fix.trial.is_on()) {
            fix.floors
                .observe(measured.step, fix.members.as_ref().map_or(totals, |members| measured.sites.sum(members)));
        }
    }

    pub fn judge(&mut self, measured: &Measurements, cases: &Cases) {
        self.all.iter_mut().for_each(|fix| fix.judge(measured, cases));
    }

    pub fn fixing(&self, case: &Case, step: u64) -> Fixing {
        let works = |fix: &Fix| fix.trial.finding == Some(case.finding.id) && fix.works();
        match case.switched_at {
            _ if self.all.iter().any(works) => Fixing::Works,
            Some(at) if has_had_time(case.pace.period, at, step) => Fixing::Settled,
            Some(_) => Fixing::Settling,
            None => Fixing::Untouched,
        }
    }

    fn in_force(&self, kind: FixKind, places: &[Place]) -> Option<usize> {
        self.all.iter().position(|Fix { trial, .. }| trial.is_on() && trial.fix == kind && trial.sites == places)
    }

    /// Applies a fix, or records why not.
    pub fn switch_on(&mut self, kind: FixKind, places: &[Place], authority: Authority, context: &mut Context) {
        if places.is_empty() || self.in_force(kind, places).is_some() {
            return;
        }
        let step = context.measured.step;
        let index = context.cases.at(places, &covered(places, context.sites));
        let mut case = index.map(|index| &mut context.cases.all[index]);
        let question = Question::new(places, context.sites, case.as_ref().map(|case| case.mechanism), context.measured);
        let needs_proof = matches!(authority, Authority::Auto | Authority::Key);
        let delay = question
            .delay(kind, context.subject)
            .or_else(|why| if authority == Authority::Insisted { Ok(0) } else { Err(why) });
        let doubt = (needs_proof && delay.is_ok()).then(|| question.prove(context.subject).err()).flatten();
        if let (Some(doubt), Some(case)) = (doubt, case.as_mut().filter(|case| case.finding.kind.is_graph())) {
            case.proof = case.proof_from(Err(doubt), step);
            if authority == Authority::Auto {
                return;
            }
        }

        let fix = self.record(kind, places, authority, case.as_deref(), context.measured);
        fix.may_retry = doubt.is_some() && authority == Authority::Key;
        match doubt.map_or(delay, |doubt| Err(format!("safety is not yet proven: {doubt}"))) {
            Err(why) => {
                (fix.trial.outcome, fix.trial.reason, fix.trial.until_step) = (Outcome::Refused, Some(why), Some(step))
            }
            Ok(delay) => {
                let awaits_backward = authority != Authority::Insisted;
                let order = Order { id: fix.id, kind, places: places.to_vec(), delay, awaits_backward };
                let enforced = context.subject.enforce(order);
                (fix.trial.reclaimed_bytes, fix.trial.reclaimed_nodes) =
                    (enforced.reclaimed.bytes, enforced.reclaimed.nodes);
                fix.acted = enforced.has_acted;
                start_segment(&fix.trial, context);
            }
        }
    }

    pub fn switch_off(&mut self, kind: FixKind, places: &[Place], context: &mut Context) {
        if let Some(index) = self.in_force(kind, places) {
            end(&mut self.all[index], context);
        }
    }

    /// Lets `auto` try again the fixes that have been switched off, other than for harm.
    pub fn allow_retries(&mut self) {
        let was_switched_off = |fix: &&mut Fix| !fix.trial.is_on() && fix.trial.outcome != Outcome::Refused;
        self.all.iter_mut().filter(was_switched_off).for_each(|fix| fix.may_retry = !fix.has_harmed());
    }

    /// Takes note that growth within a step has not gone on under its fix. There may be no further steps to show that.
    pub fn has_held(&mut self, finding: u32) {
        let is_open = |fix: &&mut Fix| fix.trial.is_on() && fix.acted && fix.trial.outcome == Outcome::TooEarly;
        for fix in self.all.iter_mut().filter(is_open).filter(|fix| fix.trial.finding == Some(finding)) {
            (fix.trial.outcome, fix.has_stopped_leak) = (Outcome::Stopped, true);
        }
    }

    /// Takes note that a fix has cut a tensor, or run an operator without grad.
    pub fn acted(&mut self, id: FixId) {
        self.all.iter_mut().filter(|fix| fix.id == id).for_each(|fix| fix.acted = true);
    }

    /// Says that a fix has cost a gradient, and switches it off unless the user has insisted.
    pub fn harmed(&mut self, id: FixId, context: &mut Context) {
        let Some(fix) = self.all.iter_mut().find(|fix| fix.id == id && !fix.has_harmed()) else { return };
        let harm = format!(
            "backward in step {} needed history that {} at {} had removed, so the gradients differ from an unfixed run's",
            context.measured.step + 1,
            fix.trial.fix,
            list_places(&fix.trial.sites),
        );
        let ending = match fix.authority {
            _ if !fix.trial.is_on() => "The fix is already off",
            Authority::Insisted => "The fix stays on, because you insisted on it",
            _ => {
                end(fix, context);
                "The fix has been switched off"
            }
        };
        self.warnings.push(format!("TRAINING HAS CHANGED: {harm}. {ending}."));
        (fix.trial.outcome, fix.trial.reason) = (Outcome::ChangedTraining, Some(harm));
    }

    fn record(
        &mut self,
        kind: FixKind,
        places: &[Place],
        authority: Authority,
        case: Option<&Case>,
        measured: &Measurements,
    ) -> &mut Fix {
        let whole = (measured.step >= TRIAL_SPAN).then(|| measured.totals.growth(measured.step, TRIAL_SPAN));
        let trial = Trial {
            fix: kind,
            sites: places.to_vec(),
            step: measured.step,
            until_step: None,
            finding: case.map(|case| case.finding.id),
            outcome: Outcome::TooEarly,
            reason: None,
            insisted: authority == Authority::Insisted,
            growth_before: case.map(|case| case.finding.growth_per_step).or(whole),
            growth_after: None,
            reclaimed_bytes: 0,
            reclaimed_nodes: 0,
        };
        if self.all.len() >= MOST_TRIALS
            && let Some(oldest) = self.all.iter().position(|fix| !fix.trial.is_on() && !fix.has_harmed())
        {
            self.all.remove(oldest);
        }
        self.last_id += 1;
        self.all.push(Fix {
            id: self.last_id,
            authority,
            may_retry: false,
            has_stopped_leak: false,
            trial,
            members: case.map(|case| case.finding.members.clone()),
            period: case.map_or(1, |case| case.pace.period),
            on_graph: case.is_none_or(|case| case.finding.kind.is_graph()),
            acted: false,
            heap_before: case.map_or(0.0, |case| case.rate.bytes - case.pace.per_step.bytes),
            floors: CountFloors::default(),
        });
        let last = self.all.len() - 1;
        &mut self.all[last]
    }
}

fn end(fix: &mut Fix, context: &mut Context) {
    fix.judge(context.measured, context.cases);
    fix.trial.until_step = Some(context.measured.step);
    context.subject.lift(fix.id);
    start_segment(&fix.trial, context);
}

/// Growth is measured anew after each switch, at the sites that the fix bears on.
fn start_segment(trial: &Trial, context: &mut Context) {
    let mut sites = covered(&trial.sites, context.sites);
    if let Some(case) = context.cases.all.iter_mut().find(|case| Some(case.finding.id) == trial.finding) {
        if !case.finding.kind.is_graph() {
            return;
        }
        case.switched_at = Some(context.measured.step);
        sites.extend(&case.finding.members);
    }
    context.measured.restart(&sites);
}
