//! The live process: its counts, brought up to date at each step.

use std::sync::Arc;
use std::time::{Duration, Instant};

use leaktop_diagnosis::{Enforced, Order};

use super::enforcer::Enforcer;
use crate::ledger::{Ledger, Sweep};
use crate::observer::Observer;
use crate::observer::nursery::Batch;
use crate::shim::Id;

pub struct Process {
    pub observer: Arc<Observer>,
    pub ledger: Ledger,
    pub enforcer: Enforcer,
    /// What operators saw, between its leaving the nursery and being let go.
    pub batch: Batch,
    pub started: Instant,
}

impl Process {
    pub fn new(observer: Arc<Observer>) -> Self {
        let mut ledger = Ledger::default();
        ledger.begin_step(1);
        Self { observer, ledger, enforcer: Enforcer::default(), batch: Batch::default(), started: Instant::now() }
    }

    fn absorb_nursery(&mut self) {
        self.observer.nursery.collect(&mut self.batch);
        self.ledger.absorb(&self.batch);
        self.enforcer.consider(&self.batch);
    }

    /// Takes in what the step has left alive, with the nodes that no operator returned.
    pub fn absorb_step(&mut self) {
        self.absorb_nursery();
        if let Some(held) = self.observer.gate.hold(Duration::ZERO) {
            self.ledger.find_nodes_of_tensors(&self.batch, &held);
        }
        self.ledger.find_nodes_behind();
    }

    /// Takes in the nursery in the middle of a step. Gives what is to be dropped outside the engine's lock.
    pub fn absorb_early(&mut self) -> impl Sized + use<> {
        self.absorb_nursery();
        (std::mem::take(&mut self.batch), self.ledger.sweep_if_doubled())
    }

    /// Lets go of the batch, and takes the dead out of the counts.
    pub fn sweep(&mut self) {
        let Batch { tensors, inner_tensors, storages, .. } = &mut self.batch;
        let shells = &self.observer.shells;
        shells.free_all();
        shells.keep(
            tensors.drain(..).chain(inner_tensors.drain(..)).map(|seen| seen.0),
            storages.drain(..).map(|seen| seen.0),
        );
        self.batch.clear();
        self.ledger.sweep(Sweep::Routine, self.observer.gate.hold(Duration::ZERO).as_ref());
        let (tensors, storages) = self.ledger.dead_tensors_and_storages();
        shells.keep(tensors, storages);
        self.ledger.drop_dead();
    }

    fn sweep_everything(&mut self) {
        self.ledger.sweep(Sweep::Everything, self.observer.gate.hold(Duration::ZERO).as_ref());
        self.ledger.drop_dead();
    }

    /// Puts a fix into force, and measures what that frees.
    pub fn carry_out(&mut self, order: Order) -> Enforced {
        self.sweep_everything();
        let mut reclaimed = self.ledger.tally.total;
        let has_acted = self.enforcer.enforce(order, &self.observer, &self.ledger);
        self.sweep_everything();
        reclaimed -= self.ledger.tally.total;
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
        let Observer { sites, taint, nursery, .. } = &*self.observer;
        self.ledger.heap_bytes()
            + self.batch.heap_bytes()
            + nursery.heap_bytes()
            + sites.heap_bytes()
            + taint.heap_bytes()
    }

    /// Lets go of what the observer holds, which threads may keep for longer than the watch.
    pub fn release(&mut self) {
        self.observer.nursery.collect(&mut self.batch);
        self.observer.taint.forget(|_, _| true);
        self.observer.shells.free_all();
    }
}
