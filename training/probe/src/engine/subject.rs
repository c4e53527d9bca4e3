//! The live process's answers to the diagnosis.

use leaktop_diagnosis::snapshot::Snapshot;
use leaktop_diagnosis::{Enforced, FixId, Leaf, Objects, Order, Subject};
use leaktop_protocol::site::{Site, SiteId};

use super::process::Process;
use crate::gate::DRAIN_PATIENCE;
use crate::ledger::Sweep;
use crate::system::heap;

impl Subject for Process {
    fn running_loop(&self) -> u64 {
        self.observer.runtime.interpreter.as_ref().map_or(0, |interpreter| interpreter.stacks.lines_hash())
    }

    fn snapshot(&mut self) -> Option<Snapshot> {
        let snapshot = self.observer.gate.hold(DRAIN_PATIENCE).map(|held| {
            self.ledger.sweep(Sweep::Everything, Some(&held));
            self.ledger.snapshot(&held)
        });
        self.ledger.drop_dead();
        snapshot
    }

    fn sites_from(&mut self, known: usize) -> Vec<Site> {
        self.observer.sites.await_lines();
        self.observer.sites.described_from(known)
    }

    fn backward_lag(&self, site: SiteId) -> Option<u64> {
        self.ledger.tally.backward_lag(site)
    }

    fn leaves_behind(&mut self, sites: &[SiteId]) -> Option<Vec<Leaf>> {
        self.ledger.leaves_behind(sites, &self.observer.gate.hold(DRAIN_PATIENCE)?)
    }

    fn heap_in_use(&self) -> Option<u64> {
        heap::bytes_in_use().map(|(bytes, _)| bytes)
    }

    fn objects(&self) -> Option<&dyn Objects> {
        Some(&*self.observer.runtime.interpreter.as_ref()?.objects)
    }

    fn enforce(&mut self, order: Order) -> Enforced {
        self.carry_out(order)
    }

    fn lift(&mut self, fix: FixId) {
        self.enforcer.lift(fix, &self.observer);
    }
}
