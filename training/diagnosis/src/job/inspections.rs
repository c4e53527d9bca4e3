//! When a worker is asked to inspect itself, and what it has said.

use super::policy::{INSPECTION_STEPS, MOST_INSPECTIONS};
use super::reading::Inspection;

#[derive(Debug, Default)]
pub struct Inspections {
    /// The worker whose answer is awaited.
    pub asked: Option<u32>,
    pub answer: Inspection,
    taken: u32,
    asked_at: u64,
    answered_at: u64,
}

impl Inspections {
    /// Asks `pid`, unless an inspection is under way, or the last was too recent or one too many.
    pub fn ask(&mut self, pid: u32, step: u64) {
        if self.asked.is_none()
            && self.taken < MOST_INSPECTIONS
            && (!self.has_answered() || step >= 2 * self.answered_at)
        {
            (self.asked, self.asked_at) = (Some(pid), step);
        }
    }

    pub fn take_answer(&mut self, answer: Inspection, step: u64) {
        (self.asked, self.answer, self.answered_at) = (None, answer, step);
        self.taken += 1;
    }

    pub fn has_answered(&self) -> bool {
        self.taken > 0
    }

    /// Whether the first answer, which may show a cache with a limit, is still worth waiting for.
    pub fn is_awaited(&self, step: u64) -> bool {
        !self.has_answered() && self.asked.is_some() && step < self.asked_at + INSPECTION_STEPS
    }

    /// The step by which the container that has grown since step `since` should be full, with a half to spare.
    pub fn full_by(&self, since: u64) -> Option<u64> {
        let container = self.answer.growing.as_ref()?;
        let steps = self.answered_at.saturating_sub(since) as f64 * container.limit? as f64 / container.length as f64;
        Some(since.saturating_add((1.5 * steps) as u64).saturating_add(INSPECTION_STEPS))
    }
}
