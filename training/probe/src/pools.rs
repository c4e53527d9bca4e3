//! The allocator's private pools, whose free blocks only a CUDA graph or a `MemPool` may use.
//!
//! The allocator's statistics do not say how much of them is in use. Only a snapshot does, which Python's agent takes.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::shim::{AllocatorFacts, Device};

/// All the private pools of one device, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pools {
    /// What they hold.
    pub reserved: u64,
    /// The part of it that is in use.
    pub allocated: u64,
}

static MEASURED: Mutex<BTreeMap<i8, Pools>> = Mutex::new(BTreeMap::new());
static HAS_SEEN_ANY: AtomicBool = AtomicBool::new(false);

/// Whether the statistics have shown a private pool, so that snapshots are worth their time.
pub fn has_seen_pools() -> bool {
    HAS_SEEN_ANY.load(Relaxed)
}

/// Takes in a snapshot's figures for every CUDA device, by its ordinal.
pub fn report_pools(pools: BTreeMap<i8, Pools>) {
    *MEASURED.lock() = pools;
}

/// The bytes that are free in a device's private pools.
pub fn free_bytes(device: Device, facts: AllocatorFacts) -> u64 {
    if facts.private_pools > 0 {
        HAS_SEEN_ANY.store(true, Relaxed);
    }
    let measured = MEASURED.lock().get(&device.index).copied().filter(|_| device.kind == Device::CUDA);
    let Pools { reserved, allocated } = measured.unwrap_or_default();
    // Older releases of torch count no pools. What a pool has gained since the snapshot is taken to be free.
    facts.private_pools.max(reserved).saturating_sub(allocated)
}
