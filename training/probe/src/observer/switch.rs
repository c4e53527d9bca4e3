//! Whether operators are traced. The engine switches that between steps, and any thread may switch it on within one.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::{counters, shim};

#[derive(Default)]
pub struct Switch {
    is_off: AtomicBool,
    /// Tracing has been switched on within a step, and no operator has been traced since.
    is_resuming: AtomicBool,
    switching: Mutex<()>,
}

impl Switch {
    pub fn is_tracing(&self) -> bool {
        !self.is_off.load(Relaxed)
    }

    /// Between two steps.
    pub fn set_tracing(&self, on: bool) {
        let _switching = self.switching.lock();
        let was_resuming = self.is_resuming.swap(false, Relaxed);
        if self.is_off.swap(!on, Relaxed) == on || was_resuming {
            shim::set_tracing(on);
            counters::book().is_untraced = !on;
        }
    }

    /// Within a step. The operator that is running stays untraced, and so do the objects that it goes on to make.
    pub fn resume(&self) {
        let _switching = self.switching.lock();
        if self.is_off.swap(false, Relaxed) {
            self.is_resuming.store(true, Relaxed);
            shim::set_tracing(true);
        }
    }

    /// Call it as an operator begins. Gives whether it is the first since [`Switch::resume`].
    pub fn has_just_resumed(&self) -> bool {
        if !self.is_resuming.load(Relaxed) {
            return false;
        }
        let _switching = self.switching.lock();
        let is_first = self.is_resuming.swap(false, Relaxed);
        counters::book().is_untraced &= !is_first;
        is_first
    }
}
