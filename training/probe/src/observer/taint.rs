//! Notices when a history that a fix removed is needed after all.
//!
//! A tensor that a fix left without history is tainted, and so is whatever is computed from it with
//! grad mode on. If backward then runs a tainted node, a gradient has been lost.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::shim::{Id, Object};
use crate::sites::FixId;

/// The dead are let go once the set has grown by one part in this many. A reference to one keeps its husk on the heap.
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

/// Whether gradients would flow from an operator's outputs to its inputs. Some only borrow a shape.
pub fn passes_gradients(op: &CStr) -> bool {
    let op = op.to_bytes();
    !(op.starts_with(b"aten::detach")
        || op.starts_with(b"aten::new_")
        || op.ends_with(b"_like")
        || op.ends_with(b"_as"))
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

    pub fn source(&self, id: Id) -> Option<FixId> {
        self.state.lock().tainted.get(&id).map(|entry| entry.1)
    }

    pub fn backward_ran(&self, node: Id) {
        let state = &mut *self.state.lock();
        if let Some((_, fix)) = state.tainted.get(&node).filter(|(_, fix)| !state.harmful.contains(fix)) {
            state.harmful.push(*fix);
        }
    }

    /// The fixes that have cost a gradient since the last call. It also lets go of dead objects now and then.
    pub fn take_harmful(&self) -> Vec<FixId> {
        if self.state.try_lock().is_some_and(|state| state.tainted.len() > state.prune_at) {
            self.forget(|object, _| !object.is_alive());
        }
        std::mem::take(&mut self.state.lock().harmful)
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
