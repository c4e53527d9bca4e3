//! The one allowance of time from which all diagnosis is paid.
//!
//! Work starts only while there is credit, and work that has started may run into debt. So a finding always gets its
//! collection and its search, in different steps, and whatever comes next waits until training has earned that back.

use std::time::Duration;

use crate::policy::time::{
    LONGEST_FULL_SEARCH, MOST_CREDIT, OVERDRAFT, PAUSE, SEARCH_PER_COLLECTION, SEARCH_PER_LONG_COLLECTION, SHARE,
    SHORTEST_SEARCH,
};

#[derive(Debug)]
pub struct Budget {
    seconds: f64,
    /// When the work of this step began.
    began: Duration,
    /// When the work of the last step ended.
    ended: Option<Duration>,
    /// How long the latest garbage collection took.
    pub collection: Duration,
}

impl Default for Budget {
    fn default() -> Self {
        Self { seconds: MOST_CREDIT.as_secs_f64(), began: Duration::ZERO, ended: None, collection: Duration::ZERO }
    }
}

impl Budget {
    /// Starts the work of a step, and takes in its share of the time since the last.
    pub fn begin(&mut self, now: Duration) {
        let earned = self.ended.map_or(0.0, |ended| now.saturating_sub(ended).as_secs_f64() * SHARE);
        self.seconds = (self.seconds + earned).min(MOST_CREDIT.as_secs_f64());
        self.began = now;
    }

    pub fn end(&mut self, now: Duration) {
        self.charge(now.saturating_sub(self.began));
        self.ended = Some(now);
    }

    /// Pays for a delay that diagnosis has caused outside its own work.
    pub fn charge(&mut self, delay: Duration) {
        self.seconds -= delay.as_secs_f64();
    }

    pub fn is_spent(&self) -> bool {
        self.seconds <= 0.0
    }

    /// Whether new work may start in this step. Pressing work may add to a debt, up to a limit.
    pub fn allows_work(&self, now: Duration, is_pressing: bool) -> bool {
        let overdraft = if is_pressing { OVERDRAFT.as_secs_f64() } else { 0.0 };
        self.seconds + overdraft > 0.0 && now.saturating_sub(self.began) < PAUSE / 2
    }

    pub fn time_for_search(&self, now: Duration) -> Duration {
        let full = self.collection.mul_f64(SEARCH_PER_COLLECTION).min(LONGEST_FULL_SEARCH);
        let pause = PAUSE.max(full).max(self.collection.mul_f64(SEARCH_PER_LONG_COLLECTION));
        pause.saturating_sub(now.saturating_sub(self.began)).max(SHORTEST_SEARCH)
    }
}
