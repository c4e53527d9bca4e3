//! Device memory as the driver sees it. NVML can be slow or hang, so only a thread of its own calls it.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use leaktop_protocol::text::bytes;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use parking_lot::Mutex;

use super::host::host_free;
use super::signals::spawn_thread;
use crate::shim;

/// Polling starts brisk, so that a short run gets figures, and slows to this.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Listing processes stalls the GPU's other users for milliseconds. So it is done this often, or when memory outside
/// the allocator has changed and this many times its own duration have passed.
const PROCESS_INTERVAL: Duration = Duration::from_secs(5);
const PROCESS_PAUSES: u32 = 200;
/// After this long without an answer, the figures are unknown again.
const PATIENCE: Duration = Duration::from_secs(5);

/// Bytes, each unknown if the driver would not say.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    pub used: Option<u64>,
    pub free: Option<u64>,
    pub total: Option<u64>,
    pub process: Option<u64>,
}

/// A reading without what the allocator had reserved at that moment. That is the part which changes quickly.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outside(Reading);

impl Outside {
    /// The figures with so much reserved.
    pub fn at(self, reserved: u64) -> Reading {
        let Reading { used, free, total, process } = self.0;
        let (used, process) = (used.map(|used| used + reserved), process.map(|process| process + reserved));
        Reading { used, free: free.map(|free| free.saturating_sub(reserved)), total, process }
    }
}

/// The latest reading of each CUDA device that has been asked for.
type Readings = Mutex<BTreeMap<shim::Device, Option<(Instant, Outside)>>>;

/// Polls for as long as it lives. Its thread is never joined, since it may hang.
#[derive(Default)]
pub struct Poller(Option<Arc<Readings>>);

impl Poller {
    /// The first call starts the thread, so call it only once CUDA is in use.
    pub fn latest(&mut self, device: shim::Device) -> Outside {
        let readings = self.0.get_or_insert_with(|| {
            let readings = Arc::new(Mutex::new(BTreeMap::from([(device, None)])));
            let shared = Arc::downgrade(&readings);
            // With no thread, the figures stay unknown.
            let _ = spawn_thread("nvml", move || poll(|| shared.upgrade()));
            readings
        });
        let latest = *readings.lock().entry(device).or_default();
        latest.filter(|(at, _)| at.elapsed() < PATIENCE).map(|(_, reading)| reading).unwrap_or_default()
    }
}

fn poll(readings: impl Fn() -> Option<Arc<Readings>>) {
    let Ok(nvml) = Nvml::init() else { return };
    let started = Instant::now();
    let mut cards = BTreeMap::new();
    while let Some(readings) = readings() {
        let devices: Vec<_> = readings.lock().keys().copied().collect();
        for device in devices {
            let find = || Some(Card { handle: find_device(&nvml, device.index)?, device, listing: None });
            if let Some(outside) = cards.entry(device).or_insert_with(find).as_mut().and_then(Card::read) {
                readings.lock().insert(device, Some((Instant::now(), outside)));
            }
        }
        drop(readings);
        thread::sleep((started.elapsed() / 8).clamp(FIRST_POLL_INTERVAL, POLL_INTERVAL));
    }
}

struct Card<'a> {
    handle: Device<'a>,
    device: shim::Device,
    listing: Option<Listing>,
}

#[derive(Clone, Copy)]
struct Listing {
    at: Instant,
    took: Duration,
    /// What all processes, and what this one, had outside the allocator.
    used: Option<u64>,
    process: Option<u64>,
}

