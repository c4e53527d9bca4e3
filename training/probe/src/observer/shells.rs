//! The shells of dead tensors and storages, which weak references keep allocated. They hold no data.
//!
//! Freed all at once, they leave malloc without spare small blocks for most of a step. It then carves those from the
//! edges of tensors' blocks, which no longer fit the next tensor, and the heap grows and shrinks with every step.
//! So they are freed one by one during the next step, as operators make new ones.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::shim::{STORAGE, TENSOR, Weak, WeakStorage, WeakTensor};

/// A step's shells of one kind beyond this many are freed at once.
const MOST_KEPT: usize = 256;

#[derive(Default)]
pub struct Shells {
    tensors: Queue<TENSOR>,
    storages: Queue<STORAGE>,
}

impl Shells {
    /// Keeps the dead among these references, and drops the rest.
    pub fn keep(&self, tensors: impl Iterator<Item = WeakTensor>, storages: impl Iterator<Item = WeakStorage>) {
        self.tensors.keep(tensors);
        self.storages.keep(storages);
    }

    pub fn free(&self, tensors: usize, storages: usize) {
        self.tensors.free(tensors);
        self.storages.free(storages);
    }

    pub fn free_all(&self) {
        self.tensors.unlocked(VecDeque::clear);
        self.storages.unlocked(VecDeque::clear);
    }
}

#[derive(Default)]
struct Queue<const KIND: u8>(Mutex<VecDeque<Weak<KIND>>>);

impl<const KIND: u8> Queue<KIND> {
    fn keep(&self, references: impl Iterator<Item = Weak<KIND>>) {
        self.unlocked(|queue| queue.extend(references.filter(|weak| !weak.is_alive()).take(MOST_KEPT - queue.len())));
    }

    fn free(&self, count: usize) {
        (0..count).map_while(|_| self.0.try_lock()?.pop_front()).for_each(drop);
    }

    /// No reference may be dropped under the lock, which operators take.
    fn unlocked(&self, work: impl FnOnce(&mut VecDeque<Weak<KIND>>)) {
        let mut queue = std::mem::take(&mut *self.0.lock());
        work(&mut queue);
        *self.0.lock() = queue;
    }
}
