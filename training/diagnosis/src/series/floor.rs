//! Decides whether one series of numbers is leaking.
//!
//! The *floor* is the part of a series that was never given back: a staircase of the levels that
//! it has stayed at or above. A leak is a floor that keeps rising at a regular pace. Warm-up and
//! one-off jumps make too few rises, and a sawtooth takes its own rises back. A *cycle* is one
//! such rise and fall.

use crate::policy::trend::{
    CONFIRM_RISES, CYCLE_HEIGHT_PERCENT, CYCLE_STEPS_PERCENT, CYCLES_BEYOND_CHANCE, LEAST_PERSISTENCE,
    LONGEST_WAIT_PERCENT, NOISE_MARGIN, QUIET_PERIODS, QUIET_STEPS, RISES_BEYOND_CHANCE, SPAN_PER_SUSPICION,
    SUSPECT_RISES, UNEVENNESS, WAIT_RATIO,
};

/// Stairs are merged while the merged stair spans at most this fraction of its age.
const RESOLUTION: u64 = 12;

/// Growth that is still going on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trend {
    /// Units per step.
    pub rate: f64,
    /// The step of its first rise.
    pub since: u64,
    /// The usual longest wait between two rises.
    pub period: u64,
    /// The recent rate as a share of the earlier one. A cache that is filling up has a low one.
    pub persistence: f64,
    /// Whether it has lasted long enough to be called a leak.
    pub lasting: bool,
}

/// The part of a trend that goes on all the time, and so is no matter of a jump or two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Steady {
    /// Units per step.
    pub rate: f64,
    /// What has been added at an even pace.
    pub gain: f64,
}

/// The latest rises of a floor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Latest {
    /// Units per step, in the slowest of them.
    pub rate: f64,
    /// The longest wait for one.
    pub period: u64,
}

/// The series has been at or above `level` ever since `step`.
#[derive(Clone, Copy, Debug)]
struct Stair {
    step: u64,
    level: i64,
    /// How many rises were merged into this one, and the longest wait before any of them.
    rises: u64,
    wait: u64,
}

/// The floor of one series, in memory that grows with the logarithm of its length.
#[derive(Clone, Debug, Default)]
pub struct Floor {
    stairs: Vec<Stair>,
    thin_at: usize,
    /// The value before the present descent began, while the series is falling.
    peak: Option<i64>,
    /// The highest trough that may yet be undercut.
    trough: Option<i64>,
    /// The most that was ever given back at once, and the longest that it had been held.
    cycle_height: i64,
    cycle_steps: u64,
    /// The most by which a trough was later undercut: how far the floor wanders by itself.
    noise: i64,
}

impl Floor {
    /// Takes the value at `step`. Steps at which it did not change may be left out.
    pub fn observe(&mut self, step: u64, value: i64) {
        match self.stairs.last().copied() {
            Some(top) if value == top.level => {}
            Some(top) if value < top.level => self.fall(step, value, top.level),
            top => {
                if let (Some(_), Some(top)) = (self.peak.take(), top) {
                    self.trough = self.trough.max(Some(top.level));
                }
                let wait = top.map_or(0, |top| step.saturating_sub(top.step));
                self.stairs.push(Stair { step, level: value, rises: 1, wait });
                if self.stairs.len() > self.thin_at {
                    self.thin(step);
                }
            }
        }
    }

    fn fall(&mut self, step: u64, value: i64, from: i64) {
        let peak = *self.peak.get_or_insert(from);
        self.cycle_height = self.cycle_height.max(peak - value);
        if let Some(trough) = self.trough.filter(|&trough| trough > value) {
            self.noise = self.noise.max(trough - value);
        }
        let kept = self.stairs.partition_point(|stair| stair.level < value);
        let well_above = value + self.cycle_height / 4;
        if let Some(held) = self.stairs[kept..].iter().find(|stair| stair.level > well_above) {
            self.cycle_steps = self.cycle_steps.max(step.saturating_sub(held.step));
        }
        self.stairs.truncate(kept + 1);
        self.stairs[kept].level = value;
    }

