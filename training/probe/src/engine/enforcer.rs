//! Carries out the diagnosis's orders for `no_grad` and `detach`.

use std::sync::atomic::Ordering::Relaxed;

use leaktop_diagnosis::{FixId, Order};
use leaktop_protocol::command::FixKind;
use leaktop_protocol::site::SiteId;
use rustc_hash::FxHashMap;

use super::sparing::{Graph, Sparing, Walked};
use crate::gate::{DRAIN_PATIENCE, Held};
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
    pending: FxHashMap<Id, WeakTensor>,
    sparing: Sparing,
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

    /// Whether it is too early for a graph, whatever that leads to.
    fn must_wait(&self, graph: &Graph, ledger: &Ledger, within_step: bool) -> bool {
        let feeds_loss = graph.has_run || ledger.tally.last_backward(graph.site).is_some();
        (within_step && feeds_loss) || ledger.step() < graph.born + self.order.delay
    }

    /// The tensor's graph, if the fix covers it.
    fn graph_of(&self, tensor: &WeakTensor, observer: &Observer, ledger: &Ledger, held: &Held) -> Option<Graph> {
        let (site, born) =
            ledger.history_of(tensor, held).filter(|(site, _)| self.sites.binary_search(site).is_ok())?;
        let node = tensor.grad_fn(held)?;
        let can_be_held_up = observer.can_trainers_interleave(site);
        Some(Graph { has_run: ledger.has_run(&node), node, site, born, can_be_held_up })
    }

    /// Cuts the pending tensors that it covers. If other threads are too busy, they wait for the next step.
    fn cut(&mut self, observer: &Observer, ledger: &Ledger, within_step: bool) -> bool {
        let (mut bin, mut walked, mut cut) = (Bin::default(), Walked::default(), Vec::new());
        self.release_dead();
        self.sparing.prepare(observer);
        let Some(held) = observer.gate.hold(DRAIN_PATIENCE) else { return false };
        let pending = std::mem::take(&mut self.pending);
        let covered =
            pending.values().filter_map(|tensor| Some((tensor, self.graph_of(tensor, observer, ledger, &held)?)));
        let (early, due): (Vec<_>, Vec<_>) = covered.partition(|(_, graph)| self.must_wait(graph, ledger, within_step));
        let in_use = match self.order.awaits_backward {
            true => {
                self.sparing.in_use(&Vec::from_iter(due.iter().map(|(_, graph)| graph)), ledger, &held, &mut walked)
            }
            false => vec![false; due.len()],
        };
        self.pending.extend(early.iter().map(|&(tensor, _)| (tensor.id(), tensor.clone())));
        for (&(tensor, _), is_in_use) in due.iter().zip(in_use) {
            if is_in_use {
                self.pending.insert(tensor.id(), tensor.clone());
            } else if tensor.cut(&held, &mut bin) {
                cut.push(tensor);
            }
        }
        drop(held);
        drop(bin);
        let survivors = cut.iter().filter(|tensor| tensor.is_alive());
        survivors.for_each(|&tensor| observer.taint.add(Object::Tensor(tensor.clone()), self.order.id));
        !cut.is_empty()
    }

    fn add_pending<'a>(&mut self, tensors: impl Iterator<Item = &'a WeakTensor>) {
        for tensor in tensors.filter(|tensor| tensor.is_alive()) {
            self.pending.entry(tensor.id()).or_insert_with(|| tensor.clone());
        }
    }

    fn release_dead(&mut self) {
        self.pending.retain(|_, tensor| tensor.is_alive());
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
        let (sites, pending, sparing) = Default::default();
        let mut fix = InForce { order, sites, sites_checked: 0, pending, sparing, has_acted: false, between_passes };
        if fix.order.kind == FixKind::Detach {
            fix.add_pending(ledger.tensors());
        }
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
            fix.add_pending(batch.tensors.iter().chain(&batch.inner_tensors).map(|seen| &seen.0));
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

    pub fn release_dead(&mut self) {
        self.fixes.iter_mut().for_each(InForce::release_dead);
    }

    /// Gives up its references to these tensors.
    pub fn forget_tensors(&mut self, ids: &[Id]) {
        self.fixes.iter_mut().for_each(|fix| fix.pending.retain(|tensor, _| !ids.contains(tensor)));
    }
}
