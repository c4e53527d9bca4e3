//! Takes objects into the ledger, and the dead out of it.

use leaktop_protocol::site::{ADOPTED, SiteId};
use rustc_hash::FxHashMap;

use super::live_set::{Amount, Birth, LiveSet, Sweep};
use super::tally::Tally;
use super::training::Training;
use crate::counters;
use crate::gate::Held;
use crate::observer::nursery::{Batch, Making};
use crate::shim::{Id, Kind, NODE, STORAGE, StorageSize, TENSOR, WeakNode, WeakTensor};

/// The making of a smaller storage is not worth its room once its step has ended.
const NOTABLE_BYTES: u64 = 4096;
/// A model's tensors are among the first to be made, so only so many are asked for their histories before a gap.
const MOST_REWRITTEN: usize = 30_000;

#[derive(Default)]
pub struct Ledger {
    pub tally: Tally,
    /// Whether any step has gone untraced.
    pub has_gaps: bool,
    /// The step in progress, or the one that is ending.
    pub(super) step: u64,
    pub(super) tensors: LiveSet<TENSOR>,
    pub(super) storages: LiveSet<STORAGE>,
    pub(super) nodes: LiveSet<NODE>,
    pub(super) training: Training,
    pub(super) makings: FxHashMap<Id, Making>,
    /// The live storages that have become gradients in this step, each with that of its leaf.
    pub gradients: FxHashMap<Id, Id>,
    /// The latest sizes of the live storages in the batch that is being taken in.
    batch_sizes: FxHashMap<Id, StorageSize>,
    /// The sites of the nodes in the batch that is being taken in, dead ones included.
    batch_nodes: FxHashMap<Id, SiteId>,
    /// The live nodes that backward has run in this step, but that no operator has returned.
    unknown_run_nodes: FxHashMap<Id, WeakNode>,
    /// The tensors that got a new history in the last step before a gap, each with the site of that history.
    rewritten: Vec<(WeakTensor, SiteId)>,
}

impl Ledger {
    /// Keeps the makings of only those of this step's storages that are large enough to matter in a later census.
    pub fn forget_small_makings(&mut self) {
        for (entry, _) in self.storages.born_in(self.step).filter(|(entry, _)| entry.amount.size() < NOTABLE_BYTES) {
            self.makings.remove(&entry.weak.id());
        }
    }

    pub fn begin_step(&mut self, step: u64) {
        self.gradients.clear();
        self.unknown_run_nodes.clear();
        self.step = step;
    }

    /// Takes in what is still alive of `batch`. It touches no strong reference and drops no weak one.
    pub fn absorb(&mut self, batch: &Batch) {
        // The first sighting of an object is its making. Adopted inputs come first only if they are older.
        let counted = batch.tensors.iter().map(|seen| (seen, Amount::ONE));
        for ((tensor, site), amount) in counted.chain(batch.inner_tensors.iter().map(|seen| (seen, Amount::NONE))) {
            if tensor.is_alive() && self.tensors.birth(tensor.id()).is_none() {
                let site =
                    if amount == Amount::ONE && self.claim(Kind::Tensor, tensor.address()) { ADOPTED } else { *site };
                self.tensors.add(tensor, Birth::new(site, self.step), amount);
                self.tally.change_tensor(site, Amount::NONE, amount);
            }
        }
        self.batch_sizes.clear();
        let alive = batch.storages.iter().filter(|(storage, ..)| storage.is_alive());
        self.batch_sizes.extend(alive.map(|(storage, _, size, _)| (storage.id(), *size)));
        for (storage, site, _, making) in &batch.storages {
            if let Some(amount) = self.batch_sizes.remove(&storage.id()).map(Amount::of_storage)
                && !self.has_storage(storage.id())
            {
                let site = if self.claim(Kind::Storage, storage.address()) { ADOPTED } else { *site };
                self.storages.add(storage, Birth::new(site, self.step), amount);
                self.tally.change_storage(site, Amount::NONE, amount);
                self.makings.insert(storage.id(), *making);
            } else if let Some(first) =
                self.makings.get_mut(&storage.id()).filter(|first| first.shape.is_raw() && making.shape.is_known())
            {
                first.shape = making.shape;
            }
        }
        self.batch_nodes.clear();
        for (node, site) in &batch.nodes {
            self.batch_nodes.entry(node.id()).or_insert(*site);
            self.add_node(node, *site);
        }
        for (node, backward_site) in &batch.ran {
            let known = self.nodes.mark_run(node.id()).map(|birth| (birth.site, birth.age(self.step)));
            if known.is_none() && node.is_alive() {
                self.unknown_run_nodes.entry(node.id()).or_insert_with(|| node.clone());
            }
            let (site, lag) = known.unwrap_or((*self.batch_nodes.get(&node.id()).unwrap_or(backward_site), 0));
            self.tally.backward_ran(site, self.step, lag);
        }
        for leaf in batch.reached.iter().filter(|leaf| leaf.tensor.is_alive()) {
            // A leaf that no operator has shown is followed, but not counted.
            self.tensors.add(&leaf.tensor, Birth::new(ADOPTED, self.step), Amount::NONE);
            self.training.got_gradient(leaf, self.storages.birth(leaf.storage).is_some(), self.step);
        }
        let gradients = batch.gradients.iter().filter(|(_, gradient)| self.storages.birth(*gradient).is_some());
        self.gradients.extend(gradients.map(|&(leaf, gradient)| (gradient, leaf)));
        batch.written.iter().for_each(|&storage| self.training.was_written(storage, self.step));
    }

