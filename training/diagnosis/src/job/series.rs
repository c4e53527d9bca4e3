//! A figure that is read on a clock: at uneven steps, and with jumps of any size between two readings.

use leaktop_protocol::finding::Growth;

use super::policy::{CONFIRM_READINGS, LONG_SECONDS, PERSISTENCE, RUN_PER_SPAN, SUSPECT_STEPS};
use crate::policy::pace::CONFIRM_PASSES;
use crate::policy::trend::UNEVENNESS;
use crate::series::{Floor, Pace};

/// Readings are dropped while the gap that they leave is at most this fraction of its age.
const RESOLUTION: u64 = 16;
const FEWEST_SLICES: u64 = 3;
const MOST_SLICES: u64 = 7;

/// When a review takes place.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub step: u64,
    pub seconds_per_step: f64,
}

impl Timing {
    pub fn seconds_since(self, step: u64) -> f64 {
        self.step.saturating_sub(step) as f64 * self.seconds_per_step
    }

    /// Whether a rise has gone on for longer than a passing task of another process would.
    pub fn has_outlasted_tasks(self, rise: Rise) -> bool {
        rise.is_lasting
            && ((self.step - rise.since) * RUN_PER_SPAN >= self.step || self.seconds_since(rise.since) >= LONG_SECONDS)
    }
}

/// Steady growth, without its jumps.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rise {
    /// Units per step.
    pub rate: f64,
    pub gain: f64,
    pub since: u64,
    /// The usual longest wait between two rises.
    pub period: u64,
    /// It has gone on for a while, and is not fading.
    pub is_suspect: bool,
    /// It has gone on for long enough, and is not fading.
    pub is_lasting: bool,
}

impl Rise {
    /// Its pace, if each unit takes so many bytes.
    pub fn pace(self, bytes_each: f64) -> Pace {
        let per_step = Growth { bytes: self.rate * bytes_each, ..Growth::default() };
        Pace { per_step, since: self.since, period: self.period, is_lasting: self.is_lasting }
    }

    /// Two rises of one quantity as one. The larger decides how it has gone.
    pub fn plus(self, other: Self) -> Self {
        let larger = if self.gain >= other.gain { self } else { other };
        Self { rate: self.rate + other.rate, gain: self.gain + other.gain, ..larger }
    }
}

#[derive(Debug, Default)]
pub struct Series {
    floor: Floor,
    /// Each reading's step, and the lowest value from then on.
    lows: Vec<(u64, i64)>,
    thin_at: usize,
}

impl Series {
    /// Steps must increase.
    pub fn observe(&mut self, step: u64, value: i64) {
        self.floor.observe(step, value);
        self.lows.iter_mut().rev().take_while(|low| low.1 > value).for_each(|low| low.1 = value);
        self.lows.push((step, value));
        if self.lows.len() > self.thin_at {
            self.thin(step);
        }
    }

    fn thin(&mut self, now: u64) {
        let mut kept = 0;
        for index in 0..self.lows.len() {
            let low = self.lows[index];
            kept -= usize::from(kept >= 2 && (low.0 - self.lows[kept - 2].0) * RESOLUTION <= now - low.0);
            self.lows[kept] = low;
            kept += 1;
        }
        self.lows.truncate(kept);
        self.thin_at = kept + 32;
    }

    pub fn latest(&self) -> i64 {
        self.lows.last().map_or(0, |low| low.1)
    }

    fn level_at(&self, step: f64) -> f64 {
        let after = self.lows.partition_point(|low| (low.0 as f64) < step).clamp(1, self.lows.len() - 1);
        let ((from, low), (to, high)) = (self.lows[after - 1], self.lows[after]);
        low as f64 + (high - low) as f64 * ((step - from as f64) / (to - from) as f64).clamp(0.0, 1.0)
    }

    /// The median rate of equal slices from `since` on, which a jump does not move.
    pub fn median_rate(&self, since: u64, period: u64) -> Option<f64> {
        let (&(first, _), &(now, _)) = self.lows.first().zip(self.lows.last())?;
        let since = since.max(first);
        let span = now.checked_sub(since).filter(|&span| span > 0)?;
        let slices = (span / period.max(1)).clamp(FEWEST_SLICES, MOST_SLICES);
        let width = span as f64 / slices as f64;
        let level = |slice| self.level_at(since as f64 + width * slice as f64);
        let mut rates: Vec<_> = (0..slices).map(|slice| (level(slice + 1) - level(slice)) / width).collect();
        rates.sort_by(f64::total_cmp);
        Some(rates[(rates.len() - 1) / 2])
    }

    /// The growth going on at the latest reading.
    pub fn rise(&self) -> Option<Rise> {
        let &(now, latest) = self.lows.last()?;
        let trend = self.floor.trend(now, CONFIRM_PASSES)?;
        let median = self.median_rate(trend.since, trend.period).filter(|&median| median > 0.0)?;
        let rate = if trend.rate <= median * UNEVENNESS { trend.rate } else { median };
        let readings = self.lows.iter().filter(|low| low.0 >= trend.since).count();
        Some(Rise {
            rate,
            gain: (rate * (now - trend.since) as f64).min(latest as f64 - self.level_at(trend.since as f64)),
            since: trend.since,
            period: trend.period,
            is_suspect: trend.persistence >= PERSISTENCE && now - trend.since >= SUSPECT_STEPS,
            is_lasting: trend.lasting && trend.persistence >= PERSISTENCE && readings >= CONFIRM_READINGS,
        })
    }

    pub fn heap_bytes(&self) -> usize {
        self.floor.heap_bytes() + self.lows.capacity() * size_of::<(u64, i64)>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_takes_little_memory() {
        let mut series = Series::default();
        (1..1_000_000).step_by(3).for_each(|step| series.observe(step, step as i64));
        assert!(series.heap_bytes() < 64 << 10);
        assert_eq!(series.rise().map(|rise| rise.rate), Some(1.0));
    }
}
