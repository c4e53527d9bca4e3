//! The memory of each device: the ledger's tensors, the allocator's blocks and the driver's totals.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use leaktop_protocol::event::DeviceSample;
use leaktop_protocol::site::SiteId;
use parking_lot::Mutex;

use crate::shim::{self, AllocatorFacts, Device};
use crate::system::nvml::{Poller, Reading};

pub struct Devices {
    names: BTreeMap<Device, String>,
    nvml: Option<Poller>,
}

impl Devices {
    pub fn new(use_nvml: bool) -> Self {
        Self { names: BTreeMap::new(), nvml: use_nvml.then(Poller::default) }
    }

    pub fn sample(&mut self, tensor_bytes: &BTreeMap<Device, u64>) -> Vec<DeviceSample> {
        let accelerators = tensor_bytes.iter().filter(|(device, _)| device.kind != Device::CPU);
        let mut samples: Vec<_> = accelerators.map(|(&device, &bytes)| self.accelerator(device, bytes)).collect();
        let on_host = tensor_bytes.iter().filter(|(device, _)| device.kind == Device::CPU).map(|(_, bytes)| bytes);
        if on_host.clone().next().is_some() || samples.is_empty() {
            samples.push(DeviceSample {
                name: "cpu".to_owned(),
                tensor_bytes: on_host.sum(),
                ..DeviceSample::default()
            });
        }
        samples
    }

    fn accelerator(&mut self, device: Device, tensor_bytes: u64) -> DeviceSample {
        // With caching off the allocator counts nothing, and cudaMallocAsync does not count requests.
        let facts = shim::allocator(device).filter(|facts| facts.reserved > 0 || tensor_bytes == 0);
        let nvml = self.nvml.as_mut().filter(|_| device.kind == Device::CUDA);
        let Reading { used, total, process } = nvml.map(|nvml| nvml.latest(device.index)).unwrap_or_default();
        DeviceSample {
            name: self.names.entry(device).or_insert_with(|| shim::device_name(device)).clone(),
            tensor_bytes,
            requested: facts.filter(|facts| facts.requested > 0 || facts.allocated == 0).map(|facts| facts.requested),
            allocated: facts.map(|facts| facts.allocated),
            reserved: facts.map(|facts| facts.reserved),
            used,
            total,
            process,
            ..DeviceSample::default()
        }
    }
}

/// The allocator at the moment when it gave up, before unwinding frees the step's tensors.
#[derive(Clone, Copy)]
pub struct Failure {
    pub device: Device,
    pub facts: AllocatorFacts,
    pub site: Option<SiteId>,
}

#[derive(Default)]
struct Failures {
    counted: BTreeMap<Device, u64>,
    latest: Option<Failure>,
}

/// Notices that a CUDA device has refused memory. The program may well catch that and go on.
#[derive(Default)]
pub struct OutOfMemory {
    failures: Mutex<Failures>,
    /// Whether the latest operator, on any thread, failed for want of device memory.
    is_latest: AtomicBool,
}

impl OutOfMemory {
    /// `failed_at` is the operator's site if it has thrown.
    pub fn operator_ended(&self, failed_at: Option<SiteId>) {
        let is_refused = failed_at.is_some() && self.check(failed_at);
        if self.is_latest.load(Relaxed) != is_refused {
            self.is_latest.store(is_refused, Relaxed);
        }
    }

    /// Call it when something has failed. Gives whether an allocator has refused a request since the last call.
    pub fn check(&self, site: Option<SiteId>) -> bool {
        let devices = (0..i8::MAX).map(|index| Device { kind: Device::CUDA, index });
        let mut is_new = false;
        for (device, facts) in devices.map_while(|device| Some((device, shim::allocator(device)?))) {
            let mut failures = self.failures.lock();
            if failures.counted.insert(device, facts.failures).unwrap_or_default() < facts.failures {
                (failures.latest, is_new) = (Some(Failure { device, facts, site }), true);
            }
        }
        is_new
    }

    /// Whether an operator was refused memory in this step, and none has run since.
    pub fn ended_last_operator(&self) -> bool {
        self.is_latest.load(Relaxed) && self.failures.lock().latest.is_some()
    }

    /// The latest failure since the last call.
    pub fn take(&self) -> Option<Failure> {
        self.failures.lock().latest.take()
    }
}