impl Card<'_> {
    /// Gives `None` if the allocator kept changing meanwhile.
    fn read(&mut self) -> Option<Outside> {
        let (memory, reserved) = self.beside_allocator(|handle| handle.memory_info())?;
        // A device that shares the host's memory, as GB10 does, has no figures of its own.
        let shared_free = matches!(memory, Err(NvmlError::NotSupported)).then(host_free).flatten();
        let memory = memory.ok();
        let used = memory.as_ref().map(|memory| memory.used.saturating_sub(reserved));
        let is_due = |last: Listing| {
            last.at.elapsed() >= if last.used == used { PROCESS_INTERVAL } else { last.took * PROCESS_PAUSES }
        };
        let at = Instant::now();
        if self.listing.is_none_or(is_due)
            && let Some((share, reserved)) = self.beside_allocator(own_share)
        {
            let process = share.map(|share| share.saturating_sub(reserved));
            self.listing =
                Some(Listing { at, took: at.elapsed().min(PROCESS_INTERVAL / PROCESS_PAUSES), used, process });
        }
        let (free, total) = memory.map(|memory| (memory.free + reserved, memory.total)).unzip();
        let free = free.or(shared_free.map(|free| free + reserved));
        Some(Outside(Reading { used, free, total, process: self.listing.and_then(|listing| listing.process) }))
    }

    /// The driver's answer, and what the allocator had reserved both before and after it.
    fn beside_allocator<T>(&self, ask: impl Fn(&Device) -> T) -> Option<(T, u64)> {
        let reserved = || shim::allocator(self.device).map_or(0, |facts| facts.reserved);
        (0..3).find_map(|_| {
            let (before, answer) = (reserved(), ask(&self.handle));
            (before == reserved()).then_some((answer, before))
        })
    }
}

/// In a container the driver may list other pids. This process is on the device, so if only one is listed, that is it.
fn own_share(device: &Device) -> Option<u64> {
    let processes = device.running_compute_processes().ok()?;
    let own = processes.iter().find(|process| process.pid == std::process::id() || processes.len() == 1)?;
    match own.used_gpu_memory {
        UsedGpuMemory::Used(bytes @ 1..) => Some(bytes),
        _ => None,
    }
}

/// CUDA and NVML number devices differently, so only the UUID matches them.
fn find_device(nvml: &Nvml, ordinal: i8) -> Option<Device<'_>> {
    let (mut device, mut uuid) = (0, [0_u8; 16]);
    // SAFETY: libtorch has already loaded and initialised the driver, and these are its functions' types.
    let found = unsafe {
        let driver = libloading::Library::new("libcuda.so.1").ok()?;
        let get = driver.get::<unsafe extern "C" fn(&mut c_int, c_int) -> c_int>(b"cuDeviceGet").ok()?;
        let get_uuid = driver.get::<unsafe extern "C" fn(&mut [u8; 16], c_int) -> c_int>(b"cuDeviceGetUuid_v2").ok()?;
        get(&mut device, ordinal.into()) == 0 && get_uuid(&mut uuid, device) == 0
    };
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    let uuid = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
    ["GPU", "MIG"].iter().filter(|_| found).find_map(|kind| nvml.device_by_uuid(format!("{kind}-{uuid}")).ok())
}

/// A line per device that NVML knows, or why it cannot be asked.
pub fn describe_gpus() -> Result<Vec<String>, String> {
    let (answer, answered) = flume::bounded(1);
    let ask = move || {
        let describe =
            |nvml: Nvml| (0..nvml.device_count()?).map(|index| describe(&nvml.device_by_index(index)?)).collect();
        answer.send(Nvml::init().and_then(describe).map_err(|error| reason(&error)))
    };
    thread::Builder::new().spawn(ask).map_err(|error| error.to_string())?;
    answered.recv_timeout(PATIENCE).unwrap_or_else(|_| Err("NVML does not answer; the driver may be stuck".to_owned()))
}

fn describe(device: &Device) -> Result<String, NvmlError> {
    let memory = match device.memory_info() {
        Ok(memory) => format!("{} of {} used", bytes(memory.used), bytes(memory.total)),
        Err(error) => format!("used and total memory unknown ({})", reason(&error)),
    };
    let shares = match device.running_compute_processes() {
        Ok(_) => String::new(),
        Err(error) => format!(", a process's share unknown ({})", reason(&error)),
    };
    Ok(format!("{}, {memory}{shares}", device.name()?))
}

fn reason(error: &NvmlError) -> String {
    match error {
        NvmlError::LibloadingError(_) => "libnvidia-ml.so.1 was not found, so no NVIDIA driver is installed".to_owned(),
        NvmlError::DriverNotLoaded => "the NVIDIA driver is installed but not loaded".to_owned(),
        NvmlError::LibRmVersionMismatch => "the NVIDIA driver was updated and needs a reboot".to_owned(),
        NvmlError::NotSupported => "this device does not support the query".to_owned(),
        error => error.to_string(),
    }
}
