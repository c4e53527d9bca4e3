//! Carries out the `--fix` options.

use std::collections::BTreeSet;

use leaktop_protocol::command::{FixKind, FixPlan};
use leaktop_protocol::finding::{Forecast, Outcome};
use leaktop_protocol::site::{Place, Site, list_places};
use leaktop_protocol::text::counted;

use super::fix::Authority;
use super::switching::{Context, Fixes};
use crate::cases::{Case, Cases, Proof, Stage};
use crate::policy::fixes::EMERGENCY_STEPS;
use crate::safety::covered;

/// A warning about an unknown site lists at most this many of the known ones.
const MOST_LISTED: usize = 20;

/// The options that are yet to be carried out.
#[derive(Debug, Default)]
pub struct Plans {
    plans: Vec<FixPlan>,
    insist: bool,
}

/// A fix that a plan asks for now.
pub struct Request {
    kind: FixKind,
    places: Vec<Place>,
    authority: Authority,
    /// The forecast that leaves no time to wait for proof.
    emergency: Option<Forecast>,
}

impl Plans {
    pub fn new(plans: Vec<FixPlan>, insist: bool) -> Self {
        Self { plans, insist }
    }

    /// The fixes that are due after `step`.
    pub fn due(&mut self, step: u64, cases: &Cases, fixes: &Fixes, forecast: Option<&Forecast>) -> Vec<Request> {
        let emergency = forecast.filter(|forecast| forecast.steps <= EMERGENCY_STEPS);
        let authority = if self.insist { Authority::Insisted } else { Authority::Unproven };
        let mut due = Vec::new();
        self.plans.retain(|plan| match plan {
            FixPlan::Auto(only) => {
                let mut growing = cases.all.iter().filter(|case| case.stage == Stage::Growing);
                due.extend(growing.find_map(|case| automatic(case, *only, fixes, emergency)));
                true
            }
            FixPlan::At { step: from, .. } if step < *from => true,
            FixPlan::At { fix, place, .. } => {
                due.push(Request { kind: *fix, places: vec![place.clone()], authority, emergency: None });
                false
            }
        });
        due
    }

    /// Warns of the fixes whose site never ran, or whose step never came.
    pub fn close(&self, fixes: &mut Fixes, sites: &[Site]) {
        let on = fixes.trials().filter(|trial| trial.is_on());
        let nowhere: Vec<_> = on.filter_map(|trial| nowhere(trial.fix, &trial.sites, "never ran", sites)).collect();
        let unused = self.plans.iter().filter(|plan| matches!(plan, FixPlan::At { .. }));
        fixes.warnings.extend(nowhere);
        fixes
            .warnings
            .extend(unused.map(|plan| format!("--fix {plan} was not applied: training ended before that step.")));
    }
}

impl Request {
    pub fn carry_out(self, fixes: &mut Fixes, context: &mut Context) {
        let Self { kind, places, authority, emergency } = self;
        fixes.switch_on(kind, &places, authority, context);
        fixes.warnings.extend(nowhere(kind, &places, "has not run so far", context.sites));
        let is_on = fixes.trials().last().is_some_and(|trial| trial.is_on());
        fixes.warnings.extend(emergency.filter(|_| is_on).map(|Forecast { memory, steps, .. }| {
            let (at, left) = (list_places(&places), counted(steps as u64, "step"));
            format!("{kind} at {at} is on without proof that it is safe, because {memory} would be full in {left}.")
        }));
    }
}

/// The next fix that `auto` tries on a case. With `only`, that kind is tried whether or not it can work.
fn automatic(case: &Case, only: Option<FixKind>, fixes: &Fixes, emergency: Option<&Forecast>) -> Option<Request> {
    let finding = &case.finding;
    let lacks_proof = !case.candidates.is_empty() && case.proof != Proof::Holds;
    let tried = || fixes.records().iter().filter(|fix| !fix.lacked_proof).map(|fix| &fix.trial);
    let own = || tried().filter(|trial| trial.finding == Some(finding.id));
    // A fix that is still being measured, or that the user switched off, is left alone.
    let is_busy =
        own().any(
            |trial| if trial.is_on() { trial.outcome == Outcome::TooEarly } else { trial.outcome != Outcome::Refused },
        );
    if is_busy || finding.sites.is_empty() || (lacks_proof && emergency.is_none()) {
        return None;
    }
    let candidates = match &only {
        Some(_) if finding.kind.is_graph() || tried().all(|trial| trial.finding.is_none()) => only.as_slice(),
        Some(_) => &[],
        None => &case.candidates,
    };
    let kind =
        *candidates.iter().find(|&&kind| !own().any(|trial| trial.fix == kind && trial.sites == finding.sites))?;
    let authority = if lacks_proof { Authority::Unproven } else { Authority::Auto };
    Some(Request {
        kind,
        places: finding.sites.clone(),
        authority,
        emergency: emergency.filter(|_| lacks_proof).cloned(),
    })
}

/// The warning for a fix that covers no site.
fn nowhere(kind: FixKind, places: &[Place], what: &str, sites: &[Site]) -> Option<String> {
    covered(places, sites).is_empty().then(|| {
        let scopes: BTreeSet<_> = sites.iter().flat_map(|site| site.scopes.clone()).collect();
        let lines: BTreeSet<_> = sites.iter().filter_map(|site| site.stack.first()).collect();
        let known: Vec<_> = scopes.into_iter().chain(lines.iter().map(ToString::to_string)).take(MOST_LISTED).collect();
        format!(
            "{kind} is on for {}, which {what}. The sites that have run are: {}.",
            list_places(places),
            known.join(", ")
        )
    })
}
