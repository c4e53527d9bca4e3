//! Follows the memory of the whole process: the heap, fragmentation, and when it will be full.

use std::collections::BTreeMap;

use leaktop_protocol::event::{DeviceSample, Sample};
use leaktop_protocol::finding::{Forecast, Note, NoteKind};
use leaktop_protocol::text::signed_bytes;

use super::floor::{Floor, Trend};

/// More heap per forward pass than a record of logged numbers takes.
const HOST_BYTES_PER_PASS: f64 = 640.0;
/// Heap growth below this rate is lasting only beyond this gain: small caches, such as a data loader's, fill as slowly.
const SLOW_HOST_RATE: f64 = 2000.0;
const SLOW_HOST_BYTES: f64 = 256.0 * 1024.0;
/// Caches of kernels and shapes fill ever more slowly; a leak keeps its pace.
const HOST_PERSISTENCE: f64 = 0.7;
/// Confirmed heap growth goes on for as long as it keeps this share of its rate.
const HOST_KEPT_PACE: f64 = 0.25;
/// A generous bound on the heap behind one node or tensor, apart from its storage.
const OBJECT_BYTES: i64 = 2048;
/// Memory is fragmenting when it grows this many times faster than what is in use, and this much in all.
const FRAGMENTATION_RATIO: f64 = 8.0;
const FRAGMENTATION_BYTES: f64 = 16.0 * 1024.0 * 1024.0;

#[derive(Debug, Default)]
struct DeviceFloors {
    tensors: Floor,
    reserved: Floor,
}

#[derive(Clone, Copy, Debug, Default)]
struct Reading {
    step: u64,
    bytes: i64,
}

/// The floors of the process's own figures.
#[derive(Debug, Default)]
pub struct Memory {
    rss: Floor,
    heap: Floor,
    heap_beyond_storages: Floor,
    heap_beyond_objects: Floor,
    latest_heap: Reading,
    /// The heap's last known growth, and the reading up to which it is known to have gone on.
    known_growth: Option<(Trend, Reading)>,
    /// The steps that heap growth must span, once shorter growth has turned out to be garbage.
    span_beyond_garbage: u64,
    devices: BTreeMap<String, DeviceFloors>,
    /// A running mean that favours recent steps.
    seconds_per_step: Option<f64>,
}

fn is_large(heap_rate: f64, steps: u64) -> bool {
    heap_rate >= SLOW_HOST_RATE || heap_rate * steps as f64 >= SLOW_HOST_BYTES
}

impl Memory {
    /// `program_heap` is a reading of this very step, without the monitor's own memory.
    pub fn observe(&mut self, sample: &Sample, program_heap: Option<u64>) {
        let step = sample.step;
        let mean = self.seconds_per_step.filter(|_| step > 2).unwrap_or(sample.ms / 1000.0);
        self.seconds_per_step = Some(mean + (sample.ms / 1000.0 - mean) / step.clamp(1, 64) as f64);
        if let Some(rss) = sample.rss {
            self.rss.observe(step, rss as i64);
        }
        for device in &sample.devices {
            if !self.devices.contains_key(&device.name) {
                self.devices.insert(device.name.clone(), DeviceFloors::default());
            }
            if let Some(floors) = self.devices.get_mut(&device.name) {
                floors.tensors.observe(step, device.tensor_bytes as i64);
                floors.reserved.observe(step, device.reserved.unwrap_or_default() as i64);
            }
        }
        if let Some(heap) = program_heap {
            let on_host = sample.devices.iter().find(|device| device.name == "cpu");
            let beyond_storages = heap as i64 - on_host.map_or(0, |device| device.tensor_bytes) as i64;
            self.latest_heap = Reading { step, bytes: beyond_storages };
            self.heap.observe(step, heap as i64);
            self.heap_beyond_storages.observe(step, beyond_storages);
            self.heap_beyond_objects
                .observe(step, beyond_storages - (sample.nodes + sample.tensors) as i64 * OBJECT_BYTES);
        }
    }

    /// Growth of the heap that tensors and graphs do not explain.
    pub fn host_growth(&mut self, now: u64, span: u64, passes_per_step: u64, is_confirmed: bool) -> Option<Trend> {
        self.known_growth = match self.regular_host_growth(now, span, passes_per_step) {
            Some(trend) => Some((trend, self.latest_heap)),
            None => self.known_growth.filter(|_| is_confirmed).and_then(|known| self.still_growing(known, span)),
        };
        self.known_growth.map(|(trend, _)| trend)
    }