    /// Takes an object over from the counters. Gives whether it was made untraced, and so not where it was seen.
    fn claim(&self, kind: Kind, address: usize) -> bool {
        self.has_gaps && counters::book().claim(kind, address)
    }

    fn add_node(&mut self, node: &WeakNode, site: SiteId) -> bool {
        let is_new = node.is_alive() && self.nodes.birth(node.id()).is_none();
        if is_new {
            // A node that was made untraced is part of the graph that leads to it, and so goes by that graph's site.
            let birth = Birth::new(site, self.step);
            self.nodes.add(
                node,
                if self.claim(Kind::Node, node.address()) { birth.untraced() } else { birth },
                Amount::ONE,
            );
            self.tally.change_node(site, Amount::NONE, Amount::ONE);
            if self.unknown_run_nodes.contains_key(&node.id()) {
                self.nodes.mark_run(node.id());
            }
        }
        is_new
    }

    /// Call it before steps go untraced. An older tensor that each step writes to will have another graph by the end of
    /// the gap, and may be all that leads to it. That graph is then put down to the site of this one.
    pub fn begin_gap(&mut self, held: &Held) {
        let rewritten = self.tensors().take(MOST_REWRITTEN).filter_map(|tensor| {
            let (site, born) = self.history_of(tensor, held)?;
            let is_older = self.tensors.birth(tensor.id())?.age(self.step) > self.step - born;
            (is_older && born + 1 >= self.step).then(|| (tensor.clone(), site))
        });
        let rewritten = Vec::from_iter(rewritten);
        self.rewritten.extend(rewritten);
    }

    /// Gives those tensors, to be taken in as if an operator had just written to them.
    pub fn end_gap(&mut self) -> Vec<(WeakTensor, SiteId)> {
        std::mem::take(&mut self.rewritten)
    }

    /// Finds the nodes that no operator returned: a custom Function's, which is on its output tensor.
    pub fn find_nodes_of_tensors(&mut self, batch: &Batch, held: &Held) {
        let new = self.tensors.born_in(self.step).filter(|(entry, _)| entry.amount == Amount::ONE);
        let touched = batch.tensors.iter().map(|(tensor, site)| (tensor, *site));
        let alive = new.map(|(entry, site)| (&entry.weak, site)).chain(touched).filter(|(tensor, _)| tensor.is_alive());
        for (node, site) in Vec::from_iter(alive.filter_map(|(tensor, site)| Some((tensor.grad_fn(held)?, site)))) {
            self.add_node(&node, site);
        }
    }

    /// Finds the nodes behind this step's nodes, such as the accumulators of parameters.
    pub fn find_nodes_behind(&mut self) {
        let mut pending: Vec<_> =
            self.nodes.born_in(self.step).map(|(entry, site)| (entry.weak.clone(), site)).collect();
        let mut next = Vec::new();
        while let Some((node, site)) = pending.pop() {
            node.next_nodes(&mut next);
            pending.extend(next.drain(..).filter(|next| self.add_node(next, site)).map(|next| (next, site)));
        }
    }

