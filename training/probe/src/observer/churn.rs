//! Decides when to let go of dead objects within a step, by how much host memory operators have allocated.
//!
//! A weak reference keeps a dead object's shell allocated. A shell that lies next to the block of a freed tensor keeps
//! malloc from merging that block with its neighbours, and an aligned request of the same size no longer fits in it. A
//! loop that keeps nothing would then take fresh memory in every pass. Sweeps are paid for in allocated bytes, so they
//! cost little beside filling those bytes, and a job on an accelerator has none.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A sweep is due for every so many bytes. A large tensor pays for several, since it dies some operators later.
const BYTES_PER_SWEEP: u64 = 1 << 20;
/// How many objects one sweep may check, on average.
pub const CHECKS_PER_SWEEP: usize = 1024;

#[derive(Default)]
pub struct Churn {
    unspent_bytes: AtomicU64,
}

impl Churn {
    pub fn allocated(&self, bytes: u64) {
        self.unspent_bytes.fetch_add(bytes, Relaxed);
    }

    /// Gives whether a sweep is due, and pays for it.
    pub fn take_sweep(&self) -> bool {
        self.unspent_bytes.fetch_update(Relaxed, Relaxed, |bytes| bytes.checked_sub(BYTES_PER_SWEEP)).is_ok()
    }
}
