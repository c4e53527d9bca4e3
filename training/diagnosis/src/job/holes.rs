//! The free space within the workers' heaps.
//!
//! A worker that keeps nothing still grows for hundreds of batches: its samples pass through the holes of an inherited
//! heap, which copies their pages, and aligned blocks leave new holes. Either way the bytes are free again afterwards.

use super::policy::HOLES_SHARE;
use super::reading::Limits;

#[derive(Debug, Default)]
pub struct Holes {
    /// The worker that should say how much it has, again and again.
    pub asked: Option<u32>,
    /// The latest answer. It stands for each worker, since they all run the same code.
    pub bytes: u64,
}

impl Holes {
    /// Keeps to one worker for as long as any is wanted, so that its answer is not called off before it comes.
    pub fn ask(&mut self, worker: Option<u32>) {
        self.asked = worker.and(self.asked.or(worker));
    }

    /// How much of the workers' `gains` is free space.
    pub fn within(&self, gains: impl Iterator<Item = i64>) -> f64 {
        gains.map(|gain| gain.clamp(0, self.bytes as i64)).sum::<i64>() as f64
    }
}

/// The part of `holes` that does no harm. A heap that never settles is as fatal as a leak.
pub fn harmless(holes: f64, limits: &dyn Limits) -> f64 {
    let room = (holes > 0.0).then(|| limits.host_free()).flatten();
    room.map_or(holes, |free| holes.min(free as f64 * HOLES_SHARE))
}
