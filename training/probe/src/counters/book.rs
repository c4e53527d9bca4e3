//! The objects whose births have been counted, and their running totals.
//!
//! Most objects die in the step of their birth, so those of this step are in a small table of their own. Of the older
//! ones only the exceptions are listed, so that a million leaked nodes take no room here.

use std::thread::{self, ThreadId};

use leaktop_protocol::event::Counts;
use leaktop_protocol::peak::Role;
use rustc_hash::{FxHashMap, FxHashSet};

use super::envelope::Envelope;
use super::journal::{Activity, Cue, Journal, Stamp};
use super::totals::Totals;
use crate::ledger::Amount;
use crate::shim::{self, Device, Kind, StorageSize};

/// A table may keep room for this many objects, however few it has.
const SMALL_TABLE: usize = 1024;

struct Newborn {
    kind: Kind,
    /// Of a storage.
    amount: Amount,
    stamp: Stamp,
    is_untraced: bool,
}

struct Bytes {
    device: Device,
    all: u64,
    untraced: u64,
    /// In this step.
    peak: u64,
}

/// How things stand at the end of a step.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    pub all: Totals,
    /// Those that were born while nothing was traced, and that the ledger has not taken in since.
    pub untraced: Totals,
    pub peaks: Vec<(Device, u64)>,
}

#[derive(Default)]
pub struct Book {
    /// Whether operators go untraced at this moment.
    pub is_untraced: bool,
    /// While a thread checks the counters, what it has made and not freed. Other threads may be training meanwhile.
    pub own_counts: Option<(ThreadId, Counts)>,
    newborn: FxHashMap<usize, Newborn>,
    births: usize,
    /// The older storages.
    storages: FxHashMap<usize, (Amount, Stamp)>,
    /// The older tensors that the program never got, which are in no count.
    inner: FxHashSet<usize>,
    /// The older objects that are in `untraced`.
    older_untraced: FxHashSet<usize>,
    /// These have the bytes of the newborn too, but not their number.
    all: Counts,
    untraced: Counts,
    devices: Vec<Bytes>,
    shared: u64,
    shared_untraced: u64,
    envelope: Envelope,
    pub journal: Journal,
}

impl Book {
    /// A new watch knows nothing of the steps of an earlier one.
    pub fn restart(&mut self) {
        (self.is_untraced, self.untraced, self.shared_untraced, self.older_untraced, self.envelope) =
            Default::default();
        self.journal.begin_step();
        self.newborn.values_mut().for_each(|newborn| newborn.is_untraced = false);
        self.devices.iter_mut().for_each(|bytes| (bytes.untraced, bytes.peak) = (0, bytes.all));
    }

    /// Gives whether the step should be traced from here on.
    pub fn born(&mut self, kind: Kind, object: usize, size: StorageSize) -> bool {
        let (amount, is_untraced) = (Amount::of_storage(size), self.is_untraced);
        self.births += 1;
        self.own_counts().into_iter().for_each(|own| *own += Counts { bytes: size.bytes, ..one(kind) });
        let stamp = self.journal.stamp(if is_untraced { Role::Unattributed } else { Role::Other });
        self.newborn.insert(object, Newborn { kind, amount, stamp, is_untraced });
        self.add_bytes(amount, is_untraced) && self.envelope.allocated(self.all.bytes, !is_untraced)
    }

    pub fn died(&mut self, kind: Kind, object: usize) {
        if let Some(Newborn { amount, stamp, is_untraced, .. }) = self.newborn.remove(&object) {
            self.journal.died(amount.device(), amount.size(), stamp);
            self.own_counts().into_iter().for_each(|own| *own -= Counts { bytes: amount.size(), ..one(kind) });
            return self.remove_bytes(amount, is_untraced);
        }
        self.claim(kind, object);
        match kind {
            Kind::Storage => {
                if let Some((amount, stamp)) = self.storages.remove(&object) {
                    self.journal.died(amount.device(), amount.size(), stamp);
                    self.remove_bytes(amount, false);
                }
            }
            Kind::Tensor if self.inner.remove(&object) => {}
            _ => self.all -= one(kind),
        }
    }

