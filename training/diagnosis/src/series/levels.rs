//! The figures that need no tracing, at one step.

/// The latest reading of a series.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Level {
    pub step: u64,
    pub bytes: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Levels {
    pub step: u64,
    pub(super) rss: u64,
    pub(super) heap: u64,
    /// When the heap was last read, which is seldom if it is large, and 0 if it cannot be.
    pub(super) heap_step: u64,
    pub(super) accelerators: u64,
}

impl Levels {
    /// What memory of any kind has gained per step.
    pub fn rise_since(self, earlier: Self) -> f64 {
        let on_host = self.rss.saturating_sub(earlier.rss).max(self.heap.saturating_sub(earlier.heap));
        (on_host + self.accelerators.saturating_sub(earlier.accelerators)) as f64 / self.steps_since(earlier)
    }

    /// What the heap and the accelerators have in use has changed by this per step. It is far steadier than resident
    /// memory, but lacks pinned, shared and mapped tensors.
    pub fn change_in_use_since(self, earlier: Self) -> Option<f64> {
        (earlier.heap_step > 0 && self.heap_step > earlier.heap_step).then(|| {
            let on_heap = (self.heap as f64 - earlier.heap as f64) / (self.heap_step - earlier.heap_step) as f64;
            on_heap + (self.accelerators as f64 - earlier.accelerators as f64) / self.steps_since(earlier)
        })
    }

    pub fn steps_since(self, earlier: Self) -> f64 {
        self.step.saturating_sub(earlier.step).max(1) as f64
    }
}
