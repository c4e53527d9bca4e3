//! Carries out the diagnosis's orders for `no_grad` and `detach`. It decides nothing.

use std::sync::atomic::Ordering::Relaxed;

use leaktop_diagnosis::{FixId, Order};
use leaktop_protocol::command::FixKind;
use leaktop_protocol::site::SiteId;

use crate::gate::DRAIN_PATIENCE;
use crate::ledger::Ledger;
use crate::observer::Observer;
use crate::observer::nursery::Batch;
use crate::shim::{Bin, Id, Object, WeakTensor};

struct InForce {
    order: Order,
    /// The sites that it covers, in order.
    sites: Vec<SiteId>,
    sites_checked: usize,
    /// Tensors that `detach` has yet to look at.
    pending: Vec<WeakTensor>,
    has_acted: bool,
    /// It was switched on a pile within a step, and so acts there too.
    between_passes: bool,
}

impl InForce {
    /// Gives whether it has found anything to do since the last call.
    fn act(&mut self, observer: &Observer, ledger: &Ledger, within_step: bool) -> bool {
        observer.sites.await_lines();
        let new = observer.sites.described_from(self.sites_checked);
        self.sites_checked += new.len();
        self.sites.extend(
            new.iter().filter(|site| self.order.places.iter().any(|place| place.covers(site))).map(|site| site.id),
        );
        let suppressed = |site: &&SiteId| observer.sites.flags(**site).suppressed.swap(false, Relaxed);
        let has_acted = match self.order.kind {
            FixKind::Detach => self.cut(observer, ledger, within_step),
            FixKind::NoGrad => self.sites.iter().filter(suppressed).count() > 0,
        };
        self.has_acted |= has_acted;
        has_acted
    }

    fn must_spare(&self, site: SiteId, born: u64, ledger: &Ledger, within_step: bool) -> bool {
        if within_step && ledger.tally.last_backward(site).is_some() {
            return true;
        }
        // Where graphs wait across steps, one may be made after the backward of its own step.
        let earliest = born + u64::from(self.order.delay > 0);
        let awaits_backward =
            self.order.awaits_backward && ledger.tally.last_backward(site).is_some_and(|step| step < earliest);
        awaits_backward || ledger.step() < born + self.order.delay
    }

    /// Cuts the pending tensors that it covers. If other threads are too busy, they wait for the next step.
    fn cut(&mut self, observer: &Observer, ledger: &Ledger, within_step: bool) -> bool {
        let (mut bin, mut cut, mut spared) = (Bin::default(), Vec::new(), Vec::new());
        self.pending.retain(WeakTensor::is_alive);
        self.pending.sort_unstable_by_key(WeakTensor::id);
        self.pending.dedup_by_key(|tensor| tensor.id());
        if let Some(held) = observer.gate.hold(DRAIN_PATIENCE) {
            for tensor in &self.pending {
                match ledger.history_of(tensor, &held).filter(|(site, _)| self.sites.binary_search(site).is_ok()) {
                    Some((site, born)) if self.must_spare(site, born, ledger, within_step) => {
                        spared.push(tensor.clone())
                    }
                    Some(_) if tensor.cut(&held, &mut bin) => cut.push(tensor.clone()),
                    _ => {}
                }
            }
            drop(held);
            self.pending = spared;
        }
        drop(bin);
        let has_cut = !cut.is_empty();
        let survivors = cut.into_iter().filter(WeakTensor::is_alive);
        survivors.for_each(|tensor| observer.taint.add(Object::Tensor(tensor), self.order.id));
        has_cut
    }
}

#[derive(Default)]
pub struct Enforcer {
    fixes: Vec<InForce>,
    /// Steps since the last fix was lifted. What it has tainted can still cost a gradient for as long as it lives.
    steps_without_fix: u64,
}