    /// Takes the bytes that the collector has just freed. If they explain the heap's growth, that is forgotten.
    pub fn discount_garbage(&mut self, now: u64, freed: u64) {
        let Some((trend, _)) = self.known_growth else { return };
        let steps = now - trend.since;
        if !is_large(trend.rate - freed as f64 / steps as f64, steps) {
            (self.heap_beyond_storages, self.heap_beyond_objects, self.known_growth) = Default::default();
            self.span_beyond_garbage = 2 * steps;
        }
    }

    /// Readings are few and noisy, so a leak that looks irregular for a while is judged by its gain over a longer one.
    fn still_growing(&self, (trend, last): (Trend, Reading), span: u64) -> Option<(Trend, Reading)> {
        let steps = self.latest_heap.step - last.step;
        if steps < span.max((last.step - trend.since) / 8) {
            return Some((trend, last));
        }
        let rate = (self.latest_heap.bytes - last.bytes) as f64 / steps as f64;
        (rate >= trend.rate * HOST_KEPT_PACE).then_some((trend, self.latest_heap))
    }

    fn regular_host_growth(&self, now: u64, span: u64, passes_per_step: u64) -> Option<Trend> {
        // Each estimate alone can be fooled: by objects that pile up, by objects that go, by storages off the heap.
        let floors = [&self.heap_beyond_objects, &self.heap_beyond_storages, &self.heap];
        let trends: Option<Vec<_>> = floors.iter().map(|floor| floor.trend(now, span)).collect();
        let since = trends.as_ref()?.iter().map(|trend| trend.since).max()?;
        let trend = trends?.into_iter().min_by(|a, b| a.rate.total_cmp(&b.rate))?;
        let steps = now - since;
        let large = is_large(trend.rate, steps) && steps >= span.max(self.span_beyond_garbage);
        (trend.rate >= HOST_BYTES_PER_PASS * passes_per_step as f64 && trend.persistence >= HOST_PERSISTENCE)
            .then_some(Trend { lasting: trend.lasting && large, since, ..trend })
    }

    pub fn fragmentation(&self, now: u64, span: u64) -> Option<Note> {
        let outgrows = |outer: &Floor, inner: &Floor| {
            let outer = outer.trend(now, span).filter(|trend| trend.lasting)?;
            let inner = inner.trend(now, span).map_or(0.0, |trend| trend.rate);
            let large = outer.rate * (now - outer.since) as f64 >= FRAGMENTATION_BYTES;
            (large && outer.rate > inner * FRAGMENTATION_RATIO).then(|| (signed_bytes(outer.rate), signed_bytes(inner)))
        };
        let on_device = self.devices.iter().find_map(|(name, floors)| {
            let (reserved, live) = outgrows(&floors.reserved, &floors.tensors)?;
            Some(format!(
                "Reserved memory on {name} grows by {reserved} per step while its tensors grow by {live}. Fewer \
                 distinct shapes, or PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, let freed blocks be reused."
            ))
        });
        let on_host = || {
            // Under another allocator the heap is unknown, which is not the same as flat.
            let (rss, live) = outgrows(&self.rss, &self.heap).filter(|_| self.latest_heap.step > 0)?;
            Some(format!(
                "Resident memory grows by {rss} per step while the heap in use grows by {live}. Small allocations \
                 that last can split the holes that large tensors leave; mapped files also count as resident."
            ))
        };
        on_device.or_else(on_host).map(|text| Note { kind: NoteKind::Fragmentation, text })
    }

    /// Whether tensors are growing on an accelerator.
    pub fn accelerator_grows(&self, now: u64, span: u64) -> bool {
        self.devices.iter().any(|(name, floors)| name != "cpu" && floors.tensors.trend(now, span).is_some())
    }

