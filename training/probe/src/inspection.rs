//! The live process, as the diagnosis asks about it.

use leaktop_diagnosis::snapshot::Snapshot;
use leaktop_diagnosis::{Holder, HostLook, Subject};
use leaktop_protocol::site::{Site, SiteId};

use crate::ledger::{Ledger, Sweep};
use crate::observer::Observer;
use crate::observer::gate::DRAIN_PATIENCE;
use crate::system::{heap, python};

pub struct Inspection<'a> {
    pub observer: &'a Observer,
    pub ledger: &'a mut Ledger,
}

impl Subject for Inspection<'_> {
    fn snapshot(&mut self) -> Option<Snapshot> {
        self.ledger.sweep(Sweep::Everything);
        let snapshot = self.observer.hold(DRAIN_PATIENCE).map(|held| self.ledger.snapshot(&held));
        self.ledger.bury();
        snapshot
    }

    fn sites_from(&mut self, known: usize) -> Vec<Site> {
        let sites = &self.observer.sites;
        if sites.count() > known {
            self.observer.runtime.waiting(|| sites.await_lines());
        }
        sites.described_from(known)
    }

    fn backward_lag(&self, site: SiteId) -> Option<u64> {
        self.ledger.tally.backward_lag(site)
    }

    fn collect_garbage(&mut self) -> u64 {
        let Some(interpreter) = &self.observer.runtime.interpreter else { return 0 };
        let in_use = || heap::malloc_bytes().unwrap_or_default() + python::object_bytes().unwrap_or_default();
        let before = in_use();
        interpreter.collect_garbage();
        before.saturating_sub(in_use())
    }

    fn holder(&mut self, addresses: &[usize]) -> Holder {
        let interpreter = self.observer.runtime.interpreter.as_ref().filter(|_| !addresses.is_empty());
        interpreter.map_or(Holder::Unknown, |interpreter| interpreter.holder(addresses))
    }

    fn host_line(&mut self) -> HostLook {
        self.observer.runtime.interpreter.as_ref().map_or(HostLook::Done(None), |interpreter| interpreter.host_line())
    }
}
