//! Switches `no_grad` and `detach` on and off, and does the cutting.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use leaktop_diagnosis::{Diagnoser, Safety};
use leaktop_protocol::command::{FixKind, FixPlan};
use leaktop_protocol::site::{Place, Site, SiteId, list_places};

use crate::inspection::Inspection;
use crate::ledger::Sweep;
use crate::observer::gate::DRAIN_PATIENCE;
use crate::observer::nursery::Batch;
use crate::shim::{Bin, Object, WeakTensor};
use crate::sites::FixId;

/// A warning about an unknown site lists at most this many of the known ones.
const MOST_LISTED: usize = 20;

struct Fix {
    id: FixId,
    kind: FixKind,
    places: Vec<Place>,
    /// The sites that it covers, in order.
    sites: Vec<SiteId>,
    sites_checked: usize,
    insisted: bool,
    has_harmed: bool,
    /// The steps for which `detach` spares a tensor.
    delay: u64,
    /// Tensors that `detach` has yet to look at.
    pending: Vec<WeakTensor>,
}

impl Fix {
    fn cover(&mut self, sites: &[Site]) {
        let new = sites[self.sites_checked..].iter();
        self.sites.extend(new.filter(|site| self.places.iter().any(|place| place.covers(site))).map(|site| site.id));
        self.sites_checked = sites.len();
    }

    /// Cuts the pending tensors that it covers. If other threads are too busy, they wait for the next step.
    fn cut(&mut self, process: &Inspection) -> bool {
        let (mut bin, mut cut, mut spared) = (Bin::default(), Vec::new(), Vec::new());
        self.pending.retain(WeakTensor::is_alive);
        if let Some(held) = process.observer.hold(DRAIN_PATIENCE) {
            for tensor in &self.pending {
                match process.ledger.history_of(tensor).filter(|(site, _)| self.sites.binary_search(site).is_ok()) {
                    Some((_, age)) if age < self.delay => spared.push(tensor.clone()),
                    Some(_) if tensor.cut(&mut bin) => cut.push(tensor.clone()),
                    _ => {}
                }
            }
            drop(held);
            self.pending = spared;
        }
        drop(bin);
        let has_cut = !cut.is_empty();
        let survivors = cut.into_iter().filter(WeakTensor::is_alive);
        survivors.for_each(|tensor| process.observer.taint.add(Object::Tensor(tensor), self.id));
        has_cut
    }
}

/// The fixes that are on, and those that are planned.
pub struct Fixes {
    on: Vec<Fix>,
    plans: Vec<FixPlan>,
    insist: bool,
    last_id: FixId,
    /// What the user must be told, for the engine to send.
    pub warnings: Vec<String>,
}

impl Fixes {
    pub fn new(plans: Vec<FixPlan>, insist: bool) -> Self {
        Self { on: Vec::new(), plans, insist, last_id: 0, warnings: Vec::new() }
    }

    pub fn switch_on(
        &mut self,
        kind: FixKind,
        places: Vec<Place>,
        insisted: bool,
        diagnoser: &mut Diagnoser,
        process: &mut Inspection,
    ) {
        if places.is_empty() || self.on.iter().any(|fix| fix.kind == kind && fix.places == places) {
            return;
        }
        diagnoser.sites(process);
        let delay = match diagnoser.safety(kind, &places, process) {
            Safety::Safe { delay } => delay,
            Safety::Unsafe(_) if insisted => 0,
            Safety::Unsafe(reason) => return diagnoser.fix_refused(kind, &places, reason),
        };
        self.last_id += 1;
        let (id, sites, pending) = (self.last_id, Vec::new(), Vec::new());
        let mut fix = Fix { id, kind, places, sites, sites_checked: 0, insisted, has_harmed: false, delay, pending };
        fix.cover(diagnoser.sites(process));

        process.ledger.sweep(Sweep::Everything);
        let mut reclaimed = process.ledger.tally.total;
        let has_cut = kind == FixKind::Detach && {
            fix.pending.extend(process.ledger.tensors().cloned());
            fix.cut(process)
        };
        process.ledger.sweep(Sweep::Everything);
        process.ledger.bury();
        reclaimed -= process.ledger.tally.total;
        diagnoser.fix_started(kind, &fix.places, reclaimed);
        if has_cut {
            diagnoser.fix_acted(kind, &fix.places);
        }
        self.on.push(fix);
        self.publish(process);
    }

    pub fn switch_off(
        &mut self,
        kind: FixKind,
        places: &[Place],
        harm: Option<String>,
        diagnoser: &mut Diagnoser,
        process: &Inspection,
    ) {
        for fix in self.on.extract_if(.., |fix| fix.kind == kind && fix.places == places) {
            diagnoser.fix_ended(kind, places, harm.clone());
            process.observer.taint.forget(|_, source| source == fix.id);
        }
        self.publish(process);
    }

