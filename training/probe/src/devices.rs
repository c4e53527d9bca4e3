//! The memory of each device: the ledger's tensors, the allocator's blocks and the driver's totals.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use leaktop_protocol::event::DeviceSample;

use crate::counters::Totals;
use crate::pools;
use crate::runtime::Runtime;
use crate::shim::{self, AllocatorFacts, Device};
use crate::system::host;
use crate::system::nvml::{Poller, Reading};

/// What seldom changes, and is not free to ask, is asked this often.
const REFRESH: Duration = Duration::from_millis(250);

/// The loss lands in so much pinned memory of our own.
const OWN_PINNED_BYTES: u64 = 64;

/// A figure, and when it was read.
#[derive(Default)]
struct Cached(Option<(Instant, Option<u64>)>);

impl Cached {
    fn get(&mut self, read: impl FnOnce() -> Option<u64>) -> Option<u64> {
        self.0.take_if(|(at, _)| at.elapsed() >= REFRESH);
        self.0.get_or_insert_with(|| (Instant::now(), read())).1
    }
}

pub struct Devices {
    runtime: Runtime,
    names: BTreeMap<Device, String>,
    limits: BTreeMap<Device, Cached>,
    pinned: Cached,
    /// The host's tensor bytes at the last sample.
    on_host: Option<u64>,
    /// What each accelerator's allocator said then.
    facts: Vec<(Device, Option<AllocatorFacts>)>,
    nvml: Option<Poller>,
}

/// What more tensors could take: new blocks, and the cache outside private pools.
fn room(facts: AllocatorFacts, free_in_pools: u64, free: Option<u64>, limit: Option<u64>) -> Option<u64> {
    let allowed = limit.map(|limit| limit.saturating_sub(facts.reserved));
    let cache = facts.reserved.saturating_sub(facts.allocated + free_in_pools);
    Some(free.into_iter().chain(allowed).min()? + cache)
}

/// The one way in which a tch program can set its memory fraction.
fn configured_fraction() -> Option<f64> {
    let settings =
        ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"].iter().find_map(|name| std::env::var(name).ok())?;
    settings.split(',').find_map(|setting| setting.trim().strip_prefix("per_process_memory_fraction:")?.parse().ok())
}

impl Devices {
    pub fn new(runtime: Runtime, use_nvml: bool) -> Self {
        let (names, limits, pinned, on_host, facts) = Default::default();
        Self { runtime, names, limits, pinned, on_host, facts, nvml: use_nvml.then(Poller::default) }
    }

    pub fn name(&mut self, device: Device) -> String {
        self.names.entry(device).or_insert_with(|| shim::device_name(device)).clone()
    }

    /// Every device that has held a tensor, the host last. `peaks` are those of the step.
    pub fn sample(&mut self, totals: &Totals, peaks: &[(Device, u64)]) -> Vec<(Device, DeviceSample)> {
        let on_host = totals.device_bytes.get(&Device::HOST).copied();
        // One whose tensors have all died within their steps has only a peak.
        let passing = peaks.iter().map(|peak| peak.0).filter(|device| !totals.device_bytes.contains_key(device));
        let accelerators = totals.device_bytes.keys().copied().chain(passing).filter(|&device| device != Device::HOST);
        let mut facts = Vec::from_iter(accelerators.map(|device| (device, shim::allocator(device))));
        facts.sort_by_key(|facts| facts.0);
        let describe = |&(device, facts)| (device, self.describe(device, facts, totals.on(device)));
        let mut samples = Vec::from_iter(facts.iter().map(describe));
        self.facts = facts;
        let on_host = on_host.or(peaks.iter().any(|peak| peak.0 == Device::HOST).then_some(0));
        let uses_cuda = samples.iter().any(|(device, _)| device.kind == Device::CUDA);
        // New tensors on the host may be pinned ones, so the figure of a moment ago will not do.
        if std::mem::replace(&mut self.on_host, on_host) != on_host {
            self.pinned = Cached::default();
        }
        let pinned =
            uses_cuda.then(|| self.pinned.get(shim::pinned_bytes)).flatten().filter(|&bytes| bytes > OWN_PINNED_BYTES);
        if on_host.is_some() || pinned.is_some() || samples.is_empty() {
            let (tensor_bytes, shared) = (on_host.unwrap_or(0), Some(totals.shared_bytes).filter(|&bytes| bytes > 0));
            let name = self.name(Device::HOST);
            samples
                .push((Device::HOST, DeviceSample { name, tensor_bytes, pinned, shared, ..DeviceSample::default() }));
        }
        for (device, sample) in &mut samples {
            sample.peak = peaks.iter().find(|peak| peak.0 == *device).map(|peak| peak.1);
        }
        samples
    }

    /// Whether the allocators stand as they did at the last sample.
    pub fn are_unchanged(&self) -> bool {
        self.facts.iter().all(|&(device, facts)| shim::allocator(device) == facts)
    }

    pub fn accelerator(&mut self, device: Device, tensor_bytes: u64) -> DeviceSample {
        self.describe(device, shim::allocator(device), tensor_bytes)
    }

    fn describe(&mut self, device: Device, facts: Option<AllocatorFacts>, tensor_bytes: u64) -> DeviceSample {
        // With caching off the allocator counts nothing, and cudaMallocAsync does not count requests.
        let facts = facts.filter(|facts| facts.reserved > 0 || tensor_bytes == 0);
        let nvml = self.nvml.as_mut().filter(|_| device.kind == Device::CUDA);
        let reading = nvml.map(|nvml| nvml.latest(device)).unwrap_or_default();
        let Reading { used, free, total, process } = reading.at(facts.map_or(0, |facts| facts.reserved));
        let limit = self.limit(device, used.zip(free).map(|(used, free)| used + free));
        DeviceSample {
            name: self.name(device),
            tensor_bytes,
            requested: facts.filter(|facts| facts.requested > 0 || facts.allocated == 0).map(|facts| facts.requested),
            allocated: facts.map(|facts| facts.allocated),
            reserved: facts.map(|facts| facts.reserved),
            used,
            total,
            process,
            room: facts.map_or(free, |facts| room(facts, pools::free_bytes(device, facts), free, limit)),
            ..DeviceSample::default()
        }
    }

    fn limit(&mut self, device: Device, size: Option<u64>) -> Option<u64> {
        let read = || match self.runtime.interpreter {
            Some(_) => self.runtime.model()?.memory_limit(device.index),
            None => Some((size? as f64 * configured_fraction()?) as u64),
        };
        (device.kind == Device::CUDA).then(|| self.limits.entry(device).or_default().get(read))?
    }

    /// How much more tensors could take there now.
    pub fn room(&mut self, device: Device) -> Option<u64> {
        if device == Device::HOST { host::host_free() } else { self.accelerator(device, 1).room }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_room_is_within_the_fraction_and_outside_private_pools() {
        let facts = AllocatorFacts { allocated: 300, reserved: 500, ..AllocatorFacts::default() };
        assert_eq!(room(facts, 0, None, None), None);
        assert_eq!(room(facts, 0, Some(1000), None), Some(1200));
        assert_eq!(room(facts, 0, Some(1000), Some(600)), Some(300));
        assert_eq!(room(facts, 150, Some(1000), Some(8000)), Some(1050));
    }
}
