//! Follows the bytes in use on every device through a step, and reads them only when they could be at a new peak.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

pub use super::level::Moment;
use super::level::{Level, Source};
use super::storages::Storages;
use crate::counters::{self, Totals};
use crate::shim::{self, AllocatorFacts, Device, StorageSize, WeakStorage};

/// In the first steps every operator is followed by a reading, so that scratch space is laid at the right one's door.
const THOROUGH_STEPS: u64 = 3;
/// A bound that is above the peak by 1/N is checked whatever that costs.
const JUMP: u64 = 8;

/// How one device stands.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub device: Device,
    pub now: u64,
    pub step_peak: u64,
    pub record: (u64, Moment),
    pub candidate: (u64, Moment),
}

#[derive(Default)]
pub struct Meter {
    levels: Mutex<Vec<Level>>,
    /// A fix acts between passes, so every pile is looked at.
    pub looks_at_usual_piles: AtomicBool,
}

type Levels<'a> = MutexGuard<'a, Vec<Level>>;

fn usage(level: &Level) -> Usage {
    let Level { device, now, step_peak, record, candidate, .. } = *level;
    Usage { device, now, step_peak, record, candidate }
}

/// The busiest accelerator, else the host.
fn busiest(levels: &[Level]) -> Option<&Level> {
    levels.iter().max_by_key(|level| (level.device != Device::HOST, level.record.0))
}

/// The place of a device's level. `is_late` says that its allocator's peak so far is from before the watch.
fn find(levels: &mut Levels, device: Device, is_late: bool) -> usize {
    let position = |levels: &Levels| levels.iter().position(|level| level.device == device);
    position(levels).unwrap_or_else(|| {
        // With caching off, or under cudaMallocAsync, the allocator counts no requests.
        let facts = MutexGuard::unlocked(levels, || shim::allocator(device)).filter(|facts| facts.requested > 0);
        let source = facts.map_or(Source::Storages(Storages::default()), |facts| Source::Allocator {
            last_peak: if is_late { facts.peak } else { 0 },
        });
        position(levels).unwrap_or_else(|| {
            levels.push(Level::new(device, source));
            levels.len() - 1
        })
    })
}

/// No lock of ours is held while the allocator's is awaited, or a reference dropped.
fn read(levels: &mut Levels, index: usize, moment: Moment, is_exact: bool) {
    let level = &mut levels[index];
    let (device, ceiling, outline) = (level.device, level.ceiling(), level.outline);
    if let Source::Storages(storages) = &mut level.source {
        let untraced = counters::book().untraced_bytes(device);
        let (mut dropped, is_jump) = (Vec::new(), storages.bytes + untraced > ceiling + ceiling / JUMP);
        if storages.prune(if is_exact { 0 } else { outline.saturating_sub(untraced) }, is_jump, &mut dropped) {
            let bytes = storages.bytes + untraced;
            level.take_reading(bytes, moment);
        }
        if !dropped.is_empty() {
            MutexGuard::unlocked(levels, || drop(dropped));
        }
    } else if let Some(facts) = MutexGuard::unlocked(levels, || shim::allocator(device)) {
        let new_peak = levels[index].take_facts(facts, moment);
        counters::book().note_reading(device, facts.requested, new_peak);
    }
}

impl Meter {
    /// Takes in a storage that an operator has made. Gives the bytes that are new, and whether a reading is due.
    pub fn add(&self, storage: &WeakStorage, size: StorageSize, step: u64, is_late: bool) -> (u64, bool) {
        let mut levels = self.levels.lock();
        let index = find(&mut levels, size.device.or_host(), is_late);
        let level = &mut levels[index];
        let added = match &mut level.source {
            Source::Storages(storages) => storages.add(storage, size.bytes),
            Source::Allocator { .. } => size.bytes,
        };
        level.bound += added;
        (added, level.bound > level.ceiling() || step <= THOROUGH_STEPS)
    }

    /// Lets go of the dead storages among the newest, and among all if `is_whole`.
    pub fn release_dead(&self, is_whole: bool) {
        let mut dropped = Vec::new();
        for level in self.levels.lock().iter_mut() {
            if let Source::Storages(storages) = &mut level.source {
                storages.prune(0, is_whole, &mut dropped);
            }
        }
    }

    /// Reads the devices that are due. Gives whether a census would show something new.
    pub fn read_due(&self, moment: Moment) -> bool {
        let mut levels = self.levels.lock();
        for index in 0..levels.len() {
            if levels[index].bound > levels[index].ceiling() || moment.step <= THOROUGH_STEPS {
                read(&mut levels, index, moment, false);
            }
        }
        busiest(&levels).is_some_and(Level::wants_census)
    }

    /// Reads every device. Gives whether a census would show something new.
    pub fn read_all(&self, moment: Moment) -> bool {
        let mut levels = self.levels.lock();
        (0..levels.len()).for_each(|index| read(&mut levels, index, moment, true));
        busiest(&levels).is_some_and(Level::wants_census)
    }

