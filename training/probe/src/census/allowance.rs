//! The time that censuses may take. Times are seconds since the watch began.

/// Censuses take this share of the time, and can save up this much.
const TIME_SHARE: f64 = 0.005;
const MOST_CREDIT: f64 = 0.25;
/// A record that beats the last census by 1/N may overdraw, by as much again and this share.
pub const LEAP: u64 = 8;
const OVERDRAFT_SHARE: f64 = 0.05;

pub struct Allowance {
    credit: f64,
    credited_at: f64,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { credit: MOST_CREDIT, credited_at: 0.0 }
    }
}

impl Allowance {
    /// Whether a record of `bytes` gets a census, when the last was of `counted`.
    ///
    /// One that doubles it always does: however a leak grows, those cost about twice the last one together.
    pub fn allows(&mut self, now: f64, bytes: u64, counted: u64) -> bool {
        let earned = (now - std::mem::replace(&mut self.credited_at, now)) * TIME_SHARE;
        self.credit = (self.credit + earned).min(MOST_CREDIT);
        let may_overdraw = -self.credit < MOST_CREDIT + now * OVERDRAFT_SHARE;
        self.has_credit() || bytes >= counted + if may_overdraw { counted / LEAP } else { counted }
    }

    pub fn has_credit(&self) -> bool {
        self.credit > 0.0
    }

    pub fn charge(&mut self, seconds: f64) {
        self.credit -= seconds;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds of censuses in 10 s of a steady leak, and the least share of a record that had been counted.
    fn follow_leak(last_census_seconds: f64) -> (f64, f64) {
        let (mut allowance, mut counted, mut spent, mut least) = (Allowance::default(), 0, 0.0, 1.0_f64);
        for step in 1..=1000 {
            let (progress, bytes) = (step as f64 / 1000.0, step << 20);
            if allowance.allows(10.0 * progress, bytes, counted) {
                allowance.charge(last_census_seconds * progress);
                (counted, spent) = (bytes, spent + last_census_seconds * progress);
            }
            least = least.min(counted as f64 / bytes as f64);
        }
        (spent, least)
    }

    #[test]
    fn cheap_censuses_keep_up_with_a_leak() {
        assert!(follow_leak(0.02).1 > 0.88);
    }

    #[test]
    fn costly_ones_grow_rare_but_still_count_half() {
        let (spent, least) = follow_leak(1.0);
        assert!(spent < 2.5 && least > 0.5, "{spent} s, {least}");
    }
}
