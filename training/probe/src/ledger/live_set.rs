//! The live objects of one kind, swept at a cost that does not grow with their number.
//!
//! Recent objects, which are the ones that die, are checked on every step. So are old ones, up to a
//! budget; beyond it they take turns, and a spot check catches any death on a large scale at once.

use std::collections::VecDeque;
use std::collections::hash_map::Entry as MapEntry;

use leaktop_protocol::site::SiteId;
use rustc_hash::FxHashMap;

use crate::shim::{Backing, Device, Id, StorageSize, Weak};

/// Objects stay recent for at least this many steps, and at most twice as many.
const RECENT_STEPS: u64 = 4;
/// Old objects checked in turn per step, while none dies and while some do, and spot checks among the rest.
const CALM_PER_STEP: usize = 128;
const EAGER_PER_STEP: usize = 2048;
const SPOT_CHECKS: usize = 32;
/// Up to this many old objects, all are checked on every step.
const ALWAYS_EXACT: usize = 8192;
/// Temporaries die young, so a sweep of only this many of the newest objects finds most of the dead.
const NEWEST: usize = 128;

/// Where and when an object was made.
#[derive(Clone, Copy)]
pub struct Birth {
    pub site: SiteId,
    /// The low bits of the step, to keep entries small, and two flags.
    step: u32,
}

impl Birth {
    const HAS_RUN: u32 = 1 << 31;
    const IS_UNTRACED: u32 = 1 << 30;
    const STEP: u32 = Self::IS_UNTRACED - 1;

    pub fn new(site: SiteId, step: u64) -> Self {
        Self { site, step: step as u32 & Self::STEP }
    }

    /// That of a node which was made untraced, and has only been found at this site and step.
    pub fn untraced(self) -> Self {
        Self { step: self.step | Self::IS_UNTRACED, ..self }
    }

    pub fn is_untraced(self) -> bool {
        self.step & Self::IS_UNTRACED != 0
    }

    /// Of a node: whether backward has run it.
    pub fn has_run(self) -> bool {
        self.step & Self::HAS_RUN != 0
    }

    pub fn age(self, now: u64) -> u64 {
        ((now as u32).wrapping_sub(self.step) & Self::STEP).into()
    }
}

/// What an object adds to the counts: 1 or 0, or the bytes of a storage on a device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Amount(u64);

impl Amount {
    pub const NONE: Self = Self(0);
    pub const ONE: Self = Self(1);
    const SIZE_BITS: u32 = 47;
    const SHARED: u64 = 1 << 47;
    const DEVICE_SHIFT: u32 = 48;

    pub fn of_storage(StorageSize { bytes, device, backing }: StorageSize) -> Self {
        let (device, shared) = (device.or_host(), if backing == Backing::Shared { Self::SHARED } else { 0 });
        let device = u16::from_le_bytes([device.kind as u8, device.index as u8]);
        Self(bytes.min((1 << Self::SIZE_BITS) - 1) | shared | u64::from(device) << Self::DEVICE_SHIFT)
    }

    pub fn size(self) -> u64 {
        self.0 & ((1 << Self::SIZE_BITS) - 1)
    }

    pub fn shared_size(self) -> u64 {
        if self.0 & Self::SHARED == 0 { 0 } else { self.size() }
    }

    pub fn device(self) -> Device {
        let [kind, index] = ((self.0 >> Self::DEVICE_SHIFT) as u16).to_le_bytes();
        Device { kind: kind as i8, index: index as i8 }
    }
}

pub struct Entry<const KIND: u8> {
    pub weak: Weak<KIND>,
    pub amount: Amount,
}

/// An object whose amount has changed, or that has died.
pub struct Change {
    pub id: Id,
    pub site: SiteId,
    pub before: Amount,
    pub after: Option<Amount>,
}

/// How much of a set to check.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sweep {
    Newest,
    Routine,
    Everything,
}

#[derive(Default)]
pub struct LiveSet<const KIND: u8> {
    births: FxHashMap<Id, Birth>,
    recent: Vec<Entry<KIND>>,
    old: VecDeque<Entry<KIND>>,
    /// The checks to go until every old object has had two turns since one died.
    eager_checks: usize,
    /// References to the dead, to be dropped where destructors may run.
    dead: Vec<Weak<KIND>>,
}

impl<const KIND: u8> LiveSet<KIND> {
    pub fn birth(&self, id: Id) -> Option<Birth> {
        self.births.get(&id).copied()
    }

    /// Gives whether the object is new to the set.
    pub fn add(&mut self, weak: &Weak<KIND>, birth: Birth, amount: Amount) -> bool {
        let MapEntry::Vacant(slot) = self.births.entry(weak.id()) else { return false };
        slot.insert(birth);
        self.recent.push(Entry { weak: weak.clone(), amount });
        true
    }

