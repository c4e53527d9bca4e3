//! Notices when a history that a fix removed is needed after all.
//!
//! A tensor that a fix left without history is tainted, and so is whatever is computed from it with
//! grad mode on. If backward then starts from a tainted tensor or runs a tainted node, a gradient has been lost.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use leaktop_diagnosis::FixId;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::shim::{Id, Object};

/// The dead are let go once the set has grown by 1/N. A reference to one keeps its shell on the heap.
const PRUNE_GROWTH: usize = 16;

#[derive(Default)]
struct State {
    tainted: FxHashMap<Id, (Object, FixId)>,
    prune_at: usize,
    harmful: Vec<FixId>,
}

#[derive(Default)]
pub struct Taint {
    is_on: AtomicBool,
    state: Mutex<State>,
}

/// The inputs that an operator would pass gradients to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    #[default]
    Nowhere,
    /// The others only lend a shape, a dtype or a device.
    ToFirst,
    ToAll,
}

impl Flow {
    pub fn of(operator: &CStr) -> Self {
        let name = operator.to_bytes().strip_prefix(b"aten::").unwrap_or_default();
        let name = name.strip_suffix(b"_").unwrap_or(name);
        match name {
            b"detach" | b"detach_copy" => Self::Nowhere,
            _ if name.starts_with(b"new_") || name.ends_with(b"_like") => Self::Nowhere,
            _ if name == b"to" || name.ends_with(b"_as") => Self::ToFirst,
            _ => Self::ToAll,
        }
    }
}

impl Taint {
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub fn switch(&self, on: bool) {
        self.is_on.store(on, Relaxed);
    }

    pub fn add(&self, object: Object, fix: FixId) {
        let replaced = self.state.lock().tainted.insert(object.id(), (object, fix));
        drop(replaced);
    }

    pub fn is_empty(&self) -> bool {
        self.state.lock().tainted.is_empty()
    }

    pub fn source(&self, id: Id) -> Option<FixId> {
        self.state.lock().tainted.get(&id).map(|entry| entry.1)
    }

    /// Backward has needed this tensor or node.
    pub fn backward_needed(&self, object: Id) {
        let state = &mut *self.state.lock();
        if let Some((_, fix)) = state.tainted.get(&object).filter(|(_, fix)| !state.harmful.contains(fix)) {
            state.harmful.push(*fix);
        }
    }

    /// The fixes that have cost a gradient since the last call.
    pub fn take_harmful(&self) -> Vec<FixId> {
        std::mem::take(&mut self.state.lock().harmful)
    }

    /// Lets go of the dead objects, if the set has grown enough to pay for finding them.
    pub fn release_dead(&self) {
        if self.is_on() && self.state.try_lock().is_some_and(|state| state.tainted.len() > state.prune_at) {
            self.forget(|object, _| !object.is_alive());
        }
    }

    pub fn forget(&self, unwanted: impl Fn(&Object, FixId) -> bool) {
        let mut state = self.state.lock();
        let forgotten: Vec<_> = state.tainted.extract_if(|_, (object, fix)| unwanted(object, *fix)).collect();
        state.prune_at = state.tainted.len() + state.tainted.len() / PRUNE_GROWTH;
        // Dropping them can run destructors.
        drop(state);
        drop(forgotten);
    }

    pub fn heap_bytes(&self) -> usize {
        self.state.lock().tainted.capacity() * size_of::<(Id, Object, FixId)>()
    }
}