    fn own_counts(&mut self) -> Option<&mut Counts> {
        self.own_counts.as_mut().filter(|own| own.0 == thread::current().id()).map(|own| &mut own.1)
    }

    /// Gives whether the step should be traced from here on.
    pub fn resized(&mut self, storage: usize, size: StorageSize) -> bool {
        let (known, stamp, is_untraced) = match (self.newborn.get_mut(&storage), self.storages.get_mut(&storage)) {
            (Some(newborn), _) => (&mut newborn.amount, &mut newborn.stamp, newborn.is_untraced),
            (None, Some((amount, stamp))) => (amount, stamp, self.older_untraced.contains(&storage)),
            (None, None) => return false,
        };
        let amount = Amount::of_storage(size);
        let before = std::mem::replace(known, amount);
        self.journal.died(before.device(), before.size(), *stamp);
        *stamp = self.journal.stamp(stamp.role());
        self.remove_bytes(before, is_untraced);
        self.add_bytes(amount, is_untraced) && self.envelope.allocated(self.all.bytes, !self.is_untraced)
    }

    /// Takes note that the ledger counts this object from now on. Gives whether it was born untraced.
    pub fn claim(&mut self, kind: Kind, object: usize) -> bool {
        let amount = match self.newborn.get_mut(&object) {
            Some(newborn) => std::mem::take(&mut newborn.is_untraced).then_some(newborn.amount),
            None => self.older_untraced.remove(&object).then(|| {
                self.untraced -= one(kind);
                self.storages.get(&object).map_or(Amount::NONE, |older| older.0)
            }),
        };
        amount.inspect(|&amount| self.remove_untraced_bytes(amount)).is_some()
    }

    pub fn is_untraced(&self, object: usize) -> bool {
        self.newborn.get(&object).map_or_else(|| self.older_untraced.contains(&object), |newborn| newborn.is_untraced)
    }

    /// The bytes on a device that the ledger lacks because they were made untraced.
    pub fn untraced_bytes(&self, device: Device) -> u64 {
        self.devices.iter().find(|bytes| bytes.device == device).map_or(0, |bytes| bytes.untraced)
    }

    pub fn untraced(&self) -> Counts {
        self.untraced
    }

    /// Counts what the step has left alive. In Python, a tensor that the program has got has an object of its own.
    /// A storage is found when a view is made of it, so `is_in_ledger` may know it from before the watch.
    pub fn end_step(&mut self, is_python: bool, is_in_ledger: impl Fn(usize) -> bool) {
        let mut newborn = std::mem::take(&mut self.newborn);
        for (object, Newborn { kind, amount, stamp, mut is_untraced }) in newborn.drain() {
            // SAFETY: a death takes its object out of this table, and waits for the book's lock to do that.
            #[allow(unsafe_code)]
            if kind == Kind::Tensor && is_python && !unsafe { shim::has_python_object(object) } {
                self.inner.insert(object);
                continue;
            }
            if kind == Kind::Storage {
                self.storages.insert(object, (amount, stamp));
                if is_untraced && is_in_ledger(object) {
                    is_untraced = false;
                    self.remove_untraced_bytes(amount);
                }
            }
            self.all += one(kind);
            if is_untraced {
                self.untraced += one(kind);
                self.older_untraced.insert(object);
            }
        }
        self.newborn = newborn;
        self.shrink();
        self.envelope.end_step(self.all.bytes);
    }

    /// Takes the figures of the step that has ended, into the room that those of the last one had.
    pub fn read(&mut self, Reading { all, untraced, peaks }: &mut Reading) {
        (all.counts, all.shared_bytes) = (self.all, self.shared);
        (untraced.counts, untraced.shared_bytes) = (self.untraced, self.shared_untraced);
        peaks.clear();
        for bytes in &mut self.devices {
            all.device_bytes.insert(bytes.device, bytes.all);
            untraced.device_bytes.insert(bytes.device, bytes.untraced);
            peaks.push((bytes.device, std::mem::replace(&mut bytes.peak, bytes.all)));
        }
    }