    /// Takes note that backward has run a node. Gives its birth, if it is in the set.
    pub fn mark_run(&mut self, id: Id) -> Option<Birth> {
        let birth = self.births.get_mut(&id)?;
        birth.step |= Birth::HAS_RUN;
        Some(*birth)
    }

    /// The entries that were born in the step `now`, the newest first.
    pub fn born_in(&self, now: u64) -> impl Iterator<Item = (&Entry<KIND>, SiteId)> {
        self.recent.iter().rev().map_while(move |entry| {
            self.birth(entry.weak.id()).filter(|birth| birth.age(now) == 0).map(|birth| (entry, birth.site))
        })
    }

    /// About how many objects a routine sweep checks.
    pub fn routine_checks(&self) -> usize {
        self.recent.len() + self.old.len().min(ALWAYS_EXACT)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry<KIND>> {
        self.old.iter().chain(&self.recent)
    }

    pub fn len(&self) -> usize {
        self.births.len()
    }

    /// The entries born in the latest steps, at most `most` of them.
    pub fn newest(&self, most: usize, now: u64) -> Vec<(&Entry<KIND>, Birth)> {
        let mut oldest = u64::MAX;
        if self.len() > most {
            let mut ages: Vec<_> = self.births.values().map(|birth| birth.age(now)).collect();
            oldest = *ages.select_nth_unstable(most).1;
        }
        let born =
            self.recent.iter().rev().chain(self.old.iter().rev()).map(|entry| (entry, self.births[&entry.weak.id()]));
        let mut newest: Vec<_> = born.filter(|(_, birth)| birth.age(now) <= oldest).take(most).collect();
        newest.reverse();
        newest
    }

    /// Asks `measure` for each due object's amount, which is `None` for the dead, and tells `changed` of differences.
    pub fn sweep(
        &mut self,
        now: u64,
        extent: Sweep,
        measure: impl Fn(&Entry<KIND>) -> Option<Amount>,
        mut changed: impl FnMut(Change),
    ) {
        let Self { births, recent, old, eager_checks, dead } = self;
        let mut survives = |entry: &mut Entry<KIND>| {
            let (id, after) = (entry.weak.id(), measure(entry));
            if after != Some(entry.amount) {
                let birth = if after.is_some() { births.get(&id).copied() } else { births.remove(&id) };
                changed(Change { id, site: birth.map_or(0, |birth| birth.site), before: entry.amount, after });
                entry.amount = after.unwrap_or(Amount::NONE);
            }
            after.is_some()
        };
        let first = if extent == Sweep::Newest { recent.len().saturating_sub(NEWEST) } else { 0 };
        dead.extend(recent.extract_if(first.., |entry| !survives(entry)).map(|entry| entry.weak));
        if extent == Sweep::Newest {
            return;
        }

        let stride = old.len() / SPOT_CHECKS + 1;
        let mut spots = old.iter().skip(now as usize % stride).step_by(stride);
        let is_whole =
            extent == Sweep::Everything || old.len() <= ALWAYS_EXACT || spots.any(|entry| measure(entry).is_none());
        let budget = if *eager_checks > 0 { EAGER_PER_STEP } else { CALM_PER_STEP };
        *eager_checks = eager_checks.saturating_sub(budget);
        for _ in 0..if is_whole { old.len() } else { budget } {
            let Some(mut entry) = old.pop_front() else { break };
            if survives(&mut entry) {
                old.push_back(entry);
            } else {
                dead.push(entry.weak);
                *eager_checks = 2 * old.len();
            }
        }

        if now.is_multiple_of(RECENT_STEPS) {
            let grown = recent.partition_point(|entry| births[&entry.weak.id()].age(now) >= RECENT_STEPS);
            old.extend(recent.drain(..grown));
        }
    }

    /// Drops the references to the dead, which can run destructors.
    pub fn drop_dead(&mut self) {
        self.dead.clear();
        // After a large death, the monitor must not be what keeps the memory.
        if self.births.capacity() > ALWAYS_EXACT.max(self.births.len() * 8) {
            self.births.shrink_to_fit();
            self.old.shrink_to_fit();
            self.recent.shrink_to_fit();
        }
        self.dead.shrink_to(ALWAYS_EXACT);
    }

    pub fn heap_bytes(&self) -> usize {
        self.births.capacity() * 8 / 7 * (size_of::<(Id, Birth)>() + 1)
            + (self.recent.capacity() + self.old.capacity()) * size_of::<Entry<KIND>>()
            + self.dead.capacity() * size_of::<Weak<KIND>>()
    }
}
