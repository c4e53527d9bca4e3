//! The shells of dead tensors and storages, which weak references keep allocated. They hold no data.
//!
//! Freed all at once, they leave malloc without spare small blocks for most of a step. It then carves those from the
//! edges of tensors' blocks, which no longer fit the next tensor, and the heap grows and shrinks with every step.
//! So they are freed one by one during the next step, as operators make new ones.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::shim::Weak;

/// A step's shells beyond this many are freed at once.
const MOST_KEPT: usize = 256;

#[derive(Default)]
pub struct Shells<const KIND: u8>(Mutex<VecDeque<Weak<KIND>>>);

impl<const KIND: u8> Shells<KIND> {
    /// Keeps the shells among `references`, and drops the rest.
    pub fn keep(&self, references: impl Iterator<Item = Weak<KIND>>) {
        self.unlocked(|queue| queue.extend(references.filter(Weak::is_shell).take(MOST_KEPT - queue.len())));
    }

    pub fn free(&self, count: usize) {
        (0..count).map_while(|_| self.0.try_lock()?.pop_front()).for_each(drop);
    }

    pub fn free_all(&self) {
        self.unlocked(VecDeque::clear);
    }

    /// No reference may be dropped under the lock, which operators take.
    fn unlocked(&self, work: impl FnOnce(&mut VecDeque<Weak<KIND>>)) {
        let mut queue = std::mem::take(&mut *self.0.lock());
        work(&mut queue);
        *self.0.lock() = queue;
    }
}
