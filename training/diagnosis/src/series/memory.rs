//! Follows the memory of the whole process and of its devices, and says whether it fragments.

use std::collections::BTreeMap;

use leaktop_protocol::event::Sample;
use leaktop_protocol::finding::{Note, NoteKind};
use leaktop_protocol::text::signed_bytes;

use super::Levels;
use super::floor::Floor;
use crate::policy::heap::{FRAGMENTATION_RATIO, LARGE_BYTES};

/// The time of a step is the mean of about this many.
const TIMED_STEPS: u64 = 64;
/// Batches differ in shape if the peak falls in more than 1/N of the steps.
const VARYING_PARTS: u64 = 8;

#[derive(Debug, Default)]
struct DeviceFloors {
    tensors: Floor,
    allocated: Floor,
    reserved: Floor,
}

/// The floors of the process's own figures.
#[derive(Debug, Default)]
pub struct Memory {
    rss: Floor,
    pub heap: Floor,
    /// Resident memory less the heap in use, at each reading of the heap.
    off_heap: Floor,
    pub levels: Levels,
    devices: BTreeMap<String, DeviceFloors>,
    /// A running mean that favours recent steps.
    seconds_per_step: Option<f64>,
    /// The latest step's peak over all devices, and in how many steps it has been lower than in the one before.
    peak: u64,
    falls_of_peak: u64,
}

impl Memory {
    /// `program_heap` is a reading of this very step, without the monitor's own memory.
    pub fn observe(&mut self, sample: &Sample, program_heap: Option<u64>) {
        let step = sample.step;
        let mean = self.seconds_per_step.filter(|_| step > 2).unwrap_or(sample.ms / 1000.0);
        self.seconds_per_step = Some(mean + (sample.ms / 1000.0 - mean) / step.clamp(1, TIMED_STEPS) as f64);
        self.levels = Levels {
            step,
            rss: sample.rss.unwrap_or(self.levels.rss),
            heap: program_heap.unwrap_or(self.levels.heap),
            heap_step: program_heap.map_or(self.levels.heap_step, |_| step),
            accelerators: sample.devices.iter().filter_map(|device| device.allocated).sum(),
        };
        let peak = sample.devices.iter().filter_map(|device| device.peak).sum();
        self.falls_of_peak += u64::from(peak < std::mem::replace(&mut self.peak, peak));
        if let Some(rss) = sample.rss {
            self.rss.observe(step, rss as i64);
        }
        for device in &sample.devices {
            if !self.devices.contains_key(&device.name) {
                self.devices.insert(device.name.clone(), DeviceFloors::default());
            }
            if let Some(floors) = self.devices.get_mut(&device.name) {
                floors.tensors.observe(step, device.tensor_bytes as i64);
                floors.allocated.observe(step, device.allocated.unwrap_or(device.tensor_bytes) as i64);
                floors.reserved.observe(step, device.reserved.unwrap_or_default() as i64);
            }
        }
        if let Some(heap) = program_heap {
            self.heap.observe(step, heap as i64);
            sample.rss.into_iter().for_each(|rss| self.off_heap.observe(step, rss as i64 - heap as i64));
        }
    }

    /// Whether steps keep differing in size. An evaluation now and then is not enough.
    pub fn do_peaks_vary(&self) -> bool {
        self.falls_of_peak > 2.max(self.levels.step / VARYING_PARTS)
    }

    /// The rates of resident memory and of the heap in use, if the first far outgrows the second.
    fn host_fragmentation(&self, now: u64, span: u64) -> Option<(f64, f64)> {
        // A heap that cannot be read, or is read too seldom to show a trend, is unknown and not flat.
        self.off_heap.trend(now, span)?;
        // Pinned and shared tensors are resident, and off the heap.
        self.devices.get("cpu").map_or(Some(()), |host| outgrows(&self.rss, &host.tensors, now, span).map(drop))?;
        outgrows(&self.rss, &self.heap, now, span)
    }

