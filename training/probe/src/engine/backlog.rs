//! Lets `detach` free what a leak had kept before the monitor came, or in steps that were not traced.
//!
//! Those tensors have no site. They count as the leak's if they are in the same container as its newer ones, and were
//! made by the same operator. Being older than the graphs that the fix was judged on, they are no less stale.

use std::collections::BTreeMap;
use std::thread;

use leaktop_diagnosis::{FixId, Kept, Order};
use leaktop_protocol::command::FixKind;
use leaktop_protocol::site::{ADOPTED, SiteId};

use super::process::Process;
use crate::counters;
use crate::gate::DRAIN_PATIENCE;
use crate::observer::callbacks;
use crate::shim::{self, Bin, Object, WeakTensor};
use crate::system::signals::with_signals_blocked;
use crate::system::{heap, python};

/// The search is given about this many tensors of each of so many sites, and none of a site that has kept too few.
const SAMPLE: usize = 48;
const MOST_SITES: usize = 16;
const FEWEST_KEPT: usize = 3;

impl Process {
    /// Call it before the fix cuts the newer tensors, by which the older are found.
    pub(super) fn find_backlog(&self, order: &Order) -> Vec<WeakTensor> {
        let is_due = (self.observer.runtime.starts_late || counters::book().untraced().nodes > 0)
            && order.kind == FixKind::Detach
            && self.ledger.step() > order.delay
            && !self.is_between_passes;
        let Some(interpreter) = self.observer.runtime.interpreter.as_ref().filter(|_| is_due) else {
            return Vec::new();
        };
        let mut found = Vec::new();
        interpreter.backlog.find(self.samples(order), &mut |tensors| {
            // Only a sighting gives a weak reference, and this thread's are muted.
            let show = || {
                shim::show(c"unwatched", tensors.iter().map(|&tensor| (tensor, false)));
                callbacks::take_back_sightings()
            };
            let seen = python::unlocked(|| {
                thread::scope(|scope| {
                    with_signals_blocked(|| thread::Builder::new().spawn_scoped(scope, show)).ok()?.join().ok()?
                })
            });
            found = seen.unwrap_or_default().tensors.into_iter().map(|seen| seen.0).collect();
        });
        let Some(held) = self.observer.gate.hold(DRAIN_PATIENCE) else { return Vec::new() };
        let is_older =
            |tensor: &&WeakTensor| self.ledger.history_of(tensor, &held).is_none_or(|(site, _)| site == ADOPTED);
        found.iter().filter(is_older).cloned().collect()
    }

    fn samples(&self, order: &Order) -> Vec<Vec<Kept>> {
        self.observer.sites.await_lines();
        let sites = self.observer.sites.described_from(0);
        let Some(held) = self.observer.gate.hold(DRAIN_PATIENCE) else { return Vec::new() };
        let mut by_site: BTreeMap<SiteId, Vec<Kept>> = BTreeMap::new();
        for tensor in self.ledger.tensors() {
            if let Some((site, born)) = self.ledger.history_of(tensor, &held) {
                by_site.entry(site).or_default().push(Kept { tensor: Some(tensor.id()), storage: None, born });
            }
        }
        let is_covered =
            |site| sites.get(site as usize).is_some_and(|site| order.places.iter().any(|it| it.covers(site)));
        let piles = by_site.into_iter().filter(|(site, kept)| kept.len() >= FEWEST_KEPT && is_covered(*site));
        // A line's last operator is the likeliest to have made what the program holds.
        let newest = piles.rev().take(MOST_SITES);
        newest.map(|(_, kept)| kept.iter().step_by(kept.len().div_ceil(SAMPLE)).copied().collect()).collect()
    }

    /// Gives the bytes that it frees. The ledger never knew them, so the allocators are asked.
    pub(super) fn cut_backlog(&self, mut backlog: Vec<WeakTensor>, fix: FixId) -> u64 {
        if backlog.is_empty() {
            return 0;
        }
        let in_use = || {
            let on_devices = self.ledger.tally.totals.device_bytes.keys().filter_map(|&device| shim::allocator(device));
            heap::malloc_bytes().unwrap_or(0) + on_devices.map(|facts| facts.requested).sum::<u64>()
        };
        let mut bin = Bin::default();
        let Some(held) = self.observer.gate.hold(DRAIN_PATIENCE) else { return 0 };
        let cut: Vec<_> = backlog.extract_if(.., |tensor| tensor.cut(&held, &mut bin)).collect();
        drop(held);
        let before = in_use();
        drop(bin);
        let freed = before.saturating_sub(in_use());
        cut.into_iter().for_each(|tensor| self.observer.taint.add(Object::Tensor(tensor), fix));
        freed
    }
}