impl Enforcer {
    /// Gives whether the fix has cut anything at once.
    pub fn enforce(&mut self, order: Order, between_passes: bool, observer: &Observer, ledger: &Ledger) -> bool {
        let pending = if order.kind == FixKind::Detach { ledger.tensors().cloned().collect() } else { Vec::new() };
        let mut fix = InForce { order, sites: Vec::new(), sites_checked: 0, pending, has_acted: false, between_passes };
        let has_acted = fix.order.kind == FixKind::Detach && fix.act(observer, ledger, between_passes);
        self.fixes.push(fix);
        self.publish(observer);
        has_acted
    }

    pub fn lift(&mut self, id: FixId, observer: &Observer) {
        self.fixes.retain(|fix| fix.order.id != id);
        self.steps_without_fix = 0;
        self.publish(observer);
    }

    /// Tells the operators what is in force.
    fn publish(&self, observer: &Observer) {
        let no_grad = self.fixes.iter().map(|fix| &fix.order).filter(|order| order.kind == FixKind::NoGrad);
        observer.sites.set_no_grad(no_grad.map(|order| (order.id, order.places.clone())).collect());
        observer.taint.switch(!self.fixes.is_empty() || !observer.taint.is_empty());
        observer.meter.looks_at_usual_piles.store(self.acts_between_passes(), Relaxed);
        observer.watch_inputs_if_needed();
    }

    /// Gives `detach` the tensors that operators have touched, since only their histories can have changed.
    pub fn consider(&mut self, batch: &Batch) {
        for fix in self.fixes.iter_mut().filter(|fix| fix.order.kind == FixKind::Detach) {
            let touched = batch.tensors.iter().chain(&batch.inner_tensors).map(|seen| &seen.0);
            fix.pending.extend(touched.filter(|tensor| tensor.is_alive()).cloned());
        }
    }

    /// The work of each step boundary. Gives the fixes that have acted in the step.
    pub fn act(&mut self, observer: &Observer, ledger: &Ledger) -> Vec<FixId> {
        if self.fixes.is_empty() && observer.taint.is_on() {
            self.steps_without_fix += 1;
            if self.steps_without_fix.is_power_of_two() {
                observer.taint.forget(|object, _| !object.is_alive());
                self.publish(observer);
            }
        }
        self.fixes.iter_mut().filter_map(|fix| fix.act(observer, ledger, false).then_some(fix.order.id)).collect()
    }

    /// The step will not reach its end, at which the fixes would act.
    pub fn extend_to_passes(&mut self, observer: &Observer) {
        self.fixes.iter_mut().for_each(|fix| fix.between_passes = true);
        self.publish(observer);
    }

    pub fn acts_between_passes(&self) -> bool {
        self.fixes.iter().any(|fix| fix.between_passes && fix.order.kind == FixKind::Detach)
    }

    /// Gives the fixes that have acted since they were last asked.
    pub fn act_between_passes(&mut self, observer: &Observer, ledger: &Ledger) -> Vec<FixId> {
        let fixes = self.fixes.iter_mut().filter(|fix| fix.between_passes && fix.order.kind == FixKind::Detach);
        fixes.filter_map(|fix| fix.act(observer, ledger, true).then_some(fix.order.id)).collect()
    }

    /// The `no_grad` fixes that have run an operator without grad since they were last asked.
    pub fn suppressions(&mut self, observer: &Observer, ledger: &Ledger) -> Vec<FixId> {
        let fixes = self.fixes.iter_mut().filter(|fix| fix.order.kind == FixKind::NoGrad);
        fixes.filter_map(|fix| fix.act(observer, ledger, true).then_some(fix.order.id)).collect()
    }

    /// The fixes in force that have ever removed a history.
    pub fn active(&self) -> Vec<FixId> {
        self.fixes.iter().filter(|fix| fix.has_acted).map(|fix| fix.order.id).collect()
    }

    /// Gives up its references to these tensors.
    pub fn forget_tensors(&mut self, ids: &[Id]) {
        self.fixes.iter_mut().for_each(|fix| fix.pending.retain(|tensor| !ids.contains(&tensor.id())));
    }
}