    fn thin(&mut self, now: u64) {
        let mut thinned: Vec<Stair> = Vec::new();
        for &stair in &self.stairs {
            match thinned.as_mut_slice() {
                [.., before, last] if (stair.step - before.step) * RESOLUTION <= now - stair.step => {
                    *last = Stair { rises: last.rises + stair.rises, wait: last.wait.max(stair.wait), ..stair };
                }
                _ => thinned.push(stair),
            }
        }
        self.thin_at = thinned.len() + 32;
        self.stairs = thinned;
    }

    /// Whether `value` is further below all earlier ones than the series has ever risen. No sawtooth does that.
    pub fn is_undercut_by(&self, value: i64) -> bool {
        let range = self.stairs.first().zip(self.stairs.last());
        range.is_some_and(|(lowest, top)| lowest.level - value > self.cycle_height.max(top.level - lowest.level))
    }

    /// Whether there are enough rises for [`Floor::trend`] to find anything.
    pub fn may_trend(&self) -> bool {
        self.stairs.len() as u64 >= SUSPECT_RISES
    }

    /// Whether a trend could yet appear with no further change, once the latest rises have settled.
    pub fn is_settling(&self, now: u64) -> bool {
        self.may_trend() && self.settled(now).0.len() < self.stairs.len()
    }

    /// The growth going on at step `now`. It is `lasting` once it has spanned `span` steps.
    pub fn trend(&self, now: u64, span: u64) -> Option<Trend> {
        let (stairs, now) = self.settled(now);
        let series = Rises::longest_regular(stairs)?;
        let (first, last) = (series.stairs.first()?, series.stairs.last()?);
        let (steps, gain) = (last.step - first.step, last.level - first.level);
        let has_ended = now - last.step > QUIET_STEPS.max(series.period * QUIET_PERIODS);
        let stands_out = gain > NOISE_MARGIN * self.noise
            || (series.rises >= RISES_BEYOND_CHANCE && steps > CYCLES_BEYOND_CHANCE * self.cycle_steps);
        if has_ended || !stands_out || steps * SPAN_PER_SUSPICION < span {
            return None;
        }
        let [early, middle, late] = series.rates();
        let persistence = late / middle.max(early / 2.0);
        (persistence >= LEAST_PERSISTENCE).then(|| Trend {
            rate: series.recent_rate(),
            since: first.step,
            period: series.period,
            persistence,
            lasting: series.rises >= CONFIRM_RISES && steps >= span && series.longest_wait * 2 <= steps,
        })
    }

    /// The steady part of the growth at step `now`, over whichever interval of at least `span` steps shows the most.
    pub fn steady(&self, now: u64, span: u64) -> Option<Steady> {
        let series = Rises::longest_regular(self.settled(now).0)?;
        let (stairs, end) = (series.stairs, series.stairs.last()?.step);
        let whole = (end - stairs[0].step).max(1);
        // Within a shorter interval, one long wait before a jump would pass for a slope.
        let has_many_rises = |steps: &u64| {
            let mut within = stairs.windows(2).filter(|pair| pair[1].step + steps > end);
            within.all(|pair| (pair[1].step - pair[0].step) * 3 <= *steps)
        };
        let halves = (1..u64::BITS).map(|times| whole >> times).take_while(|&steps| steps >= span.max(1));
        let intervals = halves.filter(has_many_rises).chain([whole]);
        intervals.map(|steps| series.steady_over(end, steps)).max_by(|a, b| a.gain.total_cmp(&b.gain))
    }

    /// The latest rises at step `now`. It goes back until they cover `span` steps and are more than a jump or two.
    pub fn latest(&self, now: u64, span: u64) -> Option<Latest> {
        let stairs = self.settled(now).0;
        let (end, mut latest) = (stairs.last()?.step, Latest { rate: f64::INFINITY, period: 0 });
        stairs.windows(2).rev().zip(1..).find_map(|(pair, rises)| {
            let rate = (pair[1].level - pair[0].level) as f64 / (pair[1].step - pair[0].step).max(1) as f64;
            latest = Latest { rate: latest.rate.min(rate), period: latest.period.max(pair[1].wait) };
            (rises >= SUSPECT_RISES && end - pair[0].step >= span).then_some(latest)
        })
    }

    /// The step of the highest stair. No earlier one may be observed.
    pub fn last_rise(&self) -> Option<u64> {
        self.stairs.last().map(|stair| stair.step)
    }

