//! Follows the look for the line that grows the heap, and ends it before it has cost too much.

use std::time::Duration;

use leaktop_protocol::site::Line;

use crate::growth::Measurements;
use crate::policy::heap::LEAST_SHARE;
use crate::policy::time::{HEAP_LOOK_DELAY, HEAP_LOOK_STEPS, PAUSE, STEP_NOISE};
use crate::subject::{HeapLook, Objects};

/// What the look has come to in one step.
#[derive(Default)]
pub struct Progress {
    pub line: Option<Line>,
    /// How much it has slowed the step.
    pub delay: Duration,
}

#[derive(Debug)]
pub struct Look {
    /// The longest of the steps before it.
    usual_step: Duration,
    steps: u64,
    delay: Duration,
}

impl Look {
    pub fn new(measured: &Measurements) -> Self {
        Self { usual_step: measured.recent_steps().max().unwrap_or_default(), steps: 0, delay: Duration::ZERO }
    }

    /// Takes in a step. Also gives whether the look is over.
    pub fn advance(&mut self, measured: &Measurements, objects: &dyn Objects) -> (Progress, bool) {
        let delay = measured.recent_steps().next().unwrap_or_default().saturating_sub(self.usual_step);
        self.delay += delay;
        self.steps += 1;
        let is_last = self.steps > HEAP_LOOK_STEPS || self.delay >= HEAP_LOOK_DELAY;
        // Python fills its own caches at any line, which must not be blamed for what native code leaks.
        let least = measured.heap.rate * LEAST_SHARE;
        match objects.heap_line(self.usual_step.mul_f64(1.0 + STEP_NOISE) + PAUSE, least, is_last) {
            HeapLook::Looking => (Progress { line: None, delay }, false),
            HeapLook::Done(line) => (Progress { line, delay }, true),
        }
    }
}