    /// Tells the operators what is in force.
    fn publish(&self, process: &Inspection) {
        let no_grad = self.on.iter().filter(|fix| fix.kind == FixKind::NoGrad);
        process.observer.sites.set_no_grad(no_grad.map(|fix| (fix.id, fix.places.clone())).collect());
        process.observer.taint.switch(!self.on.is_empty());
        process.observer.watch_inputs_if_needed();
    }

    /// Gives `detach` the tensors that operators have touched, since only their histories can have changed.
    pub fn consider(&mut self, batch: &Batch) {
        for fix in self.on.iter_mut().filter(|fix| fix.kind == FixKind::Detach) {
            let touched = batch.tensors.iter().chain(&batch.inner_tensors).map(|seen| &seen.0);
            fix.pending.extend(touched.filter(|tensor| tensor.is_alive()).cloned());
        }
    }

    /// The work of each step boundary. Gives whether a fix has been switched.
    pub fn apply(&mut self, diagnoser: &mut Diagnoser, process: &mut Inspection) -> bool {
        if self.on.is_empty() {
            return false;
        }
        let has_switched = self.withdraw_harmful(diagnoser, process);
        for fix in &mut self.on {
            fix.cover(diagnoser.sites(process));
            let suppressed = |site: &&SiteId| process.observer.sites.flags(**site).suppressed.swap(false, Relaxed);
            let has_acted = match fix.kind {
                FixKind::Detach => fix.cut(process),
                FixKind::NoGrad => fix.sites.iter().filter(suppressed).count() > 0,
            };
            if has_acted {
                diagnoser.fix_acted(fix.kind, &fix.places);
            }
        }
        has_switched
    }

    fn withdraw_harmful(&mut self, diagnoser: &mut Diagnoser, process: &Inspection) -> bool {
        let mut has_switched = false;
        for id in process.observer.taint.take_harmful() {
            let Some(fix) = self.on.iter_mut().find(|fix| fix.id == id && !fix.has_harmed) else { continue };
            fix.has_harmed = true;
            let (kind, places) = (fix.kind, fix.places.clone());
            let harm = format!(
                "backward in step {} needed history that {kind} at {} had removed, so the gradients differ from an \
                 unfixed run's",
                process.observer.step.load(Relaxed) + 1,
                list_places(&places),
            );
            let ending = if fix.insisted { "It stays on, as you insisted" } else { "The fix has been switched off" };
            self.warnings.push(format!("TRAINING HAS CHANGED: {harm}. {ending}."));
            if !fix.insisted {
                self.switch_off(kind, &places, Some(harm), diagnoser, process);
                has_switched = true;
            }
        }
        has_switched
    }

    /// Carries out the `--fix` options that are due after `step`. Gives whether there were any.
    pub fn follow_plans(&mut self, step: u64, diagnoser: &mut Diagnoser, process: &mut Inspection) -> bool {
        let mut due = Vec::new();
        self.plans.retain(|plan| match plan {
            FixPlan::Auto(only) => {
                due.extend(diagnoser.wanted_fix(*only).map(|(kind, places)| (kind, places, false)));
                true
            }
            FixPlan::At { step: from, .. } if step < *from => true,
            FixPlan::At { fix, place, .. } => {
                due.push((*fix, vec![place.clone()], self.insist));
                false
            }
        });
        let any = !due.is_empty();
        for (kind, places, insisted) in due {
            self.switch_on(kind, places.clone(), insisted, diagnoser, process);
            self.warn_if_nowhere(&places, "has not run so far", diagnoser.sites(process));
        }
        any
    }

    /// Warns of the fixes whose site never ran, or whose step never came.
    pub fn close(&mut self, sites: &[Site]) {
        self.on.iter_mut().for_each(|fix| fix.cover(sites));
        for places in self.on.iter().map(|fix| fix.places.clone()).collect::<Vec<_>>() {
            self.warn_if_nowhere(&places, "never ran", sites);
        }
        let unused = self.plans.iter().filter(|plan| matches!(plan, FixPlan::At { .. }));
        self.warnings
            .extend(unused.map(|plan| format!("--fix {plan} was not applied: training ended before that step.")));
    }

    fn warn_if_nowhere(&mut self, places: &[Place], what: &str, sites: &[Site]) {
        let Some(fix) = self.on.iter().find(|fix| fix.places == places && fix.sites.is_empty()) else { return };
        let scopes: BTreeSet<_> = sites.iter().flat_map(|site| site.scopes.clone()).collect();
        let lines: BTreeSet<_> = sites.iter().filter_map(|site| site.stack.first()).collect();
        let known = scopes.into_iter().chain(lines.iter().map(ToString::to_string));
        self.warnings.push(format!(
            "{} is on for {}, which {what}. The sites that have run are: {}.",
            fix.kind,
            list_places(places),
            known.take(MOST_LISTED).collect::<Vec<_>>().join(", "),
        ));
    }

    /// Gives up its references to these tensors.
    pub fn forget_tensors(&mut self, ids: &[usize]) {
        self.on.iter_mut().for_each(|fix| fix.pending.retain(|tensor| !ids.contains(&tensor.id())));
    }
}
