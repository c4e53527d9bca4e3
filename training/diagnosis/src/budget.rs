//! The one allowance of time from which all diagnosis is paid.
//!
//! Work starts only while there is credit, and work that has started may run into debt. So a finding always gets its
//! search, and whatever comes next waits until training has earned that back.

use std::time::Duration;

use crate::policy::time::{MOST_CREDIT, OVERDRAFT, PAUSE, SHARE};

#[derive(Debug)]
pub struct Budget {
    seconds: f64,
    /// When the work of this step began.
    began: Duration,
    /// When the work of the last step ended.
    ended: Option<Duration>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { seconds: MOST_CREDIT.as_secs_f64(), began: Duration::ZERO, ended: None }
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
        self.seconds -= now.saturating_sub(self.began).as_secs_f64();
        self.ended = Some(now);
    }

    pub fn is_spent(&self) -> bool {
        self.seconds <= 0.0
    }

    /// Whether new work may start in this step. Pressing work may add to a debt, up to a limit.
    pub fn allows_work(&self, now: Duration, is_pressing: bool) -> bool {
        let overdraft = if is_pressing { OVERDRAFT.as_secs_f64() } else { 0.0 };
        self.seconds + overdraft > 0.0 && now.saturating_sub(self.began) < PAUSE / 2
    }
}
