//! The live process: its counts, brought up to date at each step.

use std::sync::Arc;
use std::time::Duration;

use leaktop_diagnosis::{Enforced, FixId, Order};
use leaktop_protocol::event::{Counts, SiteCounts};

use super::enforcer::Enforcer;
use crate::counters;
use crate::ledger::{Ledger, Sweep};
use crate::observer::Observer;
use crate::observer::churn::CHECKS_PER_SWEEP;
use crate::observer::nursery::Batch;
use crate::shim::{Device, Id, WeakNode};
use crate::system::host;

/// A fix that frees less of the heap than this is not worth a walk over all of it.
const WORTH_TRIMMING: u64 = 1 << 20;
const NODE_BYTES: u64 = 512;

pub struct Process {
    pub observer: Arc<Observer>,
    pub ledger: Ledger,
    pub enforcer: Enforcer,
    /// What operators saw, between its leaving the nursery and being let go.
    pub batch: Batch,
    /// A node that backward has run in this step, and that was alive when last seen.
    pub finished_node: Option<WeakNode>,
    /// How many objects the sweeps within steps may still check.
    unspent_checks: usize,
    /// A step is under way, so only graphs that backward has never used may be cut.
    pub is_between_passes: bool,
    /// Of the step that is under way.
    pub is_traced_from_start: bool,
}

impl Process {
    pub fn new(observer: Arc<Observer>) -> Self {
        let mut ledger = Ledger::default();
        ledger.begin_step(1);
        Self {
            observer,
            ledger,
            enforcer: Enforcer::default(),
            batch: Batch::default(),
            finished_node: None,
            unspent_checks: 0,
            is_between_passes: false,
            is_traced_from_start: true,
        }
    }

    pub fn absorb_nursery(&mut self) {
        self.observer.nursery.collect(&mut self.batch);
        self.ledger.absorb(&self.batch);
        self.enforcer.consider(&self.batch);
        if !self.finished_node.as_ref().is_some_and(WeakNode::is_alive) {
            self.finished_node = self.batch.ran.iter().map(|(node, _)| node).find(|node| node.is_alive()).cloned();
        }
    }

    /// Takes in what the step has left alive, with the nodes that no operator returned.
    pub fn absorb_step(&mut self) {
        self.batch.tensors.append(&mut self.ledger.end_gap());
        self.absorb_nursery();
        if let Some(held) = self.observer.gate.hold(Duration::ZERO) {
            self.ledger.find_nodes_of_tensors(&self.batch, &held);
        }
        self.ledger.find_nodes_behind();
    }

    /// Lets go of the batch and of the newest dead objects, between two operators. If that can be afforded, it lets go
    /// of all the dead, and then gives true.
    pub fn release_dead(&mut self) -> bool {
        self.unspent_checks += CHECKS_PER_SWEEP + self.batch.len();
        let left = self.unspent_checks.checked_sub(self.ledger.routine_checks());
        self.unspent_checks = left.unwrap_or(self.unspent_checks);
        let is_whole = left.is_some();
        self.batch.clear();
        self.ledger.sweep(if is_whole { Sweep::Routine } else { Sweep::Newest }, None);
        self.ledger.drop_dead();
        self.observer.meter.release_dead(is_whole);
        self.observer.taint.release_dead();
        if is_whole {
            self.enforcer.release_dead();
        }
        is_whole
    }

    pub fn between_passes<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.is_between_passes = true;
        let result = work(self);
        self.is_between_passes = false;
        result
    }

    /// Gives the fixes that have cut anything.
    pub fn cut_between_passes(&mut self) -> Vec<FixId> {
        let acted = self.enforcer.act_between_passes(&self.observer, &self.ledger);
        if !acted.is_empty() {
            self.sweep_everything();
        }
        acted
    }

    pub fn live_sites(&self) -> Vec<SiteCounts> {
        self.ledger.tally.live_sites().map(|site| self.ledger.tally.site(site)).collect()
    }

    /// Lets go of the batch, and takes the dead out of the counts.
    pub fn sweep(&mut self) {
        self.batch.clear();
        self.ledger.sweep(Sweep::Routine, self.observer.gate.hold(Duration::ZERO).as_ref());
        self.ledger.drop_dead();
        self.ledger.forget_small_makings();
        self.observer.taint.release_dead();
    }

    /// Lets go of what has died while nothing was traced. The gate keeps no untraced operator out, so it is not used.
    pub fn sweep_after_gap(&mut self) {
        self.ledger.sweep(Sweep::Everything, None);
        self.ledger.drop_dead();
        self.observer.meter.release_dead(true);
    }

    fn sweep_everything(&mut self) {
        self.ledger.sweep(Sweep::Everything, self.observer.gate.hold(Duration::ZERO).as_ref());
        self.ledger.drop_dead();
    }

    /// Puts a fix into force, and measures what that frees.
    pub fn carry_out(&mut self, order: Order) -> Enforced {
        self.sweep_everything();
        let on_host =
            |ledger: &Ledger| ledger.tally.totals.on(Device::HOST) + counters::book().untraced_bytes(Device::HOST);
        let (mut reclaimed, was_on_host) = (self.ledger.tally.totals.counts, on_host(&self.ledger));
        let mut of_untraced = counters::book().untraced();
        let (fix, backlog) = (order.id, self.find_backlog(&order));
        let has_acted = self.enforcer.enforce(order, self.is_between_passes, &self.observer, &self.ledger);
        let of_backlog = if has_acted { self.cut_backlog(backlog, fix) } else { 0 };
        self.sweep_everything();
        reclaimed -= self.ledger.tally.totals.counts;
        of_untraced -= counters::book().untraced();
        // The backlog is what was made untraced, and what is older than the counters.
        reclaimed += Counts { bytes: of_backlog.max(of_untraced.bytes), ..of_untraced };
        if was_on_host.saturating_sub(on_host(&self.ledger)) + reclaimed.nodes * NODE_BYTES + of_backlog
            >= WORTH_TRIMMING
        {
            host::trim_heap();
        }
        Enforced { reclaimed, has_acted }
    }

    /// Gives up every reference to these tensors.
    pub fn forget_tensors(&mut self, ids: &[Id]) {
        self.absorb_nursery();
        self.batch.clear();
        self.ledger.forget_tensors(ids);
        self.enforcer.forget_tensors(ids);
        self.observer.taint.forget(|object, _| ids.contains(&object.id()));
    }

    pub fn heap_bytes(&self) -> usize {
        let Observer { sites, taint, nursery, meter, shapes, .. } = &*self.observer;
        self.ledger.heap_bytes()
            + self.batch.heap_bytes()
            + nursery.heap_bytes()
            + sites.heap_bytes()
            + taint.heap_bytes()
            + meter.heap_bytes()
            + shapes.heap_bytes()
            + counters::book().heap_bytes()
    }

    /// Lets go of what the observer holds, which threads may keep for longer than the watch.
    pub fn release(&mut self) {
        drop(self.observer.nursery.take_all());
        self.observer.taint.forget(|_, _| true);
        self.observer.meter.release();
        self.observer.held_over.follow(None);
    }
}