    /// Which memory fills first, given that the findings add `leaked` bytes per step.
    pub fn forecast(&self, sample: &Sample, leaked: f64, span: u64) -> Option<Forecast> {
        let rate = |floor: &Floor| floor.trend(sample.step, span).map_or(0.0, |trend| trend.rate);
        let tensor_rate = |device: &DeviceSample| self.devices.get(&device.name).map_or(0.0, |all| rate(&all.tensors));
        let accelerators = sample.devices.iter().filter(|device| device.name != "cpu");
        let on_accelerators: f64 = accelerators.clone().map(tensor_rate).sum();
        let host_rate = rate(&self.rss).max(rate(&self.heap)).max(leaked - on_accelerators);
        let headroom = |device: &DeviceSample| {
            Some(device.total?.saturating_sub(device.used?) + device.reserved?.saturating_sub(device.allocated?))
        };
        let devices = accelerators.map(|device| (device.name.as_str(), headroom(device), tensor_rate(device)));
        let steps_left =
            |(name, free, rate): (_, Option<u64>, f64)| (rate >= 1.0).then_some((name, free? as f64 / rate));
        let candidates = devices.chain([("host", sample.host_free, host_rate)]).filter_map(steps_left);
        let (memory, steps) = candidates.min_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(Forecast { memory: memory.to_owned(), steps: steps.round(), seconds: steps * self.seconds_per_step? })
    }

    pub fn heap_bytes(&self) -> usize {
        let devices = self.devices.values().flat_map(|floors| [&floors.tensors, &floors.reserved]);
        let host = [&self.rss, &self.heap, &self.heap_beyond_storages, &self.heap_beyond_objects];
        devices.chain(host).map(Floor::heap_bytes).sum()
    }

    /// Forgets the past, so that what a fix gave back is not taken for a sawtooth.
    pub fn restart(&mut self) {
        *self = Self { seconds_per_step: self.seconds_per_step, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The steps at which the heap counts as leaking, when it is read at every fourth.
    fn leaking_steps(passes_per_step: u64, heap: impl Fn(u64) -> u64) -> Vec<u64> {
        let (mut memory, mut is_confirmed) = (Memory::default(), false);
        let is_leaking = |&step: &u64| {
            memory.observe(&Sample { step, ..Sample::default() }, Some((1 << 30) + heap(step)));
            let trend = memory.host_growth(step, 40, passes_per_step, is_confirmed);
            is_confirmed = trend.is_some_and(|trend| trend.lasting || is_confirmed);
            is_confirmed
        };
        (4..=600).step_by(4).filter(is_leaking).collect()
    }

    #[test]
    fn a_confirmed_leak_outlasts_an_uneven_stretch() {
        let steps = leaking_steps(1, |step| 2000 * if (200..230).contains(&step) { 200 } else { step });
        assert!(steps[0] <= 60);
        assert_eq!(steps, (steps[0]..=600).step_by(4).collect::<Vec<_>>());
    }

    #[test]
    fn a_heap_that_levels_off_is_cleared() {
        let steps = leaking_steps(1, |step| 2000 * step.min(200));
        assert!((200..=260).contains(steps.last().unwrap()), "{steps:?}");
    }

    #[test]
    fn slow_growth_is_a_leak_only_once_it_has_outgrown_a_small_cache() {
        assert_eq!(leaking_steps(1, |step| 800 * step.min(200)), [0_u64; 0]);
        assert!((320..=340).contains(&leaking_steps(1, |step| 800 * step)[0]));
    }

    /// Whether growth outlasts the collector, and how often that runs. A jump hides each collection from the readings.
    fn beside_garbage(leak_per_step: u64) -> (bool, u32) {
        let (mut memory, mut collected_at, mut collections) = (Memory::default(), 0, 0);
        for step in (4..=2000).step_by(4) {
            memory.observe(&Sample { step, ..Sample::default() }, Some((1 << 30) + (3000 + leak_per_step) * step));
            if memory.host_growth(step, 40, 1, false).is_some_and(|trend| trend.lasting) {
                memory.discount_garbage(step, 3000 * (step - std::mem::replace(&mut collected_at, step)));
                collections += 1;
                if memory.known_growth.is_some() {
                    return (true, collections);
                }
            }
        }
        (false, collections)
    }

    #[test]
    fn garbage_is_collected_ever_more_rarely_and_hides_no_leak() {
        assert_eq!(beside_garbage(0), (false, 5));
        assert_eq!(beside_garbage(5000), (true, 1));
        assert!(beside_garbage(1000).0);
    }

    #[test]
    fn fragmentation_needs_a_known_heap() {
        for heap in [None, Some(1 << 30)] {
            let mut memory = Memory::default();
            (1..=100)
                .for_each(|step| memory.observe(&Sample { step, rss: Some(step << 20), ..Sample::default() }, heap));
            assert_eq!(memory.fragmentation(100, 40).is_some(), heap.is_some());
        }
    }

    #[test]
    fn numbers_logged_in_each_of_many_passes_are_no_leak() {
        assert_eq!(leaking_steps(20, |step| 20 * 200 * step), [0_u64; 0]);
    }
}
