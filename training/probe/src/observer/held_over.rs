//! Tells whether a finished graph lives into the next forward pass. That it is alive at the step's end says nothing:
//! the loss may be a local of the function that ends the step.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::shim::WeakNode;

#[derive(Default)]
pub struct HeldOver {
    finished: Mutex<Option<WeakNode>>,
    awaits_forward: AtomicBool,
    was_alive: AtomicBool,
}

impl HeldOver {
    /// Follows a node that this step's backward has run. Gives the answer for the last step's.
    pub fn follow(&self, finished: Option<WeakNode>) -> bool {
        self.awaits_forward.store(finished.is_some(), Relaxed);
        let replaced = std::mem::replace(&mut *self.finished.lock(), finished);
        drop(replaced);
        self.was_alive.swap(false, Relaxed)
    }

    pub fn node_was_made(&self) {
        if self.awaits_forward.load(Relaxed) {
            self.awaits_forward.store(false, Relaxed);
            let finished = self.finished.lock().take();
            self.was_alive.store(finished.is_some_and(|node| node.is_alive()), Relaxed);
        }
    }
}