    /// Takes the dead out of the counts. Their references wait for [`Ledger::drop_dead`].
    /// Without the gate, storages keep their last known sizes, since another thread could be resizing them.
    pub fn sweep(&mut self, extent: Sweep, held: Option<&Held>) {
        let Self { tally, step, tensors, storages, nodes, training, makings, gradients, .. } = self;
        let or_none = |amount: Option<Amount>| amount.unwrap_or(Amount::NONE);
        tensors.sweep(
            *step,
            extent,
            |entry| entry.weak.is_alive().then_some(entry.amount),
            |change| {
                training.forget_tensor(change.id);
                tally.change_tensor(change.site, change.before, or_none(change.after));
            },
        );
        storages.sweep(
            *step,
            extent,
            |entry| {
                let size = held.and_then(|held| entry.weak.size(held));
                size.map(Amount::of_storage).or_else(|| entry.weak.is_alive().then_some(entry.amount))
            },
            |change| {
                if change.after.is_none() {
                    training.forget_storage(change.id);
                    makings.remove(&change.id);
                    gradients.remove(&change.id);
                }
                tally.change_storage(change.site, change.before, or_none(change.after));
            },
        );
        nodes.sweep(
            *step,
            extent,
            |entry| entry.weak.is_alive().then_some(entry.amount),
            |change| tally.change_node(change.site, change.before, or_none(change.after)),
        );
    }

    /// About how many objects a routine sweep checks.
    pub fn routine_checks(&self) -> usize {
        self.tensors.routine_checks() + self.storages.routine_checks() + self.nodes.routine_checks()
    }

    pub fn drop_dead(&mut self) {
        self.tensors.drop_dead();
        self.storages.drop_dead();
        self.nodes.drop_dead();
        self.unknown_run_nodes.retain(|_, node| node.is_alive());
        self.makings.shrink_to(8 * self.storages.len());
    }

    /// Gives up every reference to these tensors, as if they had died.
    pub fn forget_tensors(&mut self, ids: &[Id]) {
        self.rewritten.retain(|(tensor, _)| !ids.contains(&tensor.id()));
        let Self { tally, step, tensors, training, .. } = self;
        tensors.sweep(
            *step,
            Sweep::Everything,
            |entry| (!ids.contains(&entry.weak.id())).then_some(entry.amount),
            |change| {
                training.forget_tensor(change.id);
                tally.change_tensor(change.site, change.before, Amount::NONE);
            },
        );
        tensors.drop_dead();
    }

    pub fn tensors(&self) -> impl Iterator<Item = &WeakTensor> {
        self.tensors.entries().map(|entry| &entry.weak)
    }

    /// The site and step of the node that made `tensor`.
    pub fn history_of(&self, tensor: &WeakTensor, held: &Held) -> Option<(SiteId, u64)> {
        let birth = self.nodes.birth(tensor.grad_fn(held)?.id())?;
        Some((birth.site, self.step - birth.age(self.step)))
    }

    /// Whether backward has run this node.
    pub fn has_run(&self, node: &WeakNode) -> bool {
        self.nodes.birth(node.id()).is_some_and(Birth::has_run)
    }

    pub fn step(&self) -> u64 {
        self.step
    }

    /// A digest of the older leaves that backward has reached in this step, whatever their order.
    pub fn digest(&self, held: &Held) -> Option<u64> {
        let is_trained = |tensor: &&WeakTensor| {
            self.training.last_gradient(tensor.id()) == Some(self.step)
                && self.tensors.birth(tensor.id()).is_some_and(|birth| birth.age(self.step) > 0)
        };
        self.tensors().filter(is_trained).filter_map(|tensor| tensor.digest(held)).reduce(u64::wrapping_add)
    }

    /// The objects that it holds references to.
    pub fn len(&self) -> usize {
        self.tensors.len() + self.storages.len() + self.nodes.len()
    }

    pub fn heap_bytes(&self) -> usize {
        self.makings.capacity() * 8 / 7 * (size_of::<(Id, Making)>() + 1)
            + self.tensors.heap_bytes()
            + self.storages.heap_bytes()
            + self.nodes.heap_bytes()
            + self.training.heap_bytes()
    }
}
