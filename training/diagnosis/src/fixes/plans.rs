//! Carries out the `--fix` options.

use std::collections::BTreeSet;

use leaktop_protocol::command::{FixKind, FixPlan};
use leaktop_protocol::finding::Outcome;
use leaktop_protocol::site::{Place, Site, list_places};

use super::fix::Authority;
use super::safety::covered;
use super::switching::{Context, Fixes};
use crate::cases::{Case, Proof, Stage};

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
    /// Why there is no time to wait for proof.
    emergency: Option<String>,
}

impl Plans {
    pub fn new(plans: Vec<FixPlan>, insist: bool) -> Self {
        Self { plans, insist }
    }

    pub fn has_auto(&self) -> bool {
        self.plans.iter().any(|plan| matches!(plan, FixPlan::Auto(_)))
    }

    pub fn is_any_due(&self, step: u64) -> bool {
        self.plans.iter().any(|plan| matches!(plan, FixPlan::At { step: from, .. } if step >= *from))
    }

    /// Takes on more. A new `auto` may try again what was switched off.
    pub fn add(&mut self, plans: Vec<FixPlan>, insist: bool, fixes: &mut Fixes) {
        if plans.iter().any(|plan| matches!(plan, FixPlan::Auto(_))) {
            fixes.allow_retries();
        }
        self.plans.retain(|plan| !plans.contains(plan));
        self.insist = if plans.is_empty() { self.insist } else { insist };
        self.plans.extend(plans);
    }

    /// The named fixes that are due after `step`.
    pub fn due(&mut self, step: u64) -> Vec<Request> {
        let authority = if self.insist { Authority::Insisted } else { Authority::Unproven };
        let due = self.plans.extract_if(.., |plan| matches!(plan, FixPlan::At { step: from, .. } if step >= *from));
        let request = |plan| match plan {
            FixPlan::At { fix, place, .. } => {
                Some(Request { kind: fix, places: vec![place], authority, emergency: None })
            }
            FixPlan::Auto(_) => None,
        };
        due.filter_map(request).collect()
    }

    /// What `auto` would do now. `emergency` says how soon a memory is full, if that leaves no time for proof.
    pub fn automatic(&self, cases: &[&Case], fixes: &Fixes, emergency: Option<&str>) -> Vec<Request> {
        let growing = || cases.iter().filter(|case| case.stage == Stage::Leak);
        let requests = self.plans.iter().filter_map(|plan| match plan {
            FixPlan::Auto(only) => growing().find_map(|case| automatic(case, *only, fixes, emergency)),
            FixPlan::At { .. } => None,
        });
        requests.collect()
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
    /// A key's, which can do without proof in an emergency.
    pub fn by_key(kind: FixKind, places: &[Place], emergency: String) -> Self {
        Self { kind, places: places.to_vec(), authority: Authority::Unproven, emergency: Some(emergency) }
    }

    pub fn carry_out(self, fixes: &mut Fixes, context: &mut Context) {
        let Self { kind, places, authority, emergency } = self;
        fixes.switch_on(kind, &places, authority, context);
        fixes.warnings.extend(nowhere(kind, &places, "has not run so far", context.sites));
        let is_on = fixes.trials().last().is_some_and(|trial| trial.is_on());
        fixes.warnings.extend(emergency.filter(|_| is_on).map(|emergency| {
            format!("{kind} at {} is on without proof that it is safe, because {emergency}.", list_places(&places))
        }));
    }
}

/// The next fix that `auto` tries on a case. With `only`, that kind is tried whether or not it can work.
fn automatic(case: &Case, only: Option<FixKind>, fixes: &Fixes, emergency: Option<&str>) -> Option<Request> {
    let finding = &case.finding;
    let lacks_proof = !case.candidates.is_empty() && case.proof != Proof::Holds;
    let tried = || fixes.records().iter().filter(|fix| !fix.may_retry).map(|fix| &fix.trial);
    let own = || tried().filter(|trial| trial.finding == Some(finding.id));
    // A fix that is still being measured, or that the user switched off, is left alone.
    let is_busy =
        own().any(
            |trial| if trial.is_on() { trial.outcome == Outcome::TooEarly } else { trial.outcome != Outcome::Refused },
        );
    // Once the graph has stopped growing, no other toggle can do more.
    let is_done = fixes.records().iter().any(|fix| fix.trial.finding == Some(finding.id) && fix.works());
    if is_busy || is_done || finding.sites.is_empty() || (lacks_proof && emergency.is_none()) {
        return None;
    }
    let candidates = match &only {
        Some(_) if finding.kind.is_graph() || tried().all(|trial| trial.finding.is_none()) => only.as_slice(),
        Some(_) => &[],
        None => &case.candidates,
    };
    let is_spent = |kind| {
        tried().any(|trial| {
            trial.fix == kind && trial.sites == finding.sites && (trial.is_on() || trial.finding == Some(finding.id))
        })
    };
    let kind = *candidates.iter().find(|&&kind| !is_spent(kind))?;
    let authority = if lacks_proof { Authority::Unproven } else { Authority::Auto };
    Some(Request {
        kind,
        places: finding.sites.clone(),
        authority,
        emergency: emergency.filter(|_| lacks_proof).map(str::to_owned),
    })
}

/// The warning for a fix that covers no site.
fn nowhere(kind: FixKind, places: &[Place], what: &str, sites: &[Site]) -> Option<String> {
    covered(places, sites).is_empty().then(|| {
        let scopes: BTreeSet<_> = sites.iter().flat_map(|site| site.scopes.clone()).collect();
        let lines: BTreeSet<_> = sites.iter().filter_map(|site| site.stack.first()).collect();
        let known: Vec<_> = scopes.into_iter().chain(lines.iter().map(ToString::to_string)).take(MOST_LISTED).collect();
        format!(
            "{kind} is on for {}, which {what}. The scopes and lines that have run are: {}.",
            list_places(places),
            known.join(", ")
        )
    })
}
