//! Memory that keeps rising, and how near it is to full. The less room is left, the less evidence is asked.

use leaktop_protocol::event::Sample;

use crate::policy::rapid::{FEWEST_RISES, LEAST_RISE_DIVISOR, NOTABLE_SHARE, RECENT_RISES, THREAT_RISES};

/// Older rises are forgotten. No more than this many fit into a memory anyway.
const MOST_STAIRS: usize = 4 * LEAST_RISE_DIVISOR as usize;

/// A rise in the bytes in use, repeated over steps or over the passes of one.
#[derive(Clone, Debug, PartialEq)]
pub struct RapidGrowth {
    /// The device, or `cpu`.
    pub memory: String,
    /// Whether it is counted in passes rather than steps.
    pub per_pass: bool,
    /// The rises so far.
    pub rises: u64,
    /// The bytes of each.
    pub rate: f64,
    /// The steps or passes from one to the next.
    pub period: f64,
    /// What is left, beyond the room that a step or pass needs for a moment.
    pub room: Option<u64>,
    /// The time of a step or pass.
    pub seconds: f64,
}

impl RapidGrowth {
    /// Infinite if the room is unknown.
    pub fn rises_left(&self) -> f64 {
        self.room.map_or(f64::INFINITY, |room| room as f64 / self.rate)
    }

    pub(crate) fn gain(&self) -> f64 {
        self.rate * self.rises as f64
    }

    pub(crate) fn is_notable(&self) -> bool {
        self.rises >= FEWEST_RISES
            && self.gain() >= NOTABLE_SHARE * (self.gain() + self.room.unwrap_or(u64::MAX) as f64)
    }

    pub(crate) fn is_threat(&self) -> bool {
        self.rises >= FEWEST_RISES && self.rises_left() <= THREAT_RISES.max(self.rises as f64 / THREAT_RISES)
    }

    pub(crate) fn memory_name(&self) -> &str {
        if self.memory == "cpu" { "host" } else { &self.memory }
    }
}

/// The large rises of one device's tensors that have not been given back.
#[derive(Debug, Default)]
struct Stairs {
    /// Steps and bytes.
    stairs: Vec<(u64, u64)>,
    /// The highest level that was given back. Up to there, growth is a sawtooth that has fitted before.
    survived: u64,
    /// What the allocator has reserved, and the step in which that last rose.
    reserved: u64,
    reserved_at: u64,
}

/// Finds rapid growth from step to step.
#[derive(Debug, Default)]
pub struct RapidSeries(Vec<(String, Stairs)>);

impl RapidSeries {
    /// Gives the growth of the memory that would be full first.
    pub fn observe(&mut self, sample: &Sample) -> Option<RapidGrowth> {
        let series = sample.devices.iter().filter_map(|device| {
            let index = self.0.iter().position(|known| known.0 == device.name).unwrap_or_else(|| {
                self.0.push((device.name.clone(), Stairs::default()));
                self.0.len() - 1
            });
            let room = if device.name == "cpu" { sample.host_free } else { device.room };
            let stairs = &mut self.0[index].1;
            stairs.note_reserved(sample.step, device.reserved);
            let (rises, rate, period) = stairs.observe(sample.step, device.tensor_bytes, room.unwrap_or(0))?;
            let passing = device.peak.unwrap_or(0).saturating_sub(device.requested.unwrap_or(device.tensor_bytes));
            // Rises that need new segments cannot use the pieces that are cached.
            let needs_segments = (sample.step - stairs.reserved_at) as f64 <= RECENT_RISES as f64 * period;
            let cached = stairs.reserved.saturating_sub(device.allocated.unwrap_or(u64::MAX));
            let unusable = if needs_segments { cached.max(passing) } else { passing };
            let (room, seconds) = (room.map(|room| room.saturating_sub(unusable)), sample.ms / 1000.0);
            Some(RapidGrowth { memory: device.name.clone(), per_pass: false, rises, rate, period, room, seconds })
        });
        series.min_by(|a, b| a.rises_left().total_cmp(&b.rises_left()))
    }
}

impl Stairs {
    fn note_reserved(&mut self, step: u64, reserved: Option<u64>) {
        if std::mem::replace(&mut self.reserved, reserved.unwrap_or(0)) < self.reserved {
            self.reserved_at = step;
        }
    }

    /// Gives the rises, their size and their period, while they go on.
    fn observe(&mut self, step: u64, bytes: u64, room: u64) -> Option<(u64, f64, f64)> {
        let least = (room + bytes) / LEAST_RISE_DIVISOR;
        match self.stairs.last() {
            Some(&(_, top)) if bytes + least < top => {
                (self.survived, self.stairs) = (self.survived.max(top), vec![(step, bytes)])
            }
            Some(&(_, top)) if bytes <= top + least => {}
            _ => self.stairs.push((step, bytes)),
        }
        self.stairs.drain(..self.stairs.len().saturating_sub(MOST_STAIRS));
        let recent = &self.stairs[self.stairs.len().saturating_sub(RECENT_RISES + 1)..];
        // The least of them, so that a one-off jump makes no rate.
        let rate = recent.windows(2).map(|pair| pair[1].1 - pair[0].1).min()? as f64;
        let last = recent.last()?.0;
        // The wait before the first rise may be the whole of a healthy run.
        let timed = if recent.len() > 2 { &recent[1..] } else { recent };
        let period = (last - timed[0].0) as f64 / (timed.len() - 1) as f64;
        let goes_on = (step - last) as f64 <= 2.0 * period;
        (goes_on && bytes > self.survived).then_some((self.stairs.len() as u64 - 1, rate, period))
    }
}

#[cfg(test)]
mod tests {
    use leaktop_protocol::event::DeviceSample;

    use super::*;

    /// The first step at which a device of 1,000 bytes is under threat.
    fn threatened_at(bytes: impl Fn(u64) -> u64) -> Option<u64> {
        let mut series = RapidSeries::default();
        (1..200).take_while(|&step| bytes(step) <= 1000).find(|&step| {
            let device =
                DeviceSample { tensor_bytes: bytes(step), room: Some(1000 - bytes(step)), ..DeviceSample::default() };
            series
                .observe(&Sample { step, devices: vec![device], ..Sample::default() })
                .is_some_and(|growth| growth.is_threat())
        })
    }

    #[test]
    fn the_less_room_is_left_the_sooner_growth_is_a_threat() {
        assert_eq!(threatened_at(|step| 100 * step), Some(4));
        assert_eq!(threatened_at(|step| 40 * step), Some(17));
        assert_eq!(threatened_at(|step| 150 * (step / 10)), Some(30), "once an epoch");
    }

    #[test]
    fn warm_up_jumps_and_a_sawtooth_that_has_fitted_are_none() {
        assert_eq!(threatened_at(|step| [0, 600, 800, 950][step.min(3) as usize]), None);
        assert_eq!(threatened_at(|step| if step == 1 { 950 } else { 90 * (step % 10) }), None);
    }
}
