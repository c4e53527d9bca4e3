//! When a worker is asked to look into itself, and what it has said.

use super::policy::{FILLING_MARGIN, LOOK_STEPS, MOST_LOOKS, SOON_FULL};
use super::reading::WorkerLook;

#[derive(Debug, Default)]
pub struct Looks {
    /// The worker whose answer is awaited.
    pub asked: Option<u32>,
    pub answer: WorkerLook,
    taken: u32,
    asked_at: u64,
    answered_at: u64,
}

impl Looks {
    /// Asks `pid`, unless a look is under way, or the last was too recent or one too many.
    pub fn ask(&mut self, pid: u32, step: u64) {
        if self.asked.is_none() && self.taken < MOST_LOOKS && (!self.has_looked() || step >= 2 * self.answered_at) {
            (self.asked, self.asked_at) = (Some(pid), step);
        }
    }

    pub fn take_answer(&mut self, answer: WorkerLook, step: u64) {
        (self.asked, self.answer, self.answered_at) = (None, answer, step);
        self.taken += 1;
    }

    pub fn has_looked(&self) -> bool {
        self.taken > 0
    }

    /// Whether growth that began at `since` may yet be a cache with a limit.
    pub fn may_be_filling(&self, since: u64, step: u64) -> bool {
        let is_awaited = !self.has_looked() && self.asked.is_some() && step < self.asked_at + LOOK_STEPS;
        let is_filling = |filled: f64| {
            let needed = self.answered_at.saturating_sub(since) as f64 / filled * FILLING_MARGIN;
            filled >= SOON_FULL && step < since + needed as u64 + LOOK_STEPS
        };
        let filled = self.answer.growing.as_ref().and_then(|cache| Some(cache.length as f64 / cache.limit? as f64));
        is_awaited || filled.is_some_and(is_filling)
    }
}
