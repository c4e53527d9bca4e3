//! Keeps other threads' operators out while the probe reads or cuts tensors that they could be using.
//!
//! Every wait is bounded. The thread on the other side may need Python's lock, and the probe may never hang training.

use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::runtime::Runtime;

const OPEN: u8 = 0;
const DRAINING: u8 = 1;
const HELD: u8 = 2;

/// How long the probe waits for running operators to end, and operators for the probe to be done.
pub const DRAIN_PATIENCE: Duration = Duration::from_millis(100);
const HOLD_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Gate {
    state: AtomicU8,
    /// Threads that are inside an operator or a backward node.
    inside: AtomicUsize,
}

/// While this lives, no other thread is in an operator.
pub struct Held<'a>(&'a Gate);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.state.store(OPEN, SeqCst);
    }
}

/// Waits until `is_done` with the time waited so far. Most waits are for microseconds.
fn wait(is_done: impl Fn(Duration) -> bool) {
    let start = Instant::now();
    while !is_done(start.elapsed()) {
        match start.elapsed() < Duration::from_micros(200) {
            true => std::thread::yield_now(),
            false => std::thread::sleep(Duration::from_micros(100)),
        }
    }
}

impl Gate {
    pub fn enter(&self) {
        self.inside.fetch_add(1, SeqCst);
        if self.state.load(SeqCst) != OPEN {
            self.leave();
            wait(|waited| {
                // Counted first, so that a holder either sees this thread or is seen by it.
                self.inside.fetch_add(1, SeqCst);
                let may_enter = match self.state.load(SeqCst) {
                    OPEN => true,
                    DRAINING => waited > 2 * DRAIN_PATIENCE,
                    _ => waited > HOLD_PATIENCE,
                };
                if !may_enter {
                    self.leave();
                }
                may_enter
            });
        }
    }

    pub fn leave(&self) {
        self.inside.fetch_sub(1, SeqCst);
    }

    /// Closes the gate, if the operators that are running end within `patience`. One thread at a time may call it.
    pub fn hold(&self, patience: Duration, runtime: &Runtime) -> Option<Held<'_>> {
        let held = Held(self);
        let deadline = Instant::now() + patience;
        loop {
            self.state.store(HELD, SeqCst);
            if self.inside.load(SeqCst) == 0 {
                return Some(held);
            }
            if Instant::now() >= deadline {
                return None;
            }
            self.state.store(DRAINING, SeqCst);
            runtime.waiting(|| wait(|_| self.inside.load(SeqCst) == 0 || Instant::now() >= deadline));
        }
    }
}
