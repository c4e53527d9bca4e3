//! Keeps other threads' operators out while the probe reads or cuts tensors that they could be using.
//!
//! The probe may never hang training, so every wait is bounded, and none keeps Python's lock.

use std::cell::Cell;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::system::python;

const OPEN: u8 = 0;
const DRAINING: u8 = 1;
const HELD: u8 = 2;

/// How long the probe waits for running operators to end.
pub const DRAIN_PATIENCE: Duration = Duration::from_millis(100);
/// A holder that takes this long is stuck in a destructor, and loses the gate.
const HOLD_PATIENCE: Duration = Duration::from_secs(10);

thread_local! {
    /// How many operators and backward nodes this thread is inside.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// Whether this thread is in an operator or a backward node.
pub fn is_inside() -> bool {
    DEPTH.get() > 0
}

#[derive(Default)]
pub struct Gate {
    state: AtomicU8,
    /// The threads that are inside.
    inside: AtomicUsize,
}

/// The gate, closed. Whatever needs it closed takes this, and checks [`Held::is_in_force`] first.
pub struct Held<'a>(&'a Gate);

impl Held<'_> {
    /// Whether no other thread is in an operator. It turns false if one has run out of patience.
    pub fn is_in_force(&self) -> bool {
        self.0.state.load(SeqCst) == HELD
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.state.store(OPEN, SeqCst);
    }
}

/// Waits until `is_done` with the time waited so far. Most waits are for microseconds.
fn wait(is_done: impl Fn(Duration) -> bool + Send) {
    python::unlocked(move || {
        let start = Instant::now();
        while !is_done(start.elapsed()) {
            match start.elapsed() < Duration::from_micros(200) {
                true => std::thread::yield_now(),
                false => std::thread::sleep(Duration::from_micros(100)),
            }
        }
    });
}

impl Gate {
    pub fn enter(&self) {
        if DEPTH.replace(DEPTH.get() + 1) == 0 && !self.try_enter(Duration::ZERO) {
            wait(|waited| self.try_enter(waited));
        }
    }

    fn try_enter(&self, waited: Duration) -> bool {
        // Counted first, so that a holder either sees this thread or is seen by it.
        self.inside.fetch_add(1, SeqCst);
        let may_enter = match self.state.load(SeqCst) {
            OPEN => true,
            DRAINING => waited > 2 * DRAIN_PATIENCE,
            _ => waited > HOLD_PATIENCE && self.state.compare_exchange(HELD, OPEN, SeqCst, SeqCst).is_ok(),
        };
        if !may_enter {
            self.inside.fetch_sub(1, SeqCst);
        }
        may_enter
    }

    pub fn leave(&self) {
        if DEPTH.replace(DEPTH.get().saturating_sub(1)) == 1 {
            self.inside.fetch_sub(1, SeqCst);
        }
    }

    /// Closes the gate, if the operators that are running end within `patience`. One thread at a time may call it,
    /// and it fails at once if that thread is in an operator itself.
    pub fn hold(&self, patience: Duration) -> Option<Held<'_>> {
        if is_inside() {
            return None;
        }
        let held = Held(self);
        let mut deadline = None;
        loop {
            self.state.store(HELD, SeqCst);
            if self.inside.load(SeqCst) == 0 {
                return Some(held);
            }
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + patience);
            if Instant::now() >= deadline {
                return None;
            }
            self.state.store(DRAINING, SeqCst);
            wait(|_| self.inside.load(SeqCst) == 0 || Instant::now() >= deadline);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_runs_out_of_patience_takes_the_gate_from_its_holder() {
        let gate = Gate::default();
        let held = gate.hold(Duration::ZERO).unwrap();
        assert!(!gate.try_enter(HOLD_PATIENCE / 2) && held.is_in_force());
        assert!(gate.try_enter(HOLD_PATIENCE * 2) && !held.is_in_force());
        drop(held);
        assert!(gate.hold(Duration::ZERO).is_none(), "that thread is still inside");
    }
}
