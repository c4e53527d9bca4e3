//! Watches over a step that light mode does not trace, and has the rest of it traced if it turns out unusual.
//!
//! A host can queue enough work to fill a device within a millisecond, so no other thread could do this in time.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::meter::Meter;
use crate::shim;
use crate::system::host;

/// A step is long at this many ticks, and at twice as many as any before it. Its passes may be steps themselves.
const FEWEST_LONG_TICKS: u64 = 256;
/// Resident memory takes a system call to read, and cannot rise by much in this time.
const RESIDENT_EVERY: Duration = Duration::from_millis(10);
/// It is unusual once it is above the highest so far by 1/N of the room.
const RESIDENT_PARTS: u64 = 16;

struct Resident {
    read_at: Instant,
    highest: u64,
    room: u64,
}

pub struct Ticks {
    is_tracing: AtomicBool,
    /// Whether ticks are paused. It is held while they, or tracing, are switched.
    is_paused: Mutex<bool>,
    in_step: AtomicU64,
    long_step: AtomicU64,
    resident: Mutex<Resident>,
}

impl Default for Ticks {
    fn default() -> Self {
        Self {
            is_tracing: AtomicBool::new(true),
            is_paused: Mutex::new(false),
            in_step: AtomicU64::new(0),
            long_step: AtomicU64::new(FEWEST_LONG_TICKS),
            resident: Mutex::new(Resident { read_at: Instant::now(), highest: 0, room: u64::MAX }),
        }
    }
}

impl Ticks {
    pub fn is_tracing(&self) -> bool {
        self.is_tracing.load(Relaxed)
    }

    pub fn set_tracing(&self, on: bool) {
        let _switch = self.is_paused.lock();
        if self.is_tracing.swap(on, Relaxed) != on {
            shim::set_tracing(on);
        }
    }

    /// They are paused for backward, where libtorch draws the next tick anew around every node.
    pub fn pause(&self, paused: bool) {
        let mut is_paused = self.is_paused.lock();
        if std::mem::replace(&mut *is_paused, paused) != paused {
            shim::pause_ticks(paused);
        }
    }

    pub fn tick(&self, meter: &Meter) {
        let is_long = self.in_step.fetch_add(1, Relaxed) >= self.long_step.load(Relaxed);
        if is_long || meter.is_above_usual() || self.is_resident_unusual() {
            self.set_tracing(true);
        }
    }

    fn is_resident_unusual(&self) -> bool {
        let Some(mut resident) = self.resident.try_lock().filter(|last| last.read_at.elapsed() >= RESIDENT_EVERY)
        else {
            return false;
        };
        resident.read_at = Instant::now();
        let now = host::rss().unwrap_or(0);
        let is_unusual = now > resident.highest.saturating_add(resident.room / RESIDENT_PARTS);
        resident.highest = if is_unusual { now } else { resident.highest };
        is_unusual
    }

    /// Takes in the end of a step, with the host's figures then.
    pub fn end_step(&self, at: Instant, rss: Option<u64>, room: Option<u64>) {
        self.pause(false);
        self.long_step.fetch_max(2 * self.in_step.swap(0, Relaxed), Relaxed);
        let mut resident = self.resident.lock();
        *resident =
            Resident { read_at: at, highest: resident.highest.max(rss.unwrap_or(0)), room: room.unwrap_or(u64::MAX) };
    }
}