    /// Rises too old or too low to be undone by another dip of the usual size, and the last step that they cover.
    fn settled(&self, now: u64) -> (&[Stair], u64) {
        let Some(top) = self.stairs.last() else { return (&[], now) };
        let patience = self.cycle_steps * CYCLE_STEPS_PERCENT / 100;
        let out_of_reach = top.level - self.cycle_height * CYCLE_HEIGHT_PERCENT / 100;
        let settled = self.stairs.partition_point(|stair| stair.step + patience <= now || stair.level <= out_of_reach);
        (&self.stairs[..settled], self.stairs.get(settled).map_or(now, |unsettled| unsettled.step))
    }

    /// The heap that this floor takes.
    pub fn heap_bytes(&self) -> usize {
        self.stairs.capacity() * size_of::<Stair>()
    }
}

/// The latest rises, as far back as they come at a regular pace.
struct Rises<'a> {
    stairs: &'a [Stair],
    rises: u64,
    longest_wait: u64,
    period: u64,
}

impl<'a> Rises<'a> {
    fn longest_regular(stairs: &'a [Stair]) -> Option<Self> {
        let end = stairs.last()?.step;
        let (mut rises, mut longest_wait, mut second_wait) = (1, 0, 0);
        let mut longest = None;
        for start in (0..stairs.len() - 1).rev() {
            let next = stairs[start + 1];
            rises += next.rises;
            second_wait = second_wait.max(next.wait.min(longest_wait));
            if next.rises > 1 && next.step - stairs[start].step >= 2 * next.wait {
                second_wait = second_wait.max(next.wait);
            }
            longest_wait = longest_wait.max(next.wait);
            // A wait that is far longer than the others came before the growth began.
            let steps = end - stairs[start].step;
            let regular = longest_wait * 100 <= steps * LONGEST_WAIT_PERCENT
                && longest_wait <= WAIT_RATIO * second_wait + QUIET_STEPS;
            if rises >= SUSPECT_RISES && regular {
                longest = Some(Self { stairs: &stairs[start..], rises, longest_wait, period: second_wait });
            }
        }
        longest
    }

    /// The level at `step`, on straight lines between the stairs.
    fn level_at(&self, step: f64) -> f64 {
        let after = self.stairs.partition_point(|stair| (stair.step as f64) < step).clamp(1, self.stairs.len() - 1);
        let (a, b) = (self.stairs[after - 1], self.stairs[after]);
        a.level as f64 + (b.level - a.level) as f64 * (step - a.step as f64) / (b.step - a.step).max(1) as f64
    }

    /// The rate in each third of the rises: the median of three slices, which a one-off jump does not move.
    fn rates(&self) -> [f64; 3] {
        let start = self.stairs[0].step as f64;
        let slice = (self.stairs[self.stairs.len() - 1].step as f64 - start) / 9.0;
        let level = |slices: f64| self.level_at(start + slice * slices);
        [0.0, 3.0, 6.0].map(|first| {
            let mut rates = [0.0, 1.0, 2.0].map(|index| (level(first + index + 1.0) - level(first + index)) / slice);
            rates.sort_by(f64::total_cmp);
            rates[1]
        })
    }

    /// What the slowest quarter of the last `steps` shows. Where the others are not far above it, their mean is truer.
    fn steady_over(&self, end: u64, steps: u64) -> Steady {
        let quarter = steps as f64 / 4.0;
        let level = |quarters: f64| self.level_at(end as f64 - quarter * quarters);
        let rates = [0.0, 1.0, 2.0, 3.0].map(|back| (level(back) - level(back + 1.0)) / quarter);
        let (least, mean) = (rates.into_iter().fold(f64::INFINITY, f64::min), rates[..3].iter().sum::<f64>() / 3.0);
        Steady { rate: if mean <= least * UNEVENNESS { mean } else { least }, gain: least * steps as f64 }
    }

    /// The rate from rise to rise, without the first third, which may hold warm-up.
    fn recent_rate(&self) -> f64 {
        let (first, last) = (self.stairs[0], self.stairs[self.stairs.len() - 1]);
        let warm = first.step + (last.step - first.step) / 3;
        let from = self.stairs[self.stairs.partition_point(|stair| stair.step <= warm) - 1];
        (last.level - from.level) as f64 / (last.step - from.step) as f64
    }
}

#[cfg(test)]
mod tests;
