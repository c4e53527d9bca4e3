//! Notices that an operator has been refused memory. The program may well catch that and go on.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::shim::{self, Device};

#[derive(Default)]
pub struct OutOfMemory {
    /// The refusals of each CUDA device so far.
    counted: Mutex<BTreeMap<Device, u64>>,
    /// Whether the latest operator, on any thread, failed for want of device memory.
    is_latest: AtomicBool,
}

impl OutOfMemory {
    /// Gives the device that refused it, if that is why the operator has failed.
    pub fn operator_ended(&self, has_failed: bool) -> Option<Device> {
        // An exception cannot be read while it unwinds, but the CPU's allocator has left its errno.
        let is_host_full = has_failed && io::Error::last_os_error().kind() == io::ErrorKind::OutOfMemory;
        let device = has_failed.then(|| self.check()).flatten();
        if self.is_latest.load(Relaxed) != device.is_some() {
            self.is_latest.store(device.is_some(), Relaxed);
        }
        device.or(is_host_full.then_some(Device::HOST))
    }

    /// A device whose allocator has refused a request since the last call.
    pub fn check(&self) -> Option<Device> {
        let devices = (0..i8::MAX).map(|index| Device { kind: Device::CUDA, index });
        let failures = devices.map_while(|device| Some((device, shim::allocator(device)?.failures)));
        let is_new = |&(device, count): &(Device, u64)| self.counted.lock().insert(device, count).unwrap_or(0) < count;
        failures.filter(is_new).max().map(|(device, _)| device)
    }

    /// Whether an operator was refused device memory in this step, and none has run since.
    pub fn ended_last_operator(&self) -> bool {
        self.is_latest.load(Relaxed)
    }

    pub fn end_step(&self) {
        self.is_latest.store(false, Relaxed);
    }
}