    /// Takes in the start of a pass. Gives whether memory has piled up since the last time that it said so.
    pub fn has_piled_up(&self, moment: Moment) -> bool {
        let (mut levels, even_if_usual) = (self.levels.lock(), self.looks_at_usual_piles.load(Relaxed));
        let mut has_piled_up = false;
        for index in 0..levels.len() {
            if levels[index].may_have_piled_up(even_if_usual) {
                read(&mut levels, index, moment, true);
                has_piled_up |= levels[index].has_piled_up(even_if_usual);
            }
        }
        has_piled_up
    }

    /// Ends a step that was not traced, on a device whose tensors now have `bytes`. `estimate` is given the device's
    /// record, and gives about the step's peak. Gives that peak, which is exact if an allocator has seen a new one.
    pub fn pass_over_step(
        &self,
        (device, bytes, facts): (Device, u64, Option<AllocatorFacts>),
        moment: Moment,
        estimate: impl FnOnce(u64) -> u64,
    ) -> u64 {
        let mut levels = self.levels.lock();
        let index = find(&mut levels, device, false);
        let level = &mut levels[index];
        let facts = facts.filter(|_| matches!(level.source, Source::Allocator { .. }));
        let peak = estimate(level.record.0);
        // What the last step left is in this step's estimate, and the ledger's idea of it is out of date.
        level.step_peak = 0;
        facts.into_iter().for_each(|facts| _ = level.take_facts(facts, moment));
        level.pass_over_step(facts.map_or(bytes, |facts| facts.requested), peak, moment)
    }

    pub fn all(&self) -> Vec<Usage> {
        self.levels.lock().iter().map(usage).collect()
    }

    pub fn busiest(&self) -> Option<Usage> {
        busiest(&self.levels.lock()).map(usage)
    }

    fn with_level(&self, device: Device, work: impl FnOnce(&mut Level)) {
        if let Some(level) = self.levels.lock().iter_mut().find(|level| level.device == device) {
            work(level);
        }
    }

    /// Has another census taken when this device is as full again.
    pub fn ask_for_census(&self, device: Device) {
        self.with_level(device, Level::ask_for_census);
    }

    /// A census has found `bytes` in storages, which is more exact than a count that takes old ones to last. Of those,
    /// `untraced` were made untraced. Gives what the census is then of.
    pub fn census_taken(
        &self,
        device: Device,
        (bytes, untraced): (u64, u64),
        earlier_record: (u64, Moment),
    ) -> (u64, Moment) {
        let mut record = earlier_record;
        self.with_level(device, |level| {
            if let Source::Storages(storages) = &mut level.source {
                let moment = level.candidate.1;
                (storages.bytes, level.record) = (bytes - untraced, earlier_record);
                level.step_peak = level.step_peak.min(bytes.max(earlier_record.0));
                level.outline = level.outline.min(level.step_peak);
                level.take_reading(bytes, moment);
            }
            (level.counted, record) = (level.candidate.0.max(earlier_record.0), level.candidate);
        });
        record
    }

    /// What was left of the busiest device when that was last asked.
    pub fn room(&self) -> Option<u64> {
        busiest(&self.levels.lock())?.room
    }

    pub fn set_room(&self, device: Device, room: Option<u64>) {
        self.with_level(device, |level| level.room = room);
    }

    /// Takes in what the ledger counts after a sweep. Gives whether a census would show something new.
    pub fn settle(&self, ledger: &Totals, moment: Moment, is_late: bool) -> bool {
        let (mut dropped, mut levels) = (Vec::new(), self.levels.lock());
        for (&device, &bytes) in &ledger.device_bytes {
            let index = find(&mut levels, device, is_late);
            if let Source::Storages(storages) = &mut levels[index].source {
                storages.end_step(bytes, &mut dropped);
                let untraced = counters::book().untraced_bytes(device);
                levels[index].take_reading(bytes + untraced, moment);
            } else {
                read(&mut levels, index, moment, true);
            }
        }
        busiest(&levels).is_some_and(Level::wants_census)
    }

    /// Gives each device's peak, and starts the next step.
    pub fn end_step(&self) -> Vec<(Device, u64)> {
        self.levels.lock().iter_mut().map(|level| (level.device, level.end_step())).collect()
    }

    pub fn release(&self) {
        let mut dropped = Vec::new();
        for level in self.levels.lock().iter_mut() {
            if let Source::Storages(storages) = &mut level.source {
                dropped.push(std::mem::take(storages));
            }
        }
    }

    pub fn heap_bytes(&self) -> usize {
        let bytes =
            |level: &Level| if let Source::Storages(storages) = &level.source { storages.heap_bytes() } else { 0 };
        self.levels.lock().iter().map(bytes).sum()
    }
}
