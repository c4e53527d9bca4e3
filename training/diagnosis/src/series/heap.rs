//! Follows the heap apart from the tensors' storages, and says how much of it grows steadily.

use std::collections::VecDeque;

use leaktop_protocol::event::Sample;

use super::Level;
use super::floor::{Floor, Latest, Trend};
use super::heap_readings::HeapReadings;
use crate::policy::heap::{OBJECT_BYTES, SLOPE_READINGS};
use crate::policy::trend::UNEVENNESS;

/// Growth of the heap, without its one-off jumps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HeapGrowth {
    pub trend: Trend,
    /// What has been added at an even pace.
    pub gain: f64,
    /// Its pace of late. When a leak begins beside a log, the trend keeps the log's rate and long waits for some time.
    pub latest: Latest,
}

#[derive(Clone, Copy, Debug, Default)]
struct Reading {
    step: u64,
    bytes: i64,
}

#[derive(Debug, Default)]
struct Floors {
    whole: Floor,
    beyond_storages: Floor,
    beyond_objects: Floor,
}

#[derive(Debug, Default)]
pub struct Heap {
    floors: Floors,
    readings: HeapReadings,
    latest: Reading,
    recent: VecDeque<Reading>,
    /// What grows beyond storages, whether or not tensors and nodes account for it.
    pub rate: f64,
    /// Whether that rate is a trend of the floors, and not only a slope through noisy readings.
    pub has_trend: bool,
    /// What they cannot account for.
    pub unexplained: Option<HeapGrowth>,
}

impl Heap {
    pub fn observe(&mut self, sample: &Sample, program_heap: Option<u64>) {
        let Some(whole) = program_heap.map(|heap| heap as i64) else { return };
        let on_host = sample.devices.iter().find(|device| device.name == "cpu");
        let storages = on_host.map_or(0, |host| host.tensor_bytes.saturating_sub(host.shared.unwrap_or(0))) as i64;
        let whole = whole - self.readings.excess(sample.step, whole - storages, self.rate);
        let (step, bytes) = (sample.step, whole - storages);
        // The garbage of the imports is collected once. That fall must not pass for noise, in which a slow leak would hide.
        if self.floors.beyond_storages.is_undercut_by(bytes) {
            self.restart();
        }
        self.latest = Reading { step, bytes };
        self.recent.drain(..self.recent.len().saturating_sub(SLOPE_READINGS - 1));
        self.recent.push_back(self.latest);
        self.floors.whole.observe(step, whole);
        self.floors.beyond_storages.observe(step, bytes);
        self.floors.beyond_objects.observe(step, bytes - (sample.nodes + sample.tensors) as i64 * OBJECT_BYTES);
    }

    /// Takes in the heap in use before and after a search of the program's objects.
    pub fn searched(&mut self, before: Option<u64>, after: Option<u64>) {
        self.readings.gained_in_searches += before.zip(after).map_or(0, |(before, after)| after.saturating_sub(before));
    }

    /// The latest reading, without storages.
    pub fn level(&self) -> Level {
        Level { step: self.latest.step, bytes: self.latest.bytes as f64 }
    }

    pub fn find_growth(&mut self, now: u64, span: u64) {
        let growth = |floor: &Floor| {
            let (trend, steady) = (floor.trend(now, span)?, floor.steady(now, span)?);
            // Far slower rises are only the creep between two of the growth's own.
            let latest = floor.latest(now, span).filter(|latest| latest.rate * UNEVENNESS >= steady.rate);
            let latest = latest.unwrap_or(Latest { rate: steady.rate, period: trend.period });
            Some(HeapGrowth { trend: Trend { rate: steady.rate, ..trend }, gain: steady.gain, latest })
        };
        // Each estimate alone can be fooled: by objects that pile up, by objects that go, by storages off the heap.
        let lesser = |a: HeapGrowth, b: HeapGrowth| {
            let least = if a.trend.rate <= b.trend.rate { a } else { b };
            let latest = if a.latest.rate <= b.latest.rate { a.latest } else { b.latest };
            HeapGrowth { trend: Trend { since: a.trend.since.max(b.trend.since), ..least.trend }, latest, ..least }
        };
        let Floors { whole, beyond_storages, beyond_objects } = &self.floors;
        let all = growth(whole).zip(growth(beyond_storages)).map(|(a, b)| lesser(a, b));
        self.unexplained = all.zip(growth(beyond_objects)).map(|(a, b)| lesser(a, b));
        self.has_trend = all.is_some();
        self.rate = all.map_or_else(|| self.slope(), |growth| growth.trend.rate.max(growth.latest.rate));
    }

    /// The median slope of the latest readings. It proves no growth, but measures one that is lost in their noise.
    fn slope(&self) -> f64 {
        let half = self.recent.len() / 2;
        let pairs = self.recent.iter().zip(self.recent.iter().skip(half.max(1)));
        let mut slopes: Vec<_> =
            pairs.map(|(a, b)| (b.bytes - a.bytes) as f64 / (b.step - a.step).max(1) as f64).collect();
        slopes.sort_by(f64::total_cmp);
        slopes.get(half / 2).map_or(0.0, |slope| slope.max(0.0))
    }

    /// Starts the floors anew, so that what a fix gave back is not taken for a sawtooth.
    pub fn restart(&mut self) {
        (self.floors, self.recent, self.has_trend) = Default::default();
    }

    pub fn heap_bytes(&self) -> usize {
        let Floors { whole, beyond_storages, beyond_objects } = &self.floors;
        whole.heap_bytes() + beyond_storages.heap_bytes() + beyond_objects.heap_bytes()
    }
}