    pub fn fragmentation(&self, now: u64, span: u64) -> Option<Note> {
        let on_device = self.devices.iter().find_map(|(name, floors)| {
            // Workspaces are in use too, although no tensor has them.
            let (reserved, live) = outgrows(&floors.reserved, &floors.allocated, now, span)?;
            let (reserved, live) = (signed_bytes(reserved), signed_bytes(live));
            Some(format!(
                "Reserved memory on {name} grows by {reserved} per step while what is in use grows by {live}. \
                 Fewer distinct shapes, or PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, let freed blocks be reused."
            ))
        });
        let on_host = || {
            let (rss, live) = self.host_fragmentation(now, span)?;
            let (rss, live) = (signed_bytes(rss), signed_bytes(live));
            Some(format!(
                "Resident memory grows by {rss} per step while the heap in use grows by {live}. Small, long-lived \
                 allocations can fragment the space that large tensors free; mapped files also count as resident."
            ))
        };
        on_device.or_else(on_host).map(|text| Note { kind: NoteKind::Fragmentation, text, is_minor: false })
    }

    /// Whether tensors are growing on an accelerator.
    pub fn accelerator_grows(&self, now: u64, span: u64) -> bool {
        self.devices.iter().any(|(name, floors)| name != "cpu" && floors.tensors.trend(now, span).is_some())
    }

    /// What the host and the accelerators lastingly gain per step, by the figures that owe nothing to the counts.
    pub fn lasting_rate(&self, now: u64, span: u64) -> f64 {
        let rate = |floor: &Floor| floor.trend(now, span).filter(|trend| trend.lasting).map_or(0.0, |trend| trend.rate);
        let accelerators = self.devices.iter().filter(|(name, _)| *name != "cpu");
        // Resident memory also has the monitor's own, which grows with the tensors that it follows.
        let host = if self.levels.heap_step > 0 { &self.heap } else { &self.rss };
        rate(host) + accelerators.map(|(_, floors)| rate(&floors.allocated)).sum::<f64>()
    }

    /// What an accelerator's tensors gain per step.
    pub fn tensor_rate(&self, device: &str, now: u64, span: u64) -> f64 {
        self.devices.get(device).and_then(|floors| floors.tensors.trend(now, span)).map_or(0.0, |trend| trend.rate)
    }

    /// What resident memory gains per step, if that is far more than the heap in use gains.
    pub fn fragmenting_rate(&self, now: u64, span: u64) -> Option<f64> {
        self.host_fragmentation(now, span).map(|(resident, _)| resident)
    }

    pub fn seconds_per_step(&self) -> f64 {
        self.seconds_per_step.unwrap_or_default()
    }

    pub fn heap_bytes(&self) -> usize {
        let devices = self.devices.values().flat_map(|floors| [&floors.tensors, &floors.allocated, &floors.reserved]);
        let host = [&self.rss, &self.heap, &self.off_heap];
        devices.chain(host).map(Floor::heap_bytes).sum()
    }

    /// Forgets the past, so that what a fix gave back is not taken for a sawtooth.
    pub fn restart(&mut self) {
        *self = Self { seconds_per_step: self.seconds_per_step, levels: self.levels, ..Self::default() };
    }
}

/// The rates of both floors, if `outer` lastingly grows far faster than `inner`, and by enough to matter.
fn outgrows(outer: &Floor, inner: &Floor, now: u64, span: u64) -> Option<(f64, f64)> {
    let outer = outer.trend(now, span).filter(|trend| trend.lasting)?;
    let inner = inner.trend(now, span).map_or(0.0, |trend| trend.rate);
    let is_large = outer.rate * (now - outer.since) as f64 >= LARGE_BYTES;
    (is_large && outer.rate > inner * FRAGMENTATION_RATIO).then_some((outer.rate, inner))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether 100 steps that each add 1 MiB of resident memory get the note.
    fn is_fragmenting(heap_at: impl Fn(u64) -> Option<u64>) -> bool {
        let mut memory = Memory::default();
        for step in 1..=100 {
            memory.observe(&Sample { step, rss: Some((1000 + step) << 20), ..Sample::default() }, heap_at(step));
        }
        memory.fragmentation(100, 40).is_some()
    }

    #[test]
    fn fragmentation_needs_a_heap_that_is_seen_to_be_flat() {
        assert!(is_fragmenting(|step| step.is_multiple_of(4).then_some(300 << 20)));
        assert!(!is_fragmenting(|_| None));
        assert!(!is_fragmenting(|step| [2, 9, 90].contains(&step).then_some((300 + step) << 20)));
    }
}
