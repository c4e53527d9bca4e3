//! When each leaf last got a gradient, and whether it has been updated since.

use rustc_hash::FxHashMap;

use crate::shim::{Id, Leaf};

#[derive(Clone, Copy)]
struct Record {
    gradient_step: u64,
    /// The leaf's version and storage in that step.
    version: u32,
    storage: Id,
    /// The step of the latest earlier gradient that an update followed.
    trained_step: Option<u64>,
}

#[derive(Default)]
pub struct Training {
    leaves: FxHashMap<Id, Record>,
    /// The step of the latest write to each leaf's storage. `p.data.add_()` moves no version of `p`.
    writes: FxHashMap<Id, u64>,
}

impl Training {
    /// The ledger must hold the leaf, so that its death is noticed. The same goes for a storage that is `followed`.
    pub fn got_gradient(&mut self, leaf: &Leaf, is_followed: bool, step: u64) {
        let trained_step = self.last_trained(leaf);
        let record = Record { gradient_step: step, version: leaf.version, storage: leaf.storage, trained_step };
        self.leaves.insert(leaf.tensor.id(), record);
        if is_followed {
            self.writes.entry(leaf.storage).or_default();
        }
    }

    pub fn was_written(&mut self, storage: Id, step: u64) {
        self.writes.entry(storage).and_modify(|written| *written = step);
    }

    pub fn last_gradient(&self, leaf: Id) -> Option<u64> {
        self.leaves.get(&leaf).map(|record| record.gradient_step)
    }

    /// Whether the leaf, as it is now, has been changed since its latest gradient.
    pub fn is_updated(&self, leaf: &Leaf) -> bool {
        self.leaves.get(&leaf.tensor.id()).is_some_and(|record| {
            (record.version, record.storage) != (leaf.version, leaf.storage)
                || self.writes.get(&leaf.storage).is_some_and(|&written| written >= record.gradient_step)
        })
    }

    /// The latest step with a gradient that an update has followed, given the leaf as it is now.
    pub fn last_trained(&self, leaf: &Leaf) -> Option<u64> {
        let record = self.leaves.get(&leaf.tensor.id())?;
        if self.is_updated(leaf) { Some(record.gradient_step) } else { record.trained_step }
    }

    pub fn forget_tensor(&mut self, tensor: Id) {
        self.leaves.remove(&tensor);
    }

    pub fn forget_storage(&mut self, storage: Id) {
        self.writes.remove(&storage);
    }

    pub fn heap_bytes(&self) -> usize {
        self.leaves.capacity() * size_of::<(Id, Record)>() + self.writes.capacity() * size_of::<(Id, u64)>()
    }
}
