//! Every live tensor, storage and autograd node, with the site and step that made it.

mod book;
mod snapshot;
mod tally;

use std::vec::Drain;

use leaktop_protocol::site::SiteId;
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::book::Sweep;
use self::book::{Amount, Birth, Book, Entry};
pub use self::tally::Tally;
use crate::observer::nursery::Batch;
use crate::shim::{Id, NODE, STORAGE, TENSOR, WeakNode, WeakStorage, WeakTensor};

#[derive(Default)]
pub struct Ledger {
    pub tally: Tally,
    /// The step in progress, or the one that is ending.
    step: u64,
    tensors: Book<TENSOR>,
    storages: Book<STORAGE>,
    nodes: Book<NODE>,
    /// The leaves that have ever received a gradient.
    trained: FxHashSet<Id>,
    /// The sites of the nodes in the batch that is being taken in, dead ones included.
    batch_nodes: FxHashMap<Id, SiteId>,
    /// How many objects were left by the last sweep.
    swept_size: usize,
}

impl Ledger {
    pub fn begin_step(&mut self, step: u64) {
        self.step = step;
    }

    /// Takes in what is still alive of `batch`. It touches no strong reference and drops no weak one.
    pub fn absorb(&mut self, batch: &Batch) {
        // The first sighting of an object is its making. Adopted inputs come first only if they are older.
        let counted = batch.tensors.iter().map(|seen| (seen, Amount::ONE));
        for ((tensor, site), amount) in counted.chain(batch.inner_tensors.iter().map(|seen| (seen, Amount::NONE))) {
            if tensor.is_alive() && self.tensors.add(tensor, Birth::new(*site, self.step), amount) {
                self.tally.change_tensor(*site, Amount::NONE, amount);
            }
        }
        for (storage, site) in &batch.storages {
            if let Some(amount) = storage.size().map(Amount::bytes_on)
                && self.storages.add(storage, Birth::new(*site, self.step), amount)
            {
                self.tally.change_storage(*site, Amount::NONE, amount);
            }
        }
        self.batch_nodes.clear();
        for (node, site) in &batch.nodes {
            self.batch_nodes.entry(node.id()).or_insert(*site);
            self.add_node(node, *site);
        }
        for (node, backward_site) in &batch.ran {
            let known = self.nodes.birth(node.id()).map(|birth| (birth.site, birth.age(self.step)));
            let (site, lag) = known.unwrap_or((*self.batch_nodes.get(&node.id()).unwrap_or(backward_site), 0));
            self.tally.backward_ran(site, lag);
        }
        self.trained.extend(batch.trained.iter().filter(|&&leaf| self.tensors.birth(leaf).is_some()));
    }

    fn add_node(&mut self, node: &WeakNode, site: SiteId) -> bool {
        let is_new = node.is_alive() && self.nodes.add(node, Birth::new(site, self.step), Amount::ONE);
        if is_new {
            self.tally.change_node(site, Amount::NONE, Amount::ONE);
        }
        is_new
    }

    /// Finds the nodes that no operator returned: a custom Function's, which is on its output tensor.
    /// The gate must be held.
    pub fn find_nodes_of_tensors(&mut self, batch: &Batch) {
        for (tensor, site) in batch.tensors.iter().filter(|(tensor, _)| tensor.is_alive()) {
            if let Some(node) = tensor.grad_fn() {
                self.add_node(&node, *site);
            }
        }
    }

    /// Finds the nodes behind this step's nodes, such as the accumulators of parameters.
    pub fn find_nodes_behind(&mut self) {
        let born = |entry: &Entry<NODE>| Some((entry.weak.clone(), self.nodes.birth(entry.weak.id())?));
        let newest =
            self.nodes.recent().iter().rev().map_while(|entry| born(entry).filter(|new| new.1.age(self.step) == 0));
        let mut pending: Vec<_> = newest.map(|(node, birth)| (node, birth.site)).collect();
        let mut next = Vec::new();
        while let Some((node, site)) = pending.pop() {
            node.next_nodes(&mut next);
            pending.extend(next.drain(..).filter(|next| self.add_node(next, site)).map(|next| (next, site)));
        }
    }

    /// Takes the dead out of the counts. Their references wait for [`Ledger::bury`].
    pub fn sweep(&mut self, extent: Sweep) {
        let Self { tally, step, tensors, storages, nodes, trained, .. } = self;
        let or_none = |amount: Option<Amount>| amount.unwrap_or(Amount::NONE);
        tensors.sweep(
            *step,
            extent,
            |entry| entry.weak.is_alive().then_some(entry.amount),
            |change| {
                trained.remove(&change.id);
                tally.change_tensor(change.site, change.before, or_none(change.after));
            },
        );
        storages.sweep(
            *step,
            extent,
            |entry| entry.weak.size().map(Amount::bytes_on),
            |change| tally.change_storage(change.site, change.before, or_none(change.after)),
        );
        nodes.sweep(
            *step,
            extent,
            |entry| entry.weak.is_alive().then_some(entry.amount),
            |change| tally.change_node(change.site, change.before, or_none(change.after)),
        );
        self.swept_size = self.len();
    }

    /// Sweeps within a step, but only as often as the ledger doubles. Gives what is to be dropped outside its lock.
    pub fn sweep_if_doubled(&mut self) -> impl Sized + use<> {
        if self.len() > 2 * self.swept_size {
            self.sweep(Sweep::Routine);
        }
        (self.tensors.take_dead(), self.storages.take_dead(), self.nodes.take_dead())
    }

    pub fn dead_tensors_and_storages(&mut self) -> (Drain<'_, WeakTensor>, Drain<'_, WeakStorage>) {
        (self.tensors.dead.drain(..), self.storages.dead.drain(..))
    }

    pub fn bury(&mut self) {
        self.tensors.bury();
        self.storages.bury();
        self.nodes.bury();
    }

    /// Gives up every reference to these tensors, as if they had died.
    pub fn forget_tensors(&mut self, ids: &[Id]) {
        let Self { tally, step, tensors, trained, .. } = self;
        tensors.sweep(
            *step,
            Sweep::Everything,
            |entry| (!ids.contains(&entry.weak.id())).then_some(entry.amount),
            |change| {
                trained.remove(&change.id);
                tally.change_tensor(change.site, change.before, Amount::NONE);
            },
        );
        tensors.bury();
    }

    pub fn tensors(&self) -> impl Iterator<Item = &WeakTensor> {
        self.tensors.entries().map(|entry| &entry.weak)
    }

    /// The site and age of the node that made `tensor`. The gate must be held.
    pub fn history_of(&self, tensor: &WeakTensor) -> Option<(SiteId, u64)> {
        let birth = self.nodes.birth(tensor.grad_fn()?.id())?;
        Some((birth.site, birth.age(self.step)))
    }

    /// A digest of the `leaves` that are older than this step, whatever their order.
    pub fn digest(&self, leaves: &[Id]) -> Option<u64> {
        let is_old = |leaf: &&Id| self.tensors.birth(**leaf).is_some_and(|birth| birth.age(self.step) > 0);
        let leaves: FxHashSet<_> = leaves.iter().filter(is_old).collect();
        let digests = self.tensors().filter(|tensor| leaves.contains(&tensor.id())).filter_map(WeakTensor::digest);
        digests.reduce(u64::wrapping_add)
    }

    /// The objects that it holds references to.
    pub fn len(&self) -> usize {
        self.tensors.len() + self.storages.len() + self.nodes.len()
    }

    pub fn heap_bytes(&self) -> usize {
        self.tensors.heap_bytes() + self.storages.heap_bytes() + self.nodes.heap_bytes()
    }
}