    /// Says what a storage of this step is for.
    pub fn set_role(&mut self, storage: usize, role: Role) {
        if let Some(newborn) = self.newborn.get_mut(&storage) {
            newborn.stamp = newborn.stamp.with_role(role);
        }
    }

    /// Shows the journal how things stand.
    pub fn note_moment(&mut self, activity: Activity, cue: Cue) {
        self.journal.offer(activity, cue, self.devices.iter().map(|bytes| (bytes.device, bytes.all)));
    }

    /// Shows the journal what a device's allocator has in use, and its peak if that is new.
    pub fn note_reading(&mut self, device: Device, requested: u64, new_peak: Option<u64>) {
        let storages = self.devices.iter().find(|bytes| bytes.device == device).map_or(0, |bytes| bytes.all);
        self.journal.take_reading(device, requested.saturating_sub(storages), new_peak);
    }

    /// The live storages on a device, each with its bytes.
    pub fn storages_on(&self, device: Device) -> impl Iterator<Item = (usize, u64, Stamp)> {
        let newborn = self.newborn.iter().map(|(&object, newborn)| (object, newborn.amount, newborn.stamp));
        let all = self.storages.iter().map(|(&object, &(amount, stamp))| (object, amount, stamp)).chain(newborn);
        all.filter(move |it| it.1.size() > 0 && it.1.device() == device).map(|it| (it.0, it.1.size(), it.2))
    }

    /// After a large death, the monitor must not be what keeps the memory.
    fn shrink(&mut self) {
        let room = |needed: usize| SMALL_TABLE.max(8 * needed);
        self.newborn.shrink_to(room(std::mem::take(&mut self.births)));
        self.storages.shrink_to(room(self.storages.len()));
        self.inner.shrink_to(room(self.inner.len()));
        self.older_untraced.shrink_to(room(self.older_untraced.len()));
    }

    fn on(&mut self, device: Device) -> &mut Bytes {
        let index = self.devices.iter().position(|bytes| bytes.device == device).unwrap_or_else(|| {
            self.devices.push(Bytes { device, all: 0, untraced: 0, peak: 0 });
            self.devices.len() - 1
        });
        &mut self.devices[index]
    }

    /// Gives whether there are any.
    fn add_bytes(&mut self, amount: Amount, is_untraced: bool) -> bool {
        let size = amount.size();
        if size > 0 {
            let untraced = if is_untraced { amount } else { Amount::NONE };
            let bytes = self.on(amount.device());
            (bytes.all, bytes.untraced) = (bytes.all + size, bytes.untraced + untraced.size());
            bytes.peak = bytes.peak.max(bytes.all);
            self.all.bytes += size;
            self.shared += amount.shared_size();
            self.untraced.bytes += untraced.size();
            self.shared_untraced += untraced.shared_size();
        }
        size > 0
    }

    fn remove_bytes(&mut self, amount: Amount, is_untraced: bool) {
        if amount.size() > 0 {
            self.on(amount.device()).all -= amount.size();
            self.all.bytes -= amount.size();
            self.shared -= amount.shared_size();
        }
        if is_untraced {
            self.remove_untraced_bytes(amount);
        }
    }

    fn remove_untraced_bytes(&mut self, amount: Amount) {
        if amount.size() > 0 {
            self.on(amount.device()).untraced -= amount.size();
            self.untraced.bytes -= amount.size();
            self.shared_untraced -= amount.shared_size();
        }
    }

    pub fn heap_bytes(&self) -> usize {
        let table = |capacity: usize, entry: usize| capacity * 8 / 7 * (entry + 1);
        table(self.newborn.capacity(), size_of::<(usize, Newborn)>())
            + table(self.storages.capacity(), size_of::<(usize, (Amount, Stamp))>())
            + table(self.inner.capacity() + self.older_untraced.capacity(), size_of::<usize>())
            + self.envelope.heap_bytes()
    }
}

/// What an object adds to the counts, apart from its bytes.
fn one(kind: Kind) -> Counts {
    Counts { tensors: u64::from(kind == Kind::Tensor), bytes: 0, nodes: u64::from(kind == Kind::Node) }
}
