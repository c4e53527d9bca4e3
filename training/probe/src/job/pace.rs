//! When the job is read: briskly at first, so that a run of a second gets its answer, and then ever more cheaply.
//!
//! Times are seconds since the first step, and costs are seconds of this thread's processor time.

/// Readings are this far apart, and between those bounds 1/N of the run.
const SHORTEST_WAIT: f64 = 0.005;
pub const LONGEST_WAIT: f64 = 1.0;
const READINGS_PER_RUN: f64 = 32.0;
/// Pages are walked when the steps have grown by this many, or by 1/N, or after the longest wait.
const FEWEST_WALK_STEPS: u64 = 4;
const WALKS_PER_RUN: u64 = 12;
/// Readings, and walks, may each take this much of the time. The share falls from the first to the second as the run
/// outgrows the allowance.
const FIRST_SHARE: f64 = 0.2;
const LAST_SHARE: f64 = 0.005;
const ALLOWANCE: f64 = 0.3;
/// A process alone gets the first share. Its readings get the second for some seconds, since it may yet start others.
const LONE_SHARE: f64 = 0.001;
const FIRST_LONE_SHARE: f64 = 0.01;
const FIRST_SECONDS: f64 = 2.0;

#[derive(Debug, Default)]
pub struct Pace {
    pub next_reading: f64,
    /// The time, the step and the cost of the latest walk.
    walked: Option<(f64, u64, f64)>,
    /// The cost of the latest reading without one.
    reading_cost: f64,
    has_had_descendants: bool,
}

/// A process alone is shown but not judged by its pages, so it needs no haste.
fn share(now: f64, has_descendants: bool) -> f64 {
    if has_descendants { (ALLOWANCE / now).clamp(LAST_SHARE, FIRST_SHARE) } else { LONE_SHARE }
}

impl Pace {
    pub fn is_walk_due(&self, now: f64, step: u64, has_descendants: bool) -> bool {
        // The run's last reading has a walk, which is enough for a process that is alone and soon over.
        self.walked.map_or(has_descendants || now >= FIRST_SECONDS, |(then, then_step, cost)| {
            let has_trained = step >= then_step + FEWEST_WALK_STEPS.max(then_step / WALKS_PER_RUN);
            (now - then >= LONGEST_WAIT || (has_descendants && has_trained))
                && now - then >= cost / share(now, has_descendants)
        })
    }

    /// Takes note of a reading that began at `now`.
    pub fn spent(&mut self, now: f64, step: u64, cost: f64, has_walked: bool, has_descendants: bool) {
        match has_walked {
            true => self.walked = Some((now, step, cost)),
            false => self.reading_cost = cost,
        }
        let wanted = (now / READINGS_PER_RUN).clamp(SHORTEST_WAIT, LONGEST_WAIT);
        self.has_had_descendants |= has_descendants;
        let share = share(now, self.has_had_descendants).max(if now < FIRST_SECONDS { FIRST_LONE_SHARE } else { 0.0 });
        self.next_reading = now + wanted.max(self.reading_cost / share);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The times of the walks in a run of 500 steps a second.
    fn walks(seconds: f64, cost: f64, has_descendants: bool) -> Vec<f64> {
        let (mut pace, mut walks) = (Pace::default(), Vec::new());
        while pace.next_reading < seconds {
            let (now, step) = (pace.next_reading, (pace.next_reading * 500.0) as u64);
            let is_due = pace.is_walk_due(now, step, has_descendants);
            walks.extend(is_due.then_some(now));
            pace.spent(now, step, if is_due { cost } else { 0.0002 }, is_due, has_descendants);
        }
        walks
    }

    #[test]
    fn a_short_run_gets_enough_walks_only_if_it_has_other_processes() {
        assert!(walks(0.8, 0.006, true).len() >= 16);
        assert_eq!(walks(0.8, 0.006, false).len(), 0);
        assert_eq!(walks(3.0, 0.006, false).len(), 1);
    }

    #[test]
    fn walks_keep_to_their_share_however_large_the_processes() {
        for cost in [0.006, 0.1, 2.0] {
            let later = walks(3600.0, cost, true).into_iter().filter(|&time| time > 100.0).count();
            assert!(later > 0 && (later - 1) as f64 * cost <= 3500.0 * LAST_SHARE, "{later} walks of {cost} s");
        }
    }
}
